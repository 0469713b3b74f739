//! The inputs of a status report.

use std::time::Duration;

use roadstead_model::resources::allocation_policy::AllocationPolicySpec;
use roadstead_model::routing::{Health, MemberProfile};
use roadstead_proto::v1;

use crate::members::estimate::Freshness;

/// One member at one moment.
pub struct MemberObservation<'a> {
    pub profile: &'a MemberProfile,
    pub health: Health,
    pub freshness: Freshness,
    pub estimate_age: Option<Duration>,
    /// The fleets have the hub's names for their namespaces.
    pub fleets: Vec<v1::FleetStatus>,
}

/// A policy's namespace, name and spec.
pub type Policy<'a> = (&'a str, &'a str, &'a AllocationPolicySpec);
