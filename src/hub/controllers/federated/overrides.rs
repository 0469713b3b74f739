//! Gives a member its own form of a FederatedFleet's spec.

use kube::ResourceExt;
use roadstead_model::resources::federated_fleet::{FederatedFleet, StoredRevision};
use roadstead_model::resources::fleet::{FleetSpec, revision_name};
use roadstead_model::routing::{MemberProfile, member_matcher};
use serde_json::{Map, Value, json};

const DIRECTIVE: &str = "$patch";

/// Without an override of the template, it has the name that every member gives it.
pub fn present_revision(federated: &FederatedFleet) -> StoredRevision {
    let spec = &federated.spec;
    let of_template = spec.overrides.iter().filter_map(|it| {
        let parts = ["template", "buildID"].map(|key| it.fleet.get(key));
        (parts != [None; 2]).then(|| json!([it.cluster, it.cluster_selector, parts]))
    });
    let (template, overrides) = (spec.fleet.server_template(), Vec::from_iter(of_template));
    StoredRevision {
        name: match overrides.is_empty() {
            true => revision_name(&federated.name_any(), &template),
            false => revision_name(&federated.name_any(), &(template, overrides)),
        },
        fleet: spec.fleet.clone(),
        overrides: spec.overrides.clone(),
    }
}

/// The error names the override and its field.
pub fn spec_for(revision: &StoredRevision, member: &MemberProfile) -> Result<FleetSpec, String> {
    let mut spec = revision.fleet.clone();
    for (index, it) in revision.overrides.iter().enumerate() {
        if member_matcher(it.cluster.as_deref(), it.cluster_selector.as_ref())(member) {
            spec = patched(&spec, &it.fleet)
                .map_err(|problem| format!("spec.overrides[{index}].fleet.{problem}"))?;
        }
    }
    Ok(spec)
}

fn patched(spec: &FleetSpec, patch: &Map<String, Value>) -> Result<FleetSpec, String> {
    if patch.contains_key("buffer") {
        return Err("buffer: is divided among the members; set spec.members[].floor".into());
    }
    let (mut merged, mut unknown) = (json!(spec), None);
    merge(&mut merged, &json!(patch), ["", ""]).map_err(|it| it[1..].to_owned())?;
    let mut note_unknown = |path: serde_ignored::Path<'_>| unknown = Some(path.to_string());
    let reader = serde_ignored::Deserializer::new(merged, &mut note_unknown);
    let spec = serde_path_to_error::deserialize(reader).map_err(|error| error.to_string())?;
    match unknown {
        Some(path) => Err(format!(
            "{}: there is no such field",
            path.replace(".?", "")
        )),
        None => Ok(spec),
    }
}

/// Follows Kubernetes's strategic merge. `fields` names the value's parent, and then the value.
fn merge(value: &mut Value, patch: &Value, fields: [&str; 2]) -> Result<(), String> {
    match (patch, merge_key(fields)) {
        (Value::Object(patch), _) => {
            let mut merged = match value.take() {
                Value::Object(own) if patch.get(DIRECTIVE).is_none() => own,
                _ => Map::new(),
            };
            for (key, patch) in patch.iter().filter(|(key, _)| *key != DIRECTIVE) {
                if patch.is_null() || patch[DIRECTIVE] == "delete" {
                    merged.remove(key);
                } else {
                    let own = merged.entry(key).or_insert(Value::Null);
                    merge(own, patch, [fields[1], key]).map_err(|it| format!(".{key}{it}"))?;
                }
            }
            *value = merged.into();
        }
        (Value::Array(patches), Some(key)) => {
            let mut items = value.as_array().cloned().unwrap_or_default();
            for (index, patch) in patches.iter().enumerate() {
                if patch[key].is_null() {
                    return Err(format!("[{index}].{key}: is needed to find the item"));
                }
                let found = items.iter().position(|it| it[key] == patch[key]);
                let position = found.unwrap_or(items.len());
                items.extend(found.is_none().then_some(Value::Null));
                if patch[DIRECTIVE] == "delete" {
                    items.remove(position);
                } else {
                    merge(&mut items[position], patch, fields)
                        .map_err(|it| format!("[{index}]{it}"))?;
                }
            }
            *value = items.into();
        }
        _ => value.clone_from(patch),
    }
    Ok(())
}

