//! Writes paths into the commands that we suggest to the user.

use std::path::Path;

/// Quotes a path where a shell would otherwise split or expand it.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
