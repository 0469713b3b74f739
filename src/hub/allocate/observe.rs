//! What this replica knows of a member's prospects for one request.

use std::time::Duration;

use roadstead_model::allocation::Request;
use roadstead_model::routing::{Availability, Health};

use super::call::Call;
use crate::members::directory::MemberTarget;
use crate::members::estimate::Freshness;

/// A request with this much time left can try a member that stalled, and still ask another.
const TIME_FOR_A_TRIAL: Duration = Duration::from_secs(4);

pub fn observe(
    call: &Call<'_>,
    request: &Request,
    target: &MemberTarget<'_>,
) -> (Availability, Health) {
    let connection = target.connection();
    let may_try = || !request.behind_others && call.time_left() >= TIME_FOR_A_TRIAL;
    let health = match connection.health() {
        // A short silence only moves a member back in the order, since it may be a blip.
        Health::Up | Health::Stalled if connection.is_silent() => Health::Stalled,
        Health::Stalled if may_try() && connection.take_trial() => Health::Up,
        health => health,
    };
    let availability = (connection.estimate.read()).availability(&target.key.namespace, request);
    (availability, health)
}

pub fn has_fresh_estimate(target: &MemberTarget<'_>) -> bool {
    target.connection().estimate.read().freshness() == Freshness::Fresh
}
