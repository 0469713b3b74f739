//! The labels and annotations of placeholders and of the pods that replace them, and how to read
//! them.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use roadstead_model::resources::capacity_reservation::PLACEHOLDER_LABEL;
use roadstead_model::resources::game_server::SERVER_LABEL;
use roadstead_platform::cluster::ObjectKey;
use serde::Deserialize;
use serde_json::{Value, json};

/// Both placeholders and incoming pods have this label.
pub const ROOM_LABEL: &str = "roadstead.dev/room";
pub const ROLE_PLACEHOLDER: &str = "held";
const TAKEN: &str = "taken";
/// Keeps the scheduler from trying a pod, since a failed try would end its nomination.
pub const GATE: &str = "roadstead.dev/hand-over";

pub const SHAPE: &str = "roadstead.dev/shape";
pub const SLOT: &str = "roadstead.dev/slot";
/// The node that a gated pod is meant for.
pub const NODE: &str = "roadstead.dev/reserved-node";
pub const KEPT_FROM: &str = "roadstead.dev/kept-from";
pub const KEPT_SECONDS: &str = "roadstead.dev/kept-seconds";
const PLACEHOLDER: &str = "roadstead.dev/placeholder";

/// A pod with the few fields that matter here.
#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
pub struct LabelledPod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

/// A reservation has one numbered slot for each server that it holds capacity for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub reservation: String,
    /// This is the reservation's uid, since another reservation may take its name.
    pub uid: String,
    pub number: u32,
}

impl Slot {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('/');
        Some(Self {
            reservation: parts.next()?.to_owned(),
            uid: parts.next()?.to_owned(),
            number: parts.next()?.parse::<u16>().ok()?.into(),
        })
    }

    pub fn annotation(&self) -> String {
        format!("{}/{}/{}", self.reservation, self.uid, self.number)
    }

    /// A slot has one name, so it cannot have two placeholders however stale a cache is.
    pub fn pod_name(&self) -> String {
        let mark: String = self.uid.chars().take(5).collect();
        format!("{}-{mark}-{}", self.reservation, self.number)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TrackedPod {
    pub key: ObjectKey,
    pub uid: String,
    pub version: u128,
    pub created: Timestamp,
    pub role: Role,
    pub slot: Option<Slot>,
    /// Where it is bound, or else where it is meant to go. Empty if neither is known.
    pub node: String,
    pub stage: PodStage,
    /// Its priority, if it may preempt.
    pub preempts_below: Option<i32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Placeholder {
        fleet: String,
        shape: String,
        kept: Option<KeptFrom>,
    },
    /// A server's pod that takes over from this placeholder.
    IncomingPod { placeholder: String },
}

/// Marks a placeholder that keeps a finished server's capacity. It stays gated, and holds the
/// capacity through its nomination.
#[derive(Clone, Debug, PartialEq)]
pub struct KeptFrom {
    pub from: String,
    pub span: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodStage {
    Gated,
    /// Still gated, and the scheduler counts it on its node.
    Nominated,
    /// The scheduler has yet to decide.
    Queued,
    Unschedulable(String),
    Bound,
    /// It has stopped, or is being deleted.
    Ended,
}

impl TrackedPod {
    /// Gives `None` for a pod that has the label but lacks the annotations.
    pub fn read(pod: LabelledPod) -> Option<Self> {
        let note = |key: &str| pod.annotations().get(key).cloned();
        let role = match pod.labels().get(ROOM_LABEL)?.as_str() {
            TAKEN => Role::IncomingPod {
                placeholder: note(PLACEHOLDER)?,
            },
            // Whatever its template says, a server's pod is never a placeholder.
            _ if pod.labels().contains_key(SERVER_LABEL) => return None,
            _ => Role::Placeholder {
                fleet: pod.labels().get(PLACEHOLDER_LABEL)?.clone(),
                shape: note(SHAPE)?,
                kept: note(KEPT_FROM).map(|from| {
                    let seconds = note(KEPT_SECONDS).and_then(|it| it.parse().ok());
                    let span = Duration::from_secs(seconds.unwrap_or(0));
                    KeptFrom { from, span }
                }),
            },
        };
        let bound_to = pod.spec["nodeName"].as_str().filter(|it| !it.is_empty());
        let is_incoming = matches!(role, Role::IncomingPod { .. });
        Some(Self {
            key: ObjectKey::of(&pod),
            uid: pod.uid()?,
            version: pod.resource_version()?.parse().unwrap_or(0),
            created: pod.metadata.creation_timestamp.as_ref()?.0,
            slot: note(SLOT).and_then(|it| Slot::parse(&it)),
            node: (bound_to.map(str::to_owned).or(note(NODE))).unwrap_or_default(),
            stage: match bound_to {
                // A server whose pod was bound has used up its slot, however it ends.
                Some(_) if is_incoming => PodStage::Bound,
                _ if pod.has_ended() => PodStage::Ended,
                Some(_) => PodStage::Bound,
                None => pod.unbound_stage(),
            },
            preempts_below: pod.preempts_below(),
            role,
        })
    }

    pub fn reservation(&self) -> Option<ObjectKey> {
        let slot = self.slot.as_ref()?;
        Some(ObjectKey::new(&self.key.namespace, &slot.reservation))
    }

    /// Names the placeholder that this pod replaces.
    pub fn taken(&self) -> Option<ObjectKey> {
        match &self.role {
            Role::IncomingPod { placeholder } => {
                Some(ObjectKey::new(&self.key.namespace, placeholder))
            }
            Role::Placeholder { .. } => None,
        }
    }

    pub fn kept(&self) -> Option<&KeptFrom> {
        match &self.role {
            Role::Placeholder { kept, .. } => kept.as_ref(),
            Role::IncomingPod { .. } => None,
        }
    }
}

impl LabelledPod {
    pub fn preempts_below(&self) -> Option<i32> {
        let priority = self.spec["priority"].as_i64()?.try_into().ok();
        priority.filter(|_| self.spec["preemptionPolicy"] != "Never")
    }

    fn has_ended(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
            || matches!(self.status["phase"].as_str(), Some("Failed" | "Succeeded"))
    }

    fn unbound_stage(&self) -> PodStage {
        let mut gates = self.spec["schedulingGates"]
            .as_array()
            .into_iter()
            .flatten();
        if gates.any(|gate| gate["name"] == GATE) {
            return match self.status["nominatedNodeName"].as_str() {
                None | Some("") => PodStage::Gated,
                Some(_) => PodStage::Nominated,
            };
        }
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        match conditions.find(|it| it["type"] == "PodScheduled" && it["reason"] == "Unschedulable")
        {
            Some(it) => {
                PodStage::Unschedulable(it["message"].as_str().unwrap_or_default().to_owned())
            }
            None => PodStage::Queued,
        }
    }
}

/// Makes a server's pod wait for the hand-over.
pub fn mark_incoming(pod: &mut Value, placeholder: &str, node: &str, slot: Option<&Slot>) {
    let metadata = &mut pod["metadata"];
    metadata["labels"][ROOM_LABEL] = json!(TAKEN);
    metadata["annotations"][PLACEHOLDER] = json!(placeholder);
    metadata["annotations"][NODE] = json!(node);
    if let Some(slot) = slot {
        metadata["annotations"][SLOT] = json!(slot.annotation());
    }
    let gate = json!({"name": GATE});
    match &mut pod["spec"]["schedulingGates"] {
        Value::Array(gates) => gates.push(gate),
        none => *none = json!([gate]),
    }
}
