//! Keeps each request id at one server, and takes back the servers that no caller got.
//!
//! ```text
//! estimates ─┬─► hints ─► which members seem to hold an id
//!            └─► sweep ─► revocations ─► the members
//!                          │      ▲
//!                     journal ─► journal_reader
//! ```
//!
//! `allocate::lookup` uses the hints to find an id for a get or a release.

pub mod hints;
pub mod journal;
pub mod journal_reader;
pub mod revocations;
pub mod sweep;
