//! What a FederatedFleet's status says.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use uuid::Uuid;

use super::orders::AWAITED;
use super::shares::{Portion, Room};
use super::survey::{Part, Post};
use crate::cluster::set_condition;
use crate::resources::federated_fleet::{
    FederatedFleet, FederatedFleetStatus, MemberStatus, Progress,
};
use crate::resources::fleet::{FleetSpec, FleetStatus, SeatTotals};

/// Messages quote members, which set no limit.
const LONGEST_MESSAGE: usize = 512;
/// A Fleet's reasons that mean that nothing is wrong.
const ROUTINE: [&str; 5] = [
    "BufferFull",
    "Filling",
    "Updating",
    "AtMaxReplicas",
    "SchedulingGated",
];

pub const WRITE_FAILED: &str = "WriteFailed";
pub const UNREACHABLE: &str = "Unreachable";
pub const RETURNING: &str = "Returning";

type Cause = (String, String);

/// One member after a pass.
pub struct Outcome<'a> {
    pub post: &'a Post,
    pub portion: Portion,
    pub progress: Option<Progress>,
    pub failure: Option<String>,
}

pub fn revision(spec: &FleetSpec) -> String {
    let mut template = serde_json::json!(spec.server_template());
    template.sort_all_objects();
    let digest = Uuid::new_v5(&Uuid::nil(), template.to_string().as_bytes());
    digest.simple().to_string()[..10].to_owned()
}

/// Nothing is changed meanwhile, since a slip in a name must not drain a fleet.
pub fn without_policy(
    federated: &FederatedFleet,
    last: &FederatedFleetStatus,
    now: Timestamp,
) -> FederatedFleetStatus {
    let mut status = last.clone();
    status.observed_generation = federated.metadata.generation.unwrap_or(0);
    let message = format!(
        "spec.policy: there is no AllocationPolicy {}",
        federated.spec.policy
    );
    set(
        &mut status,
        "Ready",
        false,
        cause("PolicyNotFound", message),
        now,
    );
    status
}

pub fn status(
    federated: &FederatedFleet,
    last: &FederatedFleetStatus,
    outcomes: &[Outcome],
    now: Timestamp,
) -> FederatedFleetStatus {
    let mut status = FederatedFleetStatus {
        observed_generation: federated.metadata.generation.unwrap_or(0),
        revision: revision(&federated.spec.fleet),
        members: outcomes.iter().filter_map(member).collect(),
        conditions: last.conditions.clone(),
        ..FederatedFleetStatus::default()
    };
    status.unplaced = federated.spec.fleet.buffer;
    let mut summary = Vec::new();
    for Outcome {
        post,
        portion,
        progress,
        ..
    } in outcomes
    {
        status.unplaced = status.unplaced.saturating_sub(portion.share);
        summary.extend(
            post.part
                .has_fleet()
                .then(|| format!("{}={}", post.name, portion.share)),
        );
        if let Some(fleet) = post.status().filter(|_| post.room != Room::Unreachable) {
            add(&mut status, fleet, *progress != Some(Progress::Outdated));
        }
    }
    status.summary = summary.join(" ");

    let rollout = rollout(outcomes);
    let (is_ready, summary) = readiness(federated, &status, outcomes, rollout.as_ref());
    set(&mut status, "Ready", is_ready, summary, now);
    let done = cause("Updated", "every member has the present template");
    set(
        &mut status,
        "Updated",
        rollout.is_none(),
        rollout.unwrap_or(done),
        now,
    );
    status
}

/// A member's numbers are outside input, and the schema holds 31 bits.
fn add(sum: &mut FederatedFleetStatus, fleet: &FleetStatus, has_template: bool) {
    for (total, count) in [
        (&mut sum.desired, fleet.desired),
        (&mut sum.replicas, fleet.replicas),
        (
            &mut sum.updated,
            if has_template { fleet.updated } else { 0 },
        ),
        (&mut sum.starting, fleet.starting),
        (&mut sum.ready, fleet.ready),
        (&mut sum.held, fleet.held),
        (&mut sum.reserved, fleet.reserved),
        (&mut sum.allocated, fleet.allocated),
    ] {
        *total = total.saturating_add(count).min(i32::MAX.unsigned_abs());
    }
    add_seats(&mut sum.counters, &fleet.counters);
    add_seats(&mut sum.lists, &fleet.lists);
}

fn add_seats(sums: &mut BTreeMap<String, SeatTotals>, more: &BTreeMap<String, SeatTotals>) {
    for (key, seats) in more {
        let sum = sums.entry(key.clone()).or_default();
        sum.count = sum.count.saturating_add(seats.count);
        sum.capacity = sum.capacity.saturating_add(seats.capacity);
        sum.allocated_count = sum.allocated_count.saturating_add(seats.allocated_count);
        sum.allocated_capacity = sum
            .allocated_capacity
            .saturating_add(seats.allocated_capacity);
    }
}

/// `None` for a member outside the policy that has nothing of ours left.
fn member(outcome: &Outcome) -> Option<MemberStatus> {
    let Outcome {
        post,
        portion,
        progress,
        failure,
    } = outcome;
    let is_done = post.client.is_ok() && failure.is_none();
    let namespace = match post.last_namespace() {
        Some(last) if !is_done => last,
        _ if post.part.has_fleet() && post.client.is_ok() => post.namespace.as_str(),
        _ => post
            .strays
            .first()
            .and_then(|it| it.metadata.namespace.as_deref())
            .unwrap_or_default(),
    };
    if post.part == Part::Outside && namespace.is_empty() {
        return None;
    }
    let (reason, message) = state(outcome);
    let fleet = post.status().cloned().unwrap_or_default();
    Some(MemberStatus {
        name: post.name.clone(),
        namespace: namespace.to_owned(),
        share: portion.share,
        buffer: portion.buffer,
        ready: fleet.ready,
        allocated: fleet.allocated,
        rollout: *progress,
        reason,
        message,
    })
}

