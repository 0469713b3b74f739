//! How many idle servers a fleet's rules ask for.

use std::collections::BTreeMap;
use std::time::Duration;

use roadstead_model::resources::fleet::{Amount, FleetSpec, FreeSeats, RecentDemand};

use crate::store::{FleetCounts, SeatCounts, ServerStage};

/// What the scaling rules need to know besides the counts of the fleet's servers.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScalingSignals {
    pub scheduled: u32,
    /// Servers that were taken within the demand rule's window.
    pub taken: u32,
    pub startup: Duration,
    pub waiting: u32,
    /// Load has slowed the API server.
    pub is_api_server_slow: bool,
    pub time: jiff::Timestamp,
}

/// Gives the most that the buffer or any rule asks for, plus one for each waiting request.
pub fn desired(spec: &FleetSpec, fleet_counts: &FleetCounts, signals: ScalingSignals) -> u32 {
    let mut asks = vec![u128::from(spec.buffer), u128::from(signals.scheduled)];
    if let Some(rules) = &spec.autoscaling {
        let (template, busy) = (
            &spec.template.spec,
            fleet_counts.count(|_| true, ServerStage::is_busy),
        );
        let share = |percent: u32| (u128::from(busy) * u128::from(percent)).div_ceil(100);
        asks.extend(rules.percent_of_allocated.map(share));
        asks.extend(rules.counter.as_ref().and_then(|rule| {
            for_seats(
                rule,
                &fleet_counts.counters,
                template.counters.get(&rule.key)?.available(),
            )
        }));
        asks.extend(rules.list.as_ref().and_then(|rule| {
            for_seats(
                rule,
                &fleet_counts.lists,
                template.lists.get(&rule.key)?.available(),
            )
        }));
        asks.extend(rules.demand.map(|rule| for_demand(rule, signals)));
    }
    let most = asks.into_iter().max().unwrap_or(0) + u128::from(signals.waiting);
    u32::try_from(most).map_or(spec.max_replicas, |most| most.min(spec.max_replicas))
}

/// Idle servers make up the free seats that the allocated ones lack.
fn for_seats(
    rule: &FreeSeats,
    all: &BTreeMap<String, SeatCounts>,
    per_server: i64,
) -> Option<u128> {
    let seats = all.get(&rule.key).copied().unwrap_or_default();
    let [taken, free_on_allocated, per_server] = [
        seats.allocated_count,
        seats.free_on_allocated,
        per_server.into(),
    ]
    .map(|it| it.max(0).unsigned_abs());
    let free = match rule.buffer_size {
        Amount::Number(free) => free.into(),
        Amount::Percent(percent) => {
            let percent = u128::from(percent.min(99));
            (taken * percent).div_ceil(100 - percent)
        }
    };
    (per_server > 0).then(|| free.saturating_sub(free_on_allocated).div_ceil(per_server))
}

/// Estimates how many servers are taken while one starts: the rate times the start-up time, plus
/// headroom.
fn for_demand(rule: RecentDemand, signals: ScalingSignals) -> u128 {
    let scale = 100 + u128::from(rule.headroom_percent());
    let window_millis = u128::from(rule.window_seconds().max(1)) * 1000;
    (u128::from(signals.taken) * signals.startup.as_millis() * scale).div_ceil(window_millis * 100)
}

#[cfg(test)]
mod tests;
