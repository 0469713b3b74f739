//! What a replica has whether or not it leads.

use std::sync::Arc;

use tokio::sync::watch;

use super::allocator::Pins;
use super::liveness::Liveness;
use super::metrics::Metrics;
use super::pods::{Pods, Sidecar};
use super::port_registry::PortRegistry;
use super::servers::Rules;
use super::store::Store;
use super::trust::Membership;
use crate::cluster::lease::Election;

#[derive(Clone)]
pub struct Replica {
    pub client: kube::Client,
    /// The agent's own.
    pub namespace: String,
    pub store: Store,
    pub pins: Pins,
    pub pods: Pods,
    pub liveness: Liveness,
    pub election: Election,
    pub membership: watch::Receiver<Membership>,
    pub sidecar: Arc<Sidecar>,
    pub rules: Arc<Rules>,
    pub ports: Arc<PortRegistry>,
    pub metrics: Metrics,
}
