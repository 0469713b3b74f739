//! Builds errors that quote the log of the process at fault.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use crate::directory::Directory;

const TAIL_LINES: usize = 12;
const TAIL_BYTES: i64 = 6 << 10;

/// Returns an error about a process, followed by the end of its log.
pub fn error_with_log(directory: &Directory, name: &str, what: String) -> anyhow::Error {
    anyhow::anyhow!("{name} {what}{}", log_tail(&directory.log(name)))
}

/// Returns the last lines of a log, ready to append to a message, or nothing if the log is empty.
pub fn log_tail(path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(path) {
        // This fails on a short file, which is then read whole.
        let _ = file.seek(SeekFrom::End(-TAIL_BYTES));
        let _ = file.read_to_end(&mut bytes);
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    match &lines[lines.len().saturating_sub(TAIL_LINES)..] {
        [] => String::new(),
        last => format!("\nthe end of {}:\n  {}", path.display(), last.join("\n  ")),
    }
}
