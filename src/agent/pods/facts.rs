//! The little that the agent keeps of a game's pod.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::GAME_CONTAINER_ANNOTATION;

/// A pod without its spec, which is most of it.
#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
pub struct PodOutline {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Placement,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Placement {
    node_name: String,
}

fn without_managed_fields<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<ObjectMeta, D::Error> {
    Ok(ObjectMeta {
        managed_fields: None,
        ..ObjectMeta::deserialize(from)?
    })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodFacts {
    pub uid: String,
    /// The uid of its GameServer.
    pub owner: Option<String>,
    pub node_name: String,
    pub terminating: bool,
    pub ready: bool,
    pub game_running: bool,
    pub ending: Option<Ending>,
    /// Why it has not started.
    pub obstacle: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Completed,
    Failed(Cause),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: String,
    pub message: Option<String>,
}

impl Cause {
    pub fn new(reason: &str, message: impl Into<Option<String>>) -> Self {
        Self {
            reason: reason.to_owned(),
            message: message.into(),
        }
    }
}

impl From<PodOutline> for PodFacts {
    fn from(
        PodOutline {
            metadata,
            spec,
            status,
        }: PodOutline,
    ) -> Self {
        let game_name = metadata
            .annotations
            .as_ref()
            .and_then(|it| it.get(GAME_CONTAINER_ANNOTATION));
        let game =
            (status.container_statuses.iter().flatten()).find(|it| Some(&it.name) == game_name);
        let owner = (metadata.owner_references.iter().flatten()).find(|it| it.kind == "GameServer");
        Self {
            owner: owner.map(|owner| owner.uid.clone()),
            terminating: metadata.deletion_timestamp.is_some(),
            ready: (status.conditions.iter().flatten())
                .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            game_running: game
                .is_some_and(|it| it.state.as_ref().is_some_and(|it| it.running.is_some())),
            ending: ending(&status, game),
            obstacle: obstacle(&status),
            uid: metadata.uid.unwrap_or_default(),
            node_name: spec.node_name,
        }
    }
}

/// The game's container decides, since a helper beside it can keep the pod running.
fn ending(status: &PodStatus, game: Option<&ContainerStatus>) -> Option<Ending> {
    let phase = status.phase.as_deref();
    if let (Some("Failed"), Some(reason)) = (phase, &status.reason) {
        return Some(Ending::Failed(Cause::new(reason, status.message.clone())));
    }
    match (
        game.and_then(|game| game.state.as_ref()?.terminated.as_ref()),
        phase,
    ) {
        (Some(exit), _) if exit.exit_code != 0 => {
            let reason = exit.reason.as_deref().filter(|reason| *reason != "Error");
            let message = format!("the game exited with code {}", exit.exit_code);
            Some(Ending::Failed(Cause::new(
                reason.unwrap_or("Crashed"),
                message,
            )))
        }
        (Some(_), _) | (None, Some("Succeeded")) => Some(Ending::Completed),
        (None, Some("Failed")) => Some(Ending::Failed(Cause::new(
            "PodFailed",
            status.message.clone(),
        ))),
        (None, _) => None,
    }
}

fn obstacle(status: &PodStatus) -> Option<Cause> {
    let unscheduled = (status.conditions.iter().flatten())
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    if let Some(condition) = unscheduled {
        let reason = condition.reason.as_deref().unwrap_or("Unschedulable");
        return Some(Cause::new(reason, condition.message.clone()));
    }
    let containers = [&status.init_container_statuses, &status.container_statuses];
    containers
        .into_iter()
        .flatten()
        .flatten()
        .find_map(|container| {
            let waiting = container.state.as_ref()?.waiting.as_ref()?;
            let reason = waiting.reason.as_deref()?;
            let routine = matches!(reason, "ContainerCreating" | "PodInitializing");
            (!routine).then(|| Cause::new(reason, waiting.message.clone()))
        })
}
