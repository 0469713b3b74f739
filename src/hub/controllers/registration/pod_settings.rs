//! What an operator may choose about estimators' pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, ResourceRequirements, Toleration, TopologySpreadConstraint,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Serializes to the fields that belong in the pod's `spec`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodSettings {
    #[serde(skip_serializing)]
    pub labels: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing)]
    pub annotations: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing)]
    image_pull_policy: Option<String>,
    #[serde(skip_serializing)]
    resources: Option<ResourceRequirements>,
    image_pull_secrets: Option<Vec<LocalObjectReference>>,
    node_selector: Option<BTreeMap<String, String>>,
    tolerations: Option<Vec<Toleration>>,
    affinity: Option<Affinity>,
    topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    priority_class_name: Option<String>,
}

impl PodSettings {
    pub fn parse(text: &str) -> Result<Box<Self>, String> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
            .map_err(|error| error.to_string())
    }

    pub fn apply(&self, spec: &mut Value) {
        overlay(spec, json!(self));
        let container =
            json!({"imagePullPolicy": self.image_pull_policy, "resources": self.resources});
        overlay(&mut spec["containers"][0], container);
    }
}

/// A chart renders a value that nobody set as empty, so an empty value leaves our default.
fn overlay(target: &mut Value, fields: Value) {
    let unset = [Value::Null, json!(""), json!([]), json!({})];
    for (key, value) in fields.as_object().into_iter().flatten() {
        if !unset.contains(value) {
            target[key] = value.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_set_replaces_the_default_and_a_slip_is_named() {
        let given = json!({
            "imagePullSecrets": [{"name": "registry"}],
            "imagePullPolicy": "Never",
            "resources": {},
            "nodeSelector": {"pool": "system"},
            "priorityClassName": "",
            "labels": {"team": "ops"},
        });
        let mut spec = json!({"containers": [{"resources": "default"}]});
        let settings = PodSettings::parse(&given.to_string()).unwrap();
        settings.apply(&mut spec);
        let expected = json!({
            "containers": [{"resources": "default", "imagePullPolicy": "Never"}],
            "imagePullSecrets": [{"name": "registry"}],
            "nodeSelector": {"pool": "system"},
        });
        assert_eq!(spec, expected);

        for (text, field) in [
            (r#"{"hostNetwork": true}"#, "hostNetwork"),
            (r#"{"tolerations": [{"key": 1}]}"#, "tolerations[0].key"),
        ] {
            assert!(PodSettings::parse(text).unwrap_err().contains(field));
        }
    }
}
