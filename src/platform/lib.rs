//! What every role needs around its own work: a cluster, connections and telemetry.

pub mod baseline;
pub mod cluster;
pub mod fair_limit;
pub mod globals;
pub mod jwt;
pub mod process;
pub mod telemetry;
pub mod transport;
