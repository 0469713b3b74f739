//! What the agent keeps of a server's Service, route and certificates, and how they differ from the
//! desired ones.

use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use roadstead_model::resources::game_server::SERVER_LABEL;
use serde_json::{Value, json};

/// Lists the labels and annotations that are ours, so that one which leaves the spec is removed.
pub const KEYS_ANNOTATION: &str = "roadstead.dev/keys";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Service,
    EndpointSlice,
    Ingress,
    HttpRoute,
    Certificate,
}

impl Kind {
    /// The order must be that of the variants, which serve as indexes.
    pub const ALL: [Self; 5] = [
        Self::Service,
        Self::EndpointSlice,
        Self::Ingress,
        Self::HttpRoute,
        Self::Certificate,
    ];

    pub fn resource(self) -> ApiResource {
        let (group, plural) = match self {
            Self::Service => ("", "services"),
            Self::EndpointSlice => ("discovery.k8s.io", "endpointslices"),
            Self::Ingress => ("networking.k8s.io", "ingresses"),
            Self::HttpRoute => ("gateway.networking.k8s.io", "httproutes"),
            Self::Certificate => ("cert-manager.io", "certificates"),
        };
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", self.name()), plural)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Service => "Service",
            Self::EndpointSlice => "EndpointSlice",
            Self::Ingress => "Ingress",
            Self::HttpRoute => "HTTPRoute",
            Self::Certificate => "Certificate",
        }
    }
}

/// What the object's own controller says of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Acceptance {
    Good,
    Unanswered,
    Refused(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ObservedObject {
    /// The name of the server that it concerns.
    pub server: String,
    pub uid: String,
    pub version: String,
    /// The uid of the owner that controls it.
    pub controller: Option<String>,
    pub is_being_deleted: bool,
    /// For a kind that the agent writes, these are all the fields that it may have written.
    pub content: Value,
    pub acceptance: Acceptance,
}

impl ObservedObject {
    pub fn new(kind: Kind, object: DynamicObject) -> Self {
        let (metadata, data) = (&object.metadata, &object.data);
        let (server, content) = match kind {
            // These get their labels from the Service and the Ingress.
            Kind::EndpointSlice | Kind::Certificate => {
                (object.labels().get(SERVER_LABEL).cloned(), Value::Null)
            }
            _ => {
                let written = json!({
                    "labels": metadata.labels,
                    "annotations": metadata.annotations,
                    "ownerReferences": metadata.owner_references,
                });
                let content = json!({"metadata": written, "spec": data["spec"]});
                (metadata.name.clone(), content)
            }
        };
        let controller = (object.owner_references().iter()).find(|it| it.controller == Some(true));
        Self {
            server: server.unwrap_or_default(),
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version().unwrap_or_default(),
            controller: controller.map(|it| it.uid.clone()),
            is_being_deleted: metadata.deletion_timestamp.is_some(),
            content,
            acceptance: acceptance(kind, data, metadata.generation),
        }
    }

    /// An object that has only lost its owner reference still belongs to the server.
    pub fn belongs_to(&self, server_uid: &str) -> bool {
        match &self.controller {
            Some(uid) => uid == server_uid,
            None => self.our_keys().is_some(),
        }
    }

    /// Gives a name that is the same for all routes that one proxy serves.
    pub fn proxy(&self) -> String {
        let spec = &self.content["spec"];
        format!(
            "{}{}",
            spec["ingressClassName"], spec["parentRefs"][0]["name"]
        )
    }

    /// Labels and annotations that others have added make no difference.
    pub fn matches(&self, desired: &Value) -> bool {
        let covered = |pointer: &str| match desired.pointer(pointer) {
            Some(part) => covers(self.content.pointer(pointer).unwrap_or(&Value::Null), part),
            None => true,
        };
        let parts = [
            "/metadata/labels",
            "/metadata/annotations",
            "/metadata/ownerReferences",
            "/spec",
        ];
        parts.into_iter().all(covered)
            && self.content["spec"]["selector"] == desired["spec"]["selector"]
    }

    /// Builds a merge patch that makes the object match, and that applies only to this version.
    pub fn repair(&self, desired: &Value) -> Value {
        let mut patch = desired.clone();
        patch["metadata"]["resourceVersion"] = json!(self.version);
        let mut remove_unless_wanted = |pointer: &str, key: &str| {
            if let Some(Value::Object(fields)) = patch.pointer_mut(pointer) {
                fields.entry(key).or_insert(Value::Null);
            }
        };
        for key in self.our_keys().unwrap_or_default().split_terminator(',') {
            remove_unless_wanted("/metadata/labels", key);
            remove_unless_wanted("/metadata/annotations", key);
        }
        let selector = self.content["spec"]["selector"].as_object();
        for (key, _) in selector.into_iter().flatten() {
            remove_unless_wanted("/spec/selector", key);
        }
        patch
    }

    fn our_keys(&self) -> Option<&str> {
        self.content["metadata"]["annotations"][KEYS_ANNOTATION].as_str()
    }
}

fn covers(actual: &Value, desired: &Value) -> bool {
    match (actual, desired) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, it)| covers(&actual[key], it)),
        (Value::Array(actual), Value::Array(desired)) => {
            actual.len() == desired.len() && actual.iter().zip(desired).all(|(a, b)| covers(a, b))
        }
        _ => actual == desired,
    }
}

fn acceptance(kind: Kind, data: &Value, generation: Option<i64>) -> Acceptance {
    let good_if = |holds| {
        if holds {
            Acceptance::Good
        } else {
            Acceptance::Unanswered
        }
    };
    let status = &data["status"];
    match kind {
        Kind::Service => Acceptance::Good,
        Kind::EndpointSlice => {
            good_if(items(&data["endpoints"]).any(|it| it["conditions"]["ready"] != false))
        }
        Kind::Ingress => good_if(
            items(&status["loadBalancer"]["ingress"])
                .any(|it| it["ip"].is_string() || it["hostname"].is_string()),
        ),
        Kind::Certificate => condition(status, "Ready", generation),
        Kind::HttpRoute => {
            let parent = &data["spec"]["parentRefs"][0]["name"];
            let answers = items(&status["parents"]).filter(|it| it["parentRef"]["name"] == *parent);
            let verdicts = answers.map(|it| {
                let accepted = condition(it, "Accepted", generation);
                match (accepted, condition(it, "ResolvedRefs", generation)) {
                    (Acceptance::Good, refused @ Acceptance::Refused(_)) => refused,
                    (accepted, _) => accepted,
                }
            });
            // A Gateway may answer once for each listener, and one is enough.
            let rank = |it: &Acceptance| match it {
                Acceptance::Good => 0,
                Acceptance::Refused(_) => 1,
                Acceptance::Unanswered => 2,
            };
            verdicts.min_by_key(rank).unwrap_or(Acceptance::Unanswered)
        }
    }
}

/// A condition about an earlier generation does not count as an answer.
fn condition(status: &Value, type_: &str, generation: Option<i64>) -> Acceptance {
    let is_current =
        |it: &Value| (it["observedGeneration"].as_i64()).is_none_or(|it| Some(it) >= generation);
    let found = items(&status["conditions"]).find(|it| it["type"] == type_ && is_current(it));
    match found {
        Some(it) if it["status"] == "True" => Acceptance::Good,
        Some(it) if it["status"] == "False" => {
            let words = ["reason", "message"].map(|key| it[key].as_str().unwrap_or_default());
            Acceptance::Refused(words.join(": ").trim_matches([':', ' ']).to_owned())
        }
        _ => Acceptance::Unanswered,
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
