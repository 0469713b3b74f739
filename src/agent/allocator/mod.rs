//! Gives servers to requests.
//!
//! ```text
//! caller ─► direct ─┐
//! hub ──────────────┴► desk ─► leader ─► ledger ─► claims ─► store ─► confirmation
//!                       └────► the leading replica's desk
//! ```

mod catalog;
pub mod claims;
mod confirmation;
mod demand;
mod desk;
mod direct;
mod leader;
mod ledger;
mod pins;
mod room;
mod seats;

pub use catalog::AgentCatalog;
pub use desk::{Desk, Route};
pub use direct::direct_api;
pub use leader::expire_holds;
pub use ledger::Memory;
pub use pins::Pins;
