//! What a server needs next, given its pod.

use crate::agent::pods::{Cause, Ending, PodFacts};
use crate::agent::store::Refusal;
use crate::resources::game_server::{GameServer, State};
use crate::resources::server_spec::Sdk;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Wait,
    AssignPorts,
    CreatePod,
    /// The cache has no pod. Only the API server's word may end the server for that.
    ConfirmPodIsGone,
    Record(Finding),
    DeletePod {
        uid: String,
    },
    DeleteServer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Placed {
        node: String,
        address: String,
        ready: bool,
    },
    Blocked(Option<Cause>),
    Ended(State, Cause),
    /// The pod is stopping. A match may use the rest of its grace period.
    Doomed,
}

/// `address` is that of the pod's node.
pub fn next_step(server: &GameServer, pod: Option<&PodFacts>, address: Option<&str>) -> Step {
    let (state, status) = (server.state(), server.status());
    if server.metadata.deletion_timestamp.is_some() {
        // The garbage collector deals with the pod, as whoever deleted the server asked.
        return Step::Wait;
    }
    let Some(pod) = pod.filter(|pod| pod.owner == server.metadata.uid) else {
        return match state {
            // Nothing replaces it, so it stays to say what went wrong.
            State::Unhealthy if server.spec.revision.is_none() => Step::Wait,
            State::Unhealthy | State::Shutdown => Step::DeleteServer,
            State::Starting if status.state.is_none() => Step::AssignPorts,
            State::Starting if status.node_name.is_empty() => Step::CreatePod,
            _ => Step::ConfirmPodIsGone,
        };
    };
    if state.is_final() {
        return if pod.terminating {
            Step::Wait
        } else {
            Step::DeletePod {
                uid: pod.uid.clone(),
            }
        };
    }
    find(server, pod, address).map_or(Step::Wait, Step::Record)
}

fn find(server: &GameServer, pod: &PodFacts, address: Option<&str>) -> Option<Finding> {
    let (state, status) = (server.state(), server.status());
    if pod.terminating && state.is_idle() {
        return Some(Finding::Doomed);
    }
    match &pod.ending {
        Some(Ending::Completed) => {
            return Some(Finding::Ended(
                State::Shutdown,
                Cause::new("Completed", None),
            ));
        }
        Some(Ending::Failed(cause)) => {
            return Some(Finding::Ended(State::Unhealthy, cause.clone()));
        }
        None => {}
    }
    let ready = state == State::Starting && server.spec.own.sdk() == Sdk::None && pod.ready;
    // The address is recorded once: players have it, so a node's later changes must not move it.
    let address = if status.address.is_empty() {
        address
    } else {
        ready.then_some(&*status.address)
    };
    if let Some(address) = address {
        return Some(Finding::Placed {
            node: pod.node_name.clone(),
            address: address.to_owned(),
            ready,
        });
    }
    let homeless = !pod.node_name.is_empty() && status.address.is_empty();
    let obstacle = pod.obstacle.clone().or_else(|| {
        homeless.then(|| {
            Cause::new(
                "NoAddress",
                format!("node {} reports no address", pod.node_name),
            )
        })
    });
    let known = obstacle.as_ref().map(|cause| &cause.reason) == status.reason.as_ref();
    (state == State::Starting && !known).then_some(Finding::Blocked(obstacle))
}

impl Finding {
    pub fn apply(&self, server: &mut GameServer) -> Result<(), Refusal> {
        let state = server.state();
        match self {
            _ if state.is_final() => return Err(Refusal::Unavailable),
            Self::Placed {
                node,
                address,
                ready,
            } => {
                if state == State::Starting {
                    server.enter(if *ready {
                        State::Ready
                    } else {
                        State::Starting
                    });
                }
                let status = server.status_mut();
                status.node_name.clone_from(node);
                status.address.clone_from(address);
            }
            Self::Blocked(Some(cause)) if state == State::Starting => {
                server.explain(&cause.reason, cause.message.as_deref());
            }
            Self::Blocked(None) if state == State::Starting => server.enter(State::Starting),
            Self::Ended(state, cause) => {
                server.end(*state, &cause.reason, cause.message.as_deref())
            }
            Self::Doomed if state.is_idle() => server.end(State::Unhealthy, POD_DELETED, None),
            Self::Blocked(_) | Self::Doomed => return Err(Refusal::Unavailable),
        }
        Ok(())
    }
}

pub const POD_DELETED: &str = "PodDeleted";

#[cfg(test)]
mod tests;
