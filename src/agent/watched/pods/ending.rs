//! Reads from a pod's status whether it has ended, and why.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    ContainerStateTerminated, ContainerStatus, PodCondition, PodStatus,
};
use roadstead_model::resources::game_server::State;

use crate::cause::Cause;
use crate::watched::nodes::NODE_DELETED;

pub const POD_DELETED: &str = "PodDeleted";
pub const NODE_LOST: &str = "NodeLost";
/// The kubelet's reason for a pod that it has stopped because of `activeDeadlineSeconds`.
pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";

/// With these reasons the game never ran, so the message is the runtime's and quotes no log.
const START_FAILURES: [&str; 2] = ["StartError", "ContainerCannotRun"];

/// How the game's container ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GameExit {
    pub code: i32,
    /// The node's clock gives this, in whole seconds.
    pub time: Option<Timestamp>,
    pub cause: Cause,
    /// It may hold secrets, so it must reach no status, Event or log of ours.
    pub log_tail: String,
}

impl GameExit {
    pub fn of(game: &ContainerStatus) -> Option<Self> {
        let exit = exit(game)?;
        let mut message = format!("the game exited with code {}", exit.exit_code);
        let reason = exit.reason.as_deref().filter(|reason| *reason != "Error");
        let mut log_tail = exit.message.clone().unwrap_or_default();
        if reason.is_some_and(|it| START_FAILURES.contains(&it)) && !log_tail.is_empty() {
            message = format!("{message}: {}", std::mem::take(&mut log_tail));
        }
        Some(Self {
            code: exit.exit_code,
            time: exit.finished_at.as_ref().map(|it| it.0),
            cause: match exit.exit_code {
                0 => Cause::new("Completed", None),
                _ => Cause::new(reason.unwrap_or("Crashed"), message),
            },
            log_tail,
        })
    }
}

/// Says who is deleting the pod.
pub fn disruption(status: &PodStatus) -> Cause {
    let target = condition(status, "DisruptionTarget", "True");
    let reason = match target.and_then(|it| it.reason.as_deref()) {
        Some("PreemptionByScheduler") => "Preempted",
        Some("DeletionByPodGC") => NODE_DELETED,
        Some(_) => "Evicted",
        None => POD_DELETED,
    };
    Cause::new(reason, target.and_then(|it| it.message.clone()))
}

/// The game's container decides, since a helper beside it can keep the pod running. `deletion`
/// comes before an exit code, which is then only the game's answer to the signal.
pub fn ending(
    status: &PodStatus,
    exit: Option<&GameExit>,
    deletion: Option<&Cause>,
) -> Option<(State, Cause)> {
    let phase = status.phase.as_deref();
    if let (Some("Failed"), Some(reason)) = (phase, status.reason.as_deref()) {
        let was_admitted =
            (status.message.as_ref()).is_none_or(|it| !it.starts_with("Pod was rejected"));
        let reason = match reason {
            // Its replacement may be turned away as fast, so the fleet must back off.
            "Evicted" if !was_admitted => "NodePressure",
            "Terminated" | "Shutdown" => "NodeShutdown",
            "Preempting" => "Preempted",
            other => other,
        };
        return Some((State::Unhealthy, Cause::new(reason, status.message.clone())));
    }
    let (state, cause) = match (exit, phase) {
        (Some(exit), _) if exit.code != 0 => (State::Unhealthy, exit.cause.clone()),
        (Some(_), _) | (None, Some("Succeeded")) => {
            (State::Shutdown, Cause::new("Completed", None))
        }
        (None, Some("Failed")) => (State::Unhealthy, failure_before_the_game(status)),
        (None, _) => return None,
    };
    Some((state, deletion.cloned().unwrap_or(cause)))
}

/// Finds the first container beside the game's that has crashed. Pods never restart, so it stays
/// down.
pub fn helper_failure(status: &PodStatus, game: Option<&ContainerStatus>) -> Option<Cause> {
    let containers = status.container_statuses.iter().flatten();
    let helpers = containers.filter(|it| game.is_some_and(|game| game.name != it.name));
    first_failure("HelperFailed", helpers)
}

pub fn has_completed(container: &ContainerStatus) -> bool {
    exit(container).is_some_and(|exit| exit.exit_code == 0)
}

fn first_failure<'a>(
    reason: &str,
    mut containers: impl Iterator<Item = &'a ContainerStatus>,
) -> Option<Cause> {
    containers.find_map(|container| {
        let (name, code) = (&container.name, exit(container)?.exit_code);
        let message = || format!("the container {name} exited with code {code}");
        (code != 0).then(|| Cause::new(reason, message()))
    })
}

fn exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

fn failure_before_the_game(status: &PodStatus) -> Cause {
    // The pod collector fails a pod a moment before it deletes it.
    if condition(status, "DisruptionTarget", "True").is_some() {
        return disruption(status);
    }
    // Sidecars that had started before it are stopped, and may exit with any code.
    let inits = status.init_container_statuses.iter().flatten().rev();
    first_failure("InitFailed", inits)
        .unwrap_or_else(|| Cause::new("PodFailed", status.message.clone()))
}

pub(super) fn condition<'a>(pod: &'a PodStatus, kind: &str, is: &str) -> Option<&'a PodCondition> {
    (pod.conditions.iter().flatten()).find(|it| it.type_ == kind && it.status == is)
}
