//! Gives servers to requests.
//!
//! ```text
//! caller ─► direct ─┐
//! hub ──────────────┴► desk ─► leader ─► claims ─► store
//!                       └────► the leading replica's desk
//! ```

pub mod claims;
mod desk;
mod direct;
mod leader;

pub use desk::{Desk, Route};
pub use direct::Direct;
pub use leader::{Memory, undo_unanswered};
