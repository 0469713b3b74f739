//! Replaces the C library's clock and randomness, so that the seed decides both.
//!
//! Every library gets them from here: jiff, rand, uuid, moka, backon, tokio's `select!` and the
//! standard hash maps. The product therefore needs no clock or generator of its own.
#![allow(unsafe_code, reason = "these functions replace the C library's")]

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::clock;

/// Until this is set, both functions ask the kernel.
static RANDOM: OnceLock<Mutex<StdRng>> = OnceLock::new();

/// This must come first in its process, because libraries draw their seeds only once.
pub fn take_over(seed: u64) {
    RANDOM.get_or_init(|| Mutex::new(StdRng::seed_from_u64(seed)));
    let is_first = ahash::random_state::set_random_source(SeededHashes).is_ok();
    assert!(is_first, "a hash map was made before the seed was set");
}

/// ahash would otherwise mix in an address, which differs between runs.
struct SeededHashes;

impl ahash::random_state::RandomSource for SeededHashes {
    fn gen_hasher_seed(&self) -> usize {
        rand::random::<u32>() as usize
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, flags: c_uint) -> isize {
    match RANDOM.get() {
        // SAFETY: The caller's arguments are passed on unchanged.
        None => unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as isize },
        Some(_) if length == 0 => 0,
        Some(random) => {
            let mut bytes = vec![0; length];
            random.lock().fill_bytes(&mut bytes);
            // SAFETY: The caller gives a buffer of `length` bytes.
            unsafe { buffer.cast::<u8>().copy_from(bytes.as_ptr(), length) };
            length as isize
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(id: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    if RANDOM.get().is_none() {
        // SAFETY: The caller's arguments are passed on unchanged.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, id, time) as c_int };
    }
    let reading = match id {
        libc::CLOCK_REALTIME => clock::wall(),
        _ => clock::monotonic(),
    };
    let (tv_sec, tv_nsec) = (reading.as_secs() as _, reading.subsec_nanos() as _);
    // SAFETY: The caller gives a place for one `timespec`.
    unsafe { time.write(libc::timespec { tv_sec, tv_nsec }) };
    0
}

/// The getrandom crate looks its function up by name. A static binary has no table of names, so the
/// crate would read `/dev/urandom` instead.
#[cfg(target_feature = "crt-static")]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(_: *mut c_void, name: *const std::ffi::c_char) -> *mut c_void {
    // SAFETY: The caller gives a C string.
    match unsafe { std::ffi::CStr::from_ptr(name) } == c"getrandom" {
        true => getrandom as *mut c_void,
        false => std::ptr::null_mut(),
    }
}
