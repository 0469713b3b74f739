//! The reasons in a member's status that a later pass reads back.

pub const WRITE_FAILED: &str = "WriteFailed";
pub const UNREACHABLE: &str = "Unreachable";
pub const RETURNING: &str = "Returning";
