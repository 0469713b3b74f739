//! What a server needs next, given its pod.

use jiff::{SignedDuration, Timestamp};

use super::sight::Sight;
use crate::resources::game_server::{GameServer, State};

/// How long a new server's node may go unrecorded, so that one write has the pod's address too.
const POD_ADDRESS_WAIT: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Until something changes, or at the latest until then.
    Wait(Option<Timestamp>),
    /// A standalone server gets its first status.
    Admit,
    CreatePod,
    /// The cache has no pod. Only the API server's word may end the server for that.
    ConfirmPodIsGone,
    /// The sight changes the server's status.
    Record,
    DeletePod,
    DeleteServer,
}

/// There is a sight if the server has a pod.
pub fn next_step(server: &GameServer, sight: Option<&Sight>) -> Step {
    let (state, status) = (server.state(), server.status());
    if server.metadata.deletion_timestamp.is_some() {
        // The garbage collector deals with the pod, as whoever deleted the server asked.
        return Step::Wait(None);
    }
    let clear_away = match state {
        // Nothing replaces it, so it stays to say what went wrong.
        State::Unhealthy if server.spec.revision.is_none() => Step::Wait(None),
        _ => Step::DeleteServer,
    };
    let Some(sight) = sight else {
        return match state {
            State::Unhealthy | State::Shutdown => clear_away,
            State::Starting if status.state.is_none() => Step::Admit,
            State::Starting if status.node_name.is_empty() => Step::CreatePod,
            _ => Step::ConfirmPodIsGone,
        };
    };
    if state.is_final() {
        return match sight.stuck_at() {
            None => Step::DeletePod,
            // The pod stays for its node, or its finalizer's owner, to let go of.
            Some(at) if at <= sight.now => clear_away,
            at => Step::Wait(at),
        };
    }
    let mut seen = server.clone();
    sight.apply(&mut seen);
    if seen == *server {
        Step::Wait(sight.doom(server).map(|(at, _)| at))
    } else if let Some(until) = awaits_pod_address(server, &seen, sight) {
        Step::Wait(Some(until))
    } else {
        Step::Record
    }
}

/// Until when the news can wait, if it is only that the pod has a node. A pod without an address
/// has started no container, so no game misses it.
fn awaits_pod_address(server: &GameServer, seen: &GameServer, sight: &Sight) -> Option<Timestamp> {
    let is_routine = |it: &GameServer| {
        let status = it.status();
        it.state() == State::Starting
            && status.reason.is_none()
            && status.withheld.is_none()
            && status.sdk_sequence == 0
    };
    let (pod, is_first) = (&sight.pod, server.status().node_name.is_empty());
    let scheduled = pod.scheduled?;
    let until = scheduled.checked_add(POD_ADDRESS_WAIT).ok()?;
    let is_early =
        pod.ips.is_empty() && !pod.game_running && (scheduled..until).contains(&sight.now);
    (is_first && is_early && is_routine(server) && is_routine(seen)).then_some(until)
}

#[cfg(test)]
mod tests;
