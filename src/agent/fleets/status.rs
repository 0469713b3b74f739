//! What a fleet's status says.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde_json::{Value, json};

use super::history::Survey;
use super::known::KnownFleet;
use crate::agent::index::{Census, Seats, Stage};
use crate::agent::pods::Cause;
use crate::cluster::set_condition;
use crate::resources::fleet::{FleetStatus, SeatTotals};

/// The condition that a fleet has only while one of its schedules is wrong.
const SCHEDULES_VALID: &str = "SchedulesValid";

/// `obstacle` holds up one of the servers that are starting.
pub fn status(
    known: &KnownFleet,
    census: &Census,
    survey: &Survey,
    obstacle: Option<Cause>,
    now: Timestamp,
) -> FleetStatus {
    let in_stage = |stage| census.count(|_| true, |it| it == stage);
    FleetStatus {
        observed_generation: known.generation(),
        revision: known.revision.clone(),
        stable_revision: survey.stable.clone(),
        desired: survey.situation.desired,
        replicas: census.count(|_| true, |_| true),
        updated: census.count(|it| it == known.revision, |_| true),
        starting: census.count(|_| true, Stage::is_starting),
        ready: in_stage(Stage::Ready),
        held: in_stage(Stage::Held),
        reserved: in_stage(Stage::Reserved),
        allocated: in_stage(Stage::Allocated),
        crashes: survey.crashes.count,
        startup_seconds: (survey.startup.as_millis().div_ceil(1000).try_into()).unwrap_or_default(),
        counters: totals(&census.counters),
        lists: totals(&census.lists),
        conditions: conditions(known, survey, obstacle, now),
    }
}

/// A merge patch keeps the fields of a later release, but must name each key that is gone.
pub fn merge_patch(before: Option<&FleetStatus>, after: &FleetStatus) -> Value {
    let mut status = json!(after);
    if let Some(before) = before {
        for (field, keys) in [("counters", &before.counters), ("lists", &before.lists)] {
            for key in keys.keys() {
                if status[field].get(key).is_none() {
                    status[field][key] = Value::Null;
                }
            }
        }
    }
    json!({"status": status})
}

fn totals(all: &BTreeMap<String, Seats>) -> BTreeMap<String, SeatTotals> {
    let fit = |sum: i128| i64::try_from(sum).unwrap_or(i64::MAX);
    let total = |seats: &Seats| SeatTotals {
        count: fit(seats.count),
        capacity: fit(seats.capacity),
        allocated_count: fit(seats.allocated_count),
        allocated_capacity: fit(seats.allocated_capacity),
    };
    (all.iter().map(|(key, seats)| (key.clone(), total(seats)))).collect()
}

fn conditions(
    known: &KnownFleet,
    survey: &Survey,
    obstacle: Option<Cause>,
    now: Timestamp,
) -> Vec<Condition> {
    let situation = &survey.situation;
    let (ready, desired, wanted) = (situation.ready(), situation.desired, situation.wanted());
    let counts = format!("{ready} of {desired} servers are Ready");
    let counted = |reason: &str| Cause::new(reason, counts.clone());

    let too_many = survey
        .crashes
        .are_too_many()
        .then(|| too_many_crashes(survey));
    let stuck = too_many.clone().or_else(|| stuck(known, survey, obstacle));
    let updating = updating(known, survey).map(|cause| stuck.clone().unwrap_or(cause));
    let invalid = (known.outlook(now).problem).map(|it| Cause::new("InvalidSchedule", it));
    let summary = (stuck.or(updating.clone()))
        .or_else(|| (ready < wanted).then(|| counted("Filling")))
        .or_else(|| (wanted < desired).then(|| counted("AtMaxReplicas")))
        .or(invalid.clone())
        .unwrap_or_else(|| counted("BufferFull"));

    let earlier = known.fleet.status.as_ref();
    let mut conditions = earlier.map(|it| it.conditions.clone()).unwrap_or_default();
    conditions.retain(|it| it.type_ != SCHEDULES_VALID || invalid.is_some());
    let mut set = |type_: &str, holds: bool, cause: Option<Cause>| {
        let cause = cause.unwrap_or_else(|| Cause::new(type_, String::new()));
        let condition = Condition {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: cause.reason,
            message: cause.message.unwrap_or_else(|| counts.clone()),
            observed_generation: Some(known.generation()),
            last_transition_time: Time(now),
        };
        set_condition(&mut conditions, condition);
    };
    set("Ready", ready >= desired, Some(summary));
    set("Updated", updating.is_none(), updating);
    set("Healthy", too_many.is_none(), too_many);
    if invalid.is_some() {
        set(SCHEDULES_VALID, false, invalid);
    }
    conditions
}

fn too_many_crashes(survey: &Survey) -> Cause {
    let last = match &survey.crashes.last_cause {
        Some(Cause {
            reason,
            message: Some(message),
        }) => format!("; the last: {reason}: {message}"),
        Some(Cause { reason, .. }) => format!("; the last: {reason}"),
        None => String::new(),
    };
    let count = survey.crashes.count;
    let message = format!("{count} servers failed, so no more start until the spec changes{last}");
    Cause::new("TooManyCrashes", message)
}

/// Why the present revision lacks Ready servers, if that is more than a matter of time.
fn stuck(known: &KnownFleet, survey: &Survey, obstacle: Option<Cause>) -> Option<Cause> {
    let stalled = || {
        let deadline = known.fleet.spec.progress_deadline_seconds();
        let message = format!("no new server has turned Ready for {deadline} s");
        survey.stalled.then(|| Cause::new("Stalled", message))
    };
    let is_short = survey.situation.current.ready < survey.situation.wanted();
    (survey.trouble.clone().or(obstacle).or_else(stalled)).filter(|_| is_short)
}

fn updating(known: &KnownFleet, survey: &Survey) -> Option<Cause> {
    let situation = &survey.situation;
    let (pace, old) = (situation.pace(), situation.outdated_idle());
    if old == 0 && (survey.stable.is_empty() || survey.stable == known.revision) {
        None
    } else if old > 0 && pace.surge + pace.unavailable + situation.current.starting == 0 {
        let message = "maxReplicas leaves no room for a new server, and maxUnavailable is 0";
        Some(Cause::new("NoRoomToSurge", message.to_owned()))
    } else {
        let new = situation.current.ready;
        let message = format!("{new} new servers are Ready, and {old} old ones are idle");
        Some(Cause::new("Updating", message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_removes_the_totals_that_are_gone() {
        let with = |keys: &[&str]| FleetStatus {
            lists: (keys
                .iter()
                .map(|it| (it.to_string(), SeatTotals::default())))
            .collect(),
            ..FleetStatus::default()
        };
        let patch = merge_patch(Some(&with(&["gone", "kept"])), &with(&["kept"]));
        assert_eq!(
            patch["status"]["lists"],
            json!({"gone": null, "kept": SeatTotals::default()})
        );
    }
}
