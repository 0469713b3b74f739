//! The shapes here are those of Agones's Go types, which `tests/sandbox/aggregated.rs` sends
//! through a real API server.

use roadstead_model::allocation::{Request, ServerState};

use super::*;

fn request(spec: Value) -> Result<Request, Error> {
    let mut object = json!({"spec": spec});
    assert_eq!(schema::prune(&mut object)?, [] as [String; 0]);
    let asked =
        object::read(&object["spec"], "games").and_then(|it| agones::read(it, Some("id".into())));
    Ok(asked.map_err(object::rename_field)?.0)
}

#[test]
fn every_field_means_what_it_does_in_the_allocation_service() {
    let mut selector = json!({
        "matchLabels": {"agones.dev/fleet": "arena"},
        "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["a"]}],
        "gameServerState": "Allocated",
        "counters": {"rooms": {"minCount": 1, "maxCount": 5, "minAvailable": 2, "maxAvailable": 9}},
        "lists": {"players": {"containsValue": "x", "minAvailable": 1, "maxAvailable": 0}},
    });
    let common = json!({
        "scheduling": "Distributed",
        "metadata": {"labels": {"mode": "duel"}, "annotations": {"map": "dust"}},
        "priorities": [{"type": "List", "key": "players", "order": "Descending"}],
        "counters": {"rooms": {"action": "Decrement", "amount": 1, "capacity": 7}},
        "lists": {"players": {"addValues": ["y"], "deleteValues": ["x"], "capacity": 40}},
    });
    let (mut spec, mut message) = (common.clone(), common);
    spec["selectors"] = json!([selector]);
    selector["gameServerState"] = "ALLOCATED".into();
    message["gameServerSelectors"] = json!([selector]);
    message["namespace"] = "games".into();
    let message = crate::encoding::json::decode(message.to_string().as_bytes()).unwrap();
    let ours = request(spec).unwrap();
    assert_eq!(ours, agones::read(message, Some("id".into())).unwrap().0);
    assert_eq!(ours.fleet.as_deref(), Some("arena"));
}

#[test]
fn the_deprecated_selectors_and_gos_zero_values_are_understood() {
    let spec = json!({
        "multiClusterSetting": {"policySelector": {}},
        "preferred": [{"gameServerState": "Allocated"}],
        "required": {"matchLabels": {"a": "b"}, "counters": null},
        "scheduling": "",
        "metadata": {},
        "priorities": [{"type": "Counter", "key": "rooms", "order": ""}],
    });
    let selectors = request(spec).unwrap().selectors;
    assert_eq!(selectors[0].state, ServerState::Allocated);
    assert_eq!(selectors[1].match_labels["a"], "b");
    assert_eq!(request(Value::Null).unwrap().selectors.len(), 1);
}

#[test]
fn a_mistake_is_named_as_the_object_spells_it() {
    let bad_label = json!({"matchLabels": {"a b": "c"}});
    let expression = json!([{"key": "a", "operator": "Exists"}]);
    for (spec, field) in [
        (json!([]), "spec"),
        (json!({"scheduling": "packed"}), "spec.scheduling"),
        (json!({"selectors": [null]}), "spec.selectors[0]"),
        (json!({"selectors": [{}, bad_label]}), "spec.selectors[1]."),
        (json!({"preferred": [bad_label]}), "spec.preferred[0]."),
        (json!({"required": bad_label}), "spec.required.matchLabels"),
        (
            json!({"required": {"gameServerState": "ALLOCATED"}}),
            "spec.required.gameServerState",
        ),
        (
            json!({"priorities": [{"key": "a"}]}),
            "spec.priorities[0].type",
        ),
        (
            json!({"metadata": {"labels": {"a": 1}}}),
            "spec.metadata.labels[a]",
        ),
        (
            json!({"metadata": {"labels": {"a": "b c"}}}),
            "spec.metadata.labels",
        ),
        (
            json!({"counters": {"a": {"amount": 1.5}}}),
            "spec.counters[a].amount",
        ),
        (json!({"counters": {"a": {"amount": 1}}}), "spec.counters"),
        (
            json!({"multiClusterSetting": {"policySelector": {"matchExpressions": expression}}}),
            "spec.multiClusterSetting.policySelector.matchExpressions",
        ),
    ] {
        let error = request(spec).unwrap_err();
        assert!(error.message.starts_with(field), "{field}: {error}");
        assert!(error.field.unwrap().starts_with(field), "{field}");
    }
}

#[test]
fn unknown_fields_are_dropped_and_judged_as_the_caller_asks() {
    let mut object = json!({"metadata": {"uid": "1"}, "spec": {"selector": 1, "a\"\n": 2}});
    let unknown = schema::prune(&mut object).unwrap();
    assert_eq!(object, json!({"metadata": {"uid": "1"}, "spec": {}}));
    let judged = |choice: Option<&str>| {
        let options = Options {
            dry_run: None,
            field_validation: choice.map(str::to_owned),
        };
        validate_fields(unknown.clone(), &options)
    };
    let warnings = judged(None).unwrap();
    assert_eq!(
        warnings[WARNING],
        r#"299 - "unknown field \"spec.selector\"""#
    );
    assert!(judged(Some("Ignore")).unwrap().is_empty());
    assert!(judged(Some("Strict")).is_err() && judged(Some("strict")).is_err());
}

#[test]
fn a_dry_run_is_asked_for_in_one_way() {
    let read = |value: Option<&str>| {
        let options = Options {
            dry_run: value.map(str::to_owned),
            field_validation: None,
        };
        options.is_dry_run().ok()
    };
    let values = [None, Some("All"), Some("false"), Some("")];
    assert_eq!(values.map(read), [Some(false), Some(true), None, None]);
}

#[test]
fn only_our_own_api_service_gets_our_bundle() {
    let needs = |name: &str, stored: Option<&str>| {
        let service = json!({"name": name, "namespace": "roadstead-system"});
        let object = json!({"metadata": {}, "spec": {"service": service, "caBundle": stored}});
        registration::bundle_patch(&serde_json::from_value(object).unwrap(), "ca").is_some()
    };
    assert!(needs("roadstead-kubernetes-api", None));
    assert!(needs("roadstead-kubernetes-api", Some("b2xk")));
    assert!(!needs("roadstead-kubernetes-api", Some("Y2E=")));
    assert!(!needs("agones-controller-service", None));
}