/// The field by which the items of a list are matched. Any other list is replaced as a whole.
fn merge_key(fields: [&str; 2]) -> Option<&'static str> {
    Some(match fields {
        ["containers" | "initContainers", "ports"] => "containerPort",
        [
            _,
            "containers" | "initContainers" | "env" | "volumes" | "ports",
        ] => "name",
        [_, "imagePullSecrets" | "resourceClaims" | "schedulingGates"] => "name",
        [_, "volumeMounts"] => "mountPath",
        [_, "volumeDevices"] => "devicePath",
        [_, "hostAliases"] => "ip",
        [_, "topologySpreadConstraints"] => "topologyKey",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_pod(pod: Value) -> Value {
        json!({"template": {"spec": {"template": {"spec": pod}}}})
    }

    fn revision(overrides: Value) -> StoredRevision {
        let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
        let game = json!({"name": "game", "image": "game:1", "args": ["a"], "env": env});
        let mut fleet = with_pod(json!({"containers": [game], "nodeSelector": {"a": "1"}}));
        (fleet["buffer"], fleet["maxReplicas"]) = (json!(1), json!(9));
        let federated = json!({"metadata": {"name": "arena"}, "spec": {"fleet": fleet, "overrides": overrides}});
        present_revision(&serde_json::from_value(federated).unwrap())
    }

    fn in_ap(overrides: Value) -> Result<FleetSpec, String> {
        let member = MemberProfile {
            name: "ap".into(),
            labels: [("cloud".into(), "x".into())].into(),
            ..MemberProfile::default()
        };
        spec_for(&revision(overrides), &member)
    }

    #[test]
    fn overrides_merge_in_order_as_kubernetes_does() {
        let env = json!([{"name": "A", "$patch": "delete"}, {"name": "C", "value": "3"}]);
        let first = json!({"name": "game", "image": "first", "args": ["b"], "env": env});
        let second =
            json!({"containers": [{"name": "game", "image": "ap/game:1"}], "nodeSelector": null});
        let spec = in_ap(json!([
            {"clusterSelector": {"matchLabels": {"cloud": "x"}}, "fleet": with_pod(json!({"containers": [first]}))},
            {"cluster": "ap", "fleet": with_pod(second)},
            {"cluster": "eu", "fleet": {"maxReplicas": 1}},
        ]));
        let spec = spec.unwrap();
        let env = json!([{"name": "B", "value": "2"}, {"name": "C", "value": "3"}]);
        let game = json!({"name": "game", "image": "ap/game:1", "args": ["b"], "env": env});
        let pod = json!(spec.template.spec.template.unwrap().spec);
        assert_eq!((pod, spec.max_replicas), (json!({"containers": [game]}), 9));
    }

    #[test]
    fn a_bad_override_names_its_field() {
        for (patch, field) in [
            (json!({"buffer": 3}), "buffer: "),
            (
                json!({"maxReplica": 3}),
                "maxReplica: there is no such field",
            ),
            (json!({"maxReplicas": "many"}), "maxReplicas: invalid type"),
            (
                json!({"autoscaling": {"schedule": []}}),
                "autoscaling.schedule: there is no",
            ),
            (
                with_pod(json!({"containers": [{"image": "a"}]})),
                "template.spec.template.spec.containers[0].name: ",
            ),
        ] {
            let error = in_ap(json!([{"cluster": "ap", "fleet": patch}])).unwrap_err();
            let expected = format!("spec.overrides[0].fleet.{field}");
            assert!(error.starts_with(&expected), "{error}");
        }
    }

    #[test]
    fn only_an_override_of_the_template_makes_a_revision() {
        let name = |patch| revision(json!([{"cluster": "ap", "fleet": patch}])).name;
        assert_eq!(name(json!({"maxReplicas": 1})), revision(json!([])).name);
        assert_ne!(name(with_pod(json!({"a": 1}))), revision(json!([])).name);
    }
}
