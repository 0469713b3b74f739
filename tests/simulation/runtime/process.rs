//! A hub or an agent, which can be paused and killed.
//!
//! turmoil cannot pause a host, and it drops a crashed host's tasks, which runs their clean-up. So
//! each process has a runtime of its own, and its turmoil host only moves its bytes.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, advance, sleep_until};

use super::clock::{self, TICK, Time};
use super::log;
use super::network::Host;

pub struct Process {
    pub host: Host,
    runtime: Runtime,
    /// The moment of the start, on the runtime's clock and on the simulation's.
    started: (Instant, Time),
}

impl Process {
    pub fn start(host: Host) -> io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build()?;
        let started = (runtime.block_on(async { Instant::now() }), clock::now());
        Ok(Self {
            host,
            runtime,
            started,
        })
    }

    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    /// Runs the process for one tick. If it has missed some, it first finds that time has passed.
    pub fn run(&self, skew: i64) {
        let now = self.started.0 + Duration::from_millis(clock::now() - self.started.1);
        let tick = async {
            if Instant::now() < now {
                advance(now - Instant::now()).await;
            }
            sleep_until(now + Duration::from_millis(TICK)).await;
        };
        clock::with_skew(skew, || {
            log::as_process(self.host.name, || self.runtime.block_on(tick));
        });
    }

    /// Closes its connections, and runs none of its code again, not even a `Drop`.
    pub fn kill(self) {
        self.host.closed.cancel();
        std::mem::forget(self.runtime);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::runtime::network::Network;

    #[test]
    fn a_pause_is_a_jump_of_the_clock_and_a_kill_drops_nothing() {
        let process = Process::start(Network::default().host("hub")).unwrap();
        let (dropped, woke) = (CancellationToken::new(), Arc::new(Mutex::new(Vec::new())));
        let (guard, wakings) = (dropped.clone().drop_guard(), woke.clone());
        process.handle().spawn(async move {
            let (_guard, began) = (guard, Instant::now());
            loop {
                clock::sleep(3).await;
                wakings.lock().push(began.elapsed().as_millis());
            }
        });
        for time in [0, 5000] {
            clock::set(time);
            process.run(0);
        }
        process.kill();
        assert_eq!(*woke.lock(), [3, 5000, 5003]);
        assert!(!dropped.is_cancelled());
    }
}
