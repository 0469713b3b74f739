//! Answers how many more servers or pods would fit in the member, and what limits that number.
//!
//! [`RoomEstimator::estimate`] shows a whole answer.
//!
//! ```text
//! nodes, pods ──────────────► node_cache ──► Snapshot ──┐
//! quotas, ranges, classes ──► admission ──┐             ├──► count
//! fleets, agent's settings ─► candidate ──┴► RoomQuery ─┘
//! ```

mod admission;
mod candidate;
mod cluster_state;
mod count;
mod error;
mod estimator;
mod node_cache;
mod objects;
mod pending;
#[cfg(test)]
mod tests;
mod watches;

pub use cluster_state::ClusterState;
pub use estimator::RoomEstimator;
pub use objects::node::Node;
pub use objects::pod::Pod;
