//! What the agent knows of pods, nodes and fleets from its watches. The servers are in `store`.

pub mod fleets;
pub mod nodes;
pub mod pods;
