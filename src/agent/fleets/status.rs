//! What a fleet's status says.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::plan::Situation;
use crate::agent::pods::Cause;
use crate::cluster::set_condition;
use crate::resources::fleet::{Fleet, FleetStatus};

/// `trouble` is why servers have failed, or cannot start.
pub fn status(
    fleet: &Fleet,
    revision: &str,
    situation: &Situation,
    trouble: Option<Cause>,
    now: jiff::Timestamp,
) -> FleetStatus {
    let Situation {
        current,
        old,
        buffer,
        ..
    } = *situation;
    let (ready, wanted) = (current.ready + old.ready, situation.wanted());
    let counts = format!("{ready} of {buffer} servers are Ready");
    let (reason, message) = match trouble {
        Some(cause) if current.ready < wanted => (cause.reason, cause.message.unwrap_or(counts)),
        _ if old.idle() > 0 => (
            "Updating".into(),
            format!("{} old servers are idle", old.idle()),
        ),
        _ if ready < wanted => ("Filling".into(), counts),
        _ if wanted < buffer => ("AtMaxReplicas".into(), counts),
        _ => ("BufferFull".into(), counts),
    };
    let mut conditions = fleet
        .status
        .as_ref()
        .map(|it| it.conditions.clone())
        .unwrap_or_default();
    set_condition(
        &mut conditions,
        Condition {
            type_: "Ready".into(),
            status: if ready >= buffer { "True" } else { "False" }.into(),
            reason,
            message,
            observed_generation: fleet.metadata.generation,
            last_transition_time: Time(now),
        },
    );
    FleetStatus {
        observed_generation: fleet.metadata.generation.unwrap_or_default(),
        revision: revision.to_owned(),
        replicas: current.total() + old.total(),
        starting: current.starting + old.starting,
        ready,
        allocated: current.busy + old.busy,
        conditions,
    }
}
