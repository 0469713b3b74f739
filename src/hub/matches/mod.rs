//! Keeps a record of each match in the store. No allocation waits for any of this.
//!
//! ```text
//! recorder (replies) ──┐                              ┌─► list
//! collector (endings) ─┼─► writer ──► the store ──────┼─► watch
//! audit (what is live) ┘   (record)   (layout) ▲      └─► get, in history
//!                                              └─ expiry
//! ```
//!
//! Every replica does all of it. News of a match may arrive twice and in any order, and `record`
//! says what it changes.

mod args;
mod audit;
mod collector;
pub mod decision;
mod expiry;
mod history;
mod layout;
mod list;
mod record;
mod recorder;
#[cfg(test)]
mod tests;
mod watch;
mod writer;

pub use self::args::Args;
pub use self::history::History;
