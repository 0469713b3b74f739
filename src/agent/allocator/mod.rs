//! Gives servers to requests. Start reading at `allocate` in `leader/mod.rs`.
//!
//! ```text
//! caller ─► direct ─┐
//! hub ──────────────┴► router ─► leader ─► store
//!                        └─────► the leading replica's router
//! ```

mod catalog;
mod direct;
mod leader;
mod router;

pub use self::catalog::AgentCatalog;
pub use self::direct::direct_api;
pub use self::leader::{AllocatorState, LeaderAllocator, PendingClaims, Pollers};
pub use self::router::{LeaderLocation, LeaderRouter};
