//! The end of a container's log, as the kubelet quotes it under `FallbackToLogsOnError`.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

const MAX_BYTES: u64 = 2048;
const MAX_LINES: usize = 80;

/// `start` is where the run that has ended began to write, since a container's runs share a file.
pub fn read(path: &Path, start: u64) -> std::io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(MAX_BYTES).max(start)))?;
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    Ok(lines[lines.len().saturating_sub(MAX_LINES)..].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_has_the_last_runs_last_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (log, start, expected) in [
            ("old\nnew\n".to_owned(), 4, "new\n".to_owned()),
            ("a\n".repeat(100), 0, "a\n".repeat(80)),
            ("b".repeat(9000), 0, "b".repeat(2048)),
        ] {
            std::fs::write(&file, log).unwrap();
            assert_eq!(read(file.path(), start).unwrap(), expected);
        }
    }
}