fn state(
    Outcome {
        post,
        portion,
        failure,
        ..
    }: &Outcome,
) -> Cause {
    let (namespace, limit) = (&post.namespace, &post.limit);
    match (post.part, &post.client, failure) {
        (Part::Agones, ..) => cause(
            "AgonesMember",
            "the hub makes no Fleet in an Agones cluster",
        ),
        (Part::NotRegistered, ..) => cause("NotRegistered", "no such member has joined"),
        (Part::NotMapped, ..) => cause(
            "NamespaceNotMapped",
            "its spec.namespaces lacks this namespace",
        ),
        (Part::NameTaken, ..) => cause(
            "NameTaken",
            format!("the Fleet of this name in {namespace} is not the hub's"),
        ),
        (_, Err(why), _) => cause(UNREACHABLE, why),
        (_, _, Some(why)) if why != AWAITED => cause(WRITE_FAILED, why),
        (Part::Outside, ..) => cause("Leaving", AWAITED),
        _ if post.room == Room::Unreachable => cause(UNREACHABLE, "its agent does not answer"),
        (Part::Cordoned, ..) => cause("Cordoned", "it takes no new matches"),
        (Part::WeightZero, ..) => cause("WeightZero", "the policy gives it no weight"),
        _ if portion.is_returning => cause(
            RETURNING,
            "it has not been back for graceSeconds, or has no estimate",
        ),
        _ => trouble(post).unwrap_or_else(|| match post.room {
            Room::Unknown { .. } => cause("CapacityUnknown", limit),
            _ if portion.is_full && portion.is_refuted => cause(
                "Full",
                "the scheduler took fewer servers than were estimated to fit",
            ),
            _ if portion.is_full => cause("Full", format!("it is limited by {limit}")),
            _ => cause("Serving", ""),
        }),
    }
}

/// What the member's own Fleet complains of.
fn trouble(post: &Post) -> Option<Cause> {
    let ready = post
        .status()?
        .conditions
        .iter()
        .find(|it| it.type_ == "Ready")?;
    (!ROUTINE.contains(&ready.reason.as_str())).then(|| cause(&ready.reason, &ready.message))
}

fn rollout(outcomes: &[Outcome]) -> Option<Cause> {
    let at = |wanted| {
        outcomes
            .iter()
            .filter(move |it| it.progress == Some(wanted))
    };
    let updating = at(Progress::Updating).min_by_key(|it| it.post.part.terms().is_none());
    let outcome = updating.or_else(|| at(Progress::Outdated).next())?;
    let (name, (reason, message)) = (&outcome.post.name, state(outcome));
    let is_stuck = outcome.post.room == Room::Unreachable
        || outcome.failure.is_some()
        || (updating.is_some() && trouble(outcome.post).is_some());
    Some(match is_stuck {
        true => cause("RolloutHalted", format!("at {name}: {reason}: {message}")),
        false => cause("Updating", format!("it is {name}'s turn")),
    })
}

fn readiness(
    federated: &FederatedFleet,
    status: &FederatedFleetStatus,
    outcomes: &[Outcome],
    rollout: Option<&Cause>,
) -> (bool, Cause) {
    let of = |it: &MemberStatus| format!("{}: {}: {}", it.name, it.reason, it.message);
    let all = || status.members.iter().map(of).collect::<Vec<_>>().join("; ");
    if federated.metadata.deletion_timestamp.is_some() {
        return (false, cause("Draining", all()));
    }
    if outcomes.iter().all(|it| it.post.part.terms().is_none()) {
        return (
            false,
            cause(
                "NoMembers",
                format!("no member of the policy can have a share; {}", all()),
            ),
        );
    }
    let mut short = outcomes.iter().filter(|it| {
        let ready = it
            .post
            .status()
            .filter(|_| it.post.room != Room::Unreachable);
        ready.map_or(0, |it| it.ready) < it.portion.share
    });
    let is_ready = status.unplaced == 0 && short.clone().next().is_none();
    let stuck = short.find(|it| {
        it.post.room == Room::Unreachable || it.failure.is_some() || trouble(it.post).is_some()
    });
    let counts = format!(
        "{} servers are Ready for a buffer of {}",
        status.ready, federated.spec.fleet.buffer
    );
    let summary = match (rollout, stuck.and_then(member)) {
        (Some(halt), _) if halt.0 == "RolloutHalted" => halt.clone(),
        (_, Some(member)) => cause(
            &member.reason,
            format!("{}: {}", member.name, member.message),
        ),
        _ if status.unplaced > 0 => cause(
            "NoRoom",
            format!("{} servers fit nowhere; {}", status.unplaced, all()),
        ),
        _ if !is_ready => cause("Filling", counts),
        (Some(updating), _) => updating.clone(),
        (None, _) => cause("BufferFull", counts),
    };
    (is_ready, summary)
}

fn cause(reason: &str, message: impl AsRef<str>) -> Cause {
    (
        reason.to_owned(),
        message.as_ref().chars().take(LONGEST_MESSAGE).collect(),
    )
}

fn set(
    status: &mut FederatedFleetStatus,
    type_: &str,
    holds: bool,
    (reason, message): Cause,
    now: Timestamp,
) {
    let condition = Condition {
        type_: type_.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason,
        message,
        observed_generation: Some(status.observed_generation),
        last_transition_time: Time(now),
    };
    set_condition(&mut status.conditions, condition);
}
