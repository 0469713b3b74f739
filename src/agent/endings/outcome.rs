//! Says how a match ended, from its server and its pod. Nothing here does I/O.

use jiff::SignedDuration;
use roadstead_model::matches::{
    COMPLETED, CRASHED, DELETED, EVICTED, HOLD_EXPIRED, LIMIT_REASONS, NODE_LOST, NOT_LOADED,
    RECLAIMED, RELEASED, TOO_LONG, UNHEALTHY,
};
use roadstead_model::resources::game_server::{EndedClaim, GameServer, State};

use crate::cause::Cause;
use crate::watched::nodes::{NODE_DELETED, NODE_NOT_READY};
use crate::watched::pods::{self, DEADLINE_EXCEEDED, POD_DELETED, PodSummary};

/// No status has this reason, since nothing is written to a server that someone deletes.
pub const SERVER_DELETED: &str = "ServerDeleted";
const MISSED_PINGS: &str = "MissedHealthPings";
const GAME_SHUTDOWN: &str = "GameShutdown";
/// This covers a pod's times being whole seconds, and a little skew between clocks.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(2);

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub outcome: &'static str,
    pub message: String,
    pub exit_code: Option<i32>,
    pub log_tail: String,
    /// The pod may yet show another cause, an exit code or a log.
    pub is_provisional: bool,
}

/// `reason` is a claim's, or that of a server that has come to `state`.
pub fn outcome_of(state: State, reason: &str) -> &'static str {
    if let Some((_, outcome)) = LIMIT_REASONS.iter().find(|(it, _)| *it == reason) {
        return outcome;
    }
    match reason {
        EndedClaim::RELEASED => RELEASED,
        EndedClaim::RECLAIMED => RECLAIMED,
        EndedClaim::HOLD_EXPIRED => HOLD_EXPIRED,
        EndedClaim::DEPARTED | EndedClaim::GAME_MOVED_ON | "Completed" => COMPLETED,
        SERVER_DELETED | POD_DELETED => DELETED,
        "Evicted" | "Preempted" | "NodePressure" => EVICTED,
        pods::NODE_LOST | NODE_DELETED | "NodeShutdown" => NODE_LOST,
        // The kubelet and containerd say these of a container that a restart of the node has ended.
        "ContainerStatusUnknown" | "Unknown" => NODE_LOST,
        DEADLINE_EXCEEDED => TOO_LONG,
        _ if state != State::Unhealthy => COMPLETED,
        MISSED_PINGS | "SidecarSilent" | "" => UNHEALTHY,
        // A container runtime may have reasons of its own, such as OOMKilled.
        _ => CRASHED,
    }
}

/// A sidecar knows only that its game has fallen silent or shut down. This gives what lay behind
/// that, if the pod shows it.
pub fn true_cause(server: &GameServer, pod: &PodSummary) -> Option<Cause> {
    let status = server.status();
    let reason = status.reason.as_deref()?;
    if ![MISSED_PINGS, GAME_SHUTDOWN].contains(&reason) {
        return None;
    }
    if let Some(deletion) = &pod.deletion
        // The agent deletes pods too, but only after the end.
        && (deletion.cause.reason != POD_DELETED || status.withheld.as_deref() == Some("PodStopping"))
    {
        return Some(deletion.cause.clone());
    }
    if reason != MISSED_PINGS {
        return None;
    }
    // An exit that answers the agent's own signal is not the cause. Nor is a clean one that answers
    // the sidecar, which tells a PlayFab game to terminate.
    let is_clean = pod.exit.as_ref().is_some_and(|it| it.code == 0);
    let escaped_stop = !pod.stop_requested || (pod.finished && !pod.deadline_exceeded);
    if escaped_stop && !is_clean && pod.deletion.is_none() {
        return pod.ending.as_ref().map(|(_, cause)| cause.clone());
    }
    let exit = pod.exit.as_ref()?;
    (status.end_time?.duration_since(exit.time?) >= CLOCK_MARGIN).then(|| exit.cause.clone())
}

/// Judges a claim with a reason of its own, or else one that ended with its server.
pub fn verdict(server: &GameServer, reason: Option<&str>, pod: Option<&PodSummary>) -> Verdict {
    let (state, status) = (server.state(), server.status());
    if let Some(reason) = reason {
        return Verdict {
            outcome: outcome_of(state, reason),
            message: in_words(reason).to_owned(),
            ..Verdict::default()
        };
    }
    let Cause { reason, message } =
        (pod.and_then(|pod| true_cause(server, pod))).unwrap_or(Cause {
            reason: status.reason.clone().unwrap_or_default(),
            message: status.message.clone(),
        });
    let is_node_lost = matches!(
        status.withheld.as_deref(),
        Some(NODE_NOT_READY | NODE_DELETED)
    );
    let outcome = match outcome_of(state, &reason) {
        // That is how Kubernetes clears away the pods of a lost node.
        EVICTED | DELETED if is_node_lost => NODE_LOST,
        outcome => outcome,
    };
    let exit = pod.and_then(|pod| pod.exit.as_deref());
    let has_failed = state == State::Unhealthy && outcome != COMPLETED;
    Verdict {
        outcome,
        message: match message {
            Some(message) if reason == "OOMKilled" => format!("{message}, out of memory"),
            Some(message) => message,
            None => in_words(&reason).to_owned(),
        },
        exit_code: match outcome {
            CRASHED => exit.map(|it| it.code),
            _ => (reason == "Completed").then_some(0),
        },
        log_tail: (exit.filter(|_| has_failed)).map_or_else(String::new, |it| it.log_tail.clone()),
        is_provisional: match outcome {
            CRASHED => pod.is_some_and(|pod| !pod.finished && exit.is_none()),
            UNHEALTHY | NOT_LOADED => pod.is_some_and(|pod| !pod.finished),
            _ => false,
        },
    }
}

fn in_words(reason: &str) -> &str {
    match reason {
        EndedClaim::RELEASED => "a caller released it",
        EndedClaim::RECLAIMED => "no reply carried the server's address",
        EndedClaim::HOLD_EXPIRED => "the hold was not committed in time",
        EndedClaim::DEPARTED => "its players left the server",
        EndedClaim::GAME_MOVED_ON => "the game called Ready or Reserve again",
        GAME_SHUTDOWN => "the game called Shutdown",
        "Completed" => "the game exited with code 0",
        "Empty" => "the match had no player for match.emptySeconds",
        "TooLong" => "the match lasted match.maxSeconds",
        SERVER_DELETED => "the GameServer was deleted",
        POD_DELETED => "the pod was deleted",
        "Evicted" => "the pod was evicted",
        "Preempted" => "the pod was preempted",
        pods::NODE_LOST => "the node was not ready",
        NODE_DELETED => "the node was deleted",
        other => other,
    }
}
