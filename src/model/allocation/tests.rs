use std::collections::BTreeMap;

use kube::core::SelectorExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use roadstead_proto::v1;
use serde_json::{Value, json};

use super::*;

/// A good request with `changes` laid over it.
fn request(changes: Value) -> Result<Request, Error> {
    let mut fields = json!({"namespace": "games", "requestId": "match-81", "fleet": "arena"});
    fields
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    serde_json::from_value::<v1::AllocateRequest>(fields)
        .unwrap()
        .try_into()
}

fn term(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

fn terms(terms: &[Value]) -> Value {
    json!({"selectors": [{"matchExpressions": terms}]})
}

fn numbered(count: usize) -> BTreeMap<String, String> {
    (0..count)
        .map(|n| (format!("k{n}"), String::new()))
        .collect()
}

#[test]
fn a_bad_request_names_its_field() {
    let first_term = "selectors[0].matchExpressions[0]";
    for (changes, field) in [
        (json!({"namespace": ""}), "namespace".into()),
        (json!({"namespace": "a.b"}), "namespace".into()),
        (json!({"requestId": "a/b"}), "requestId".into()),
        (json!({"requestId": ".."}), "requestId".into()),
        (json!({"requestId": "x".repeat(129)}), "requestId".into()),
        (
            json!({"requestId": "é".repeat(100_000)}),
            "requestId".into(),
        ),
        (json!({"fleet": ""}), "fleet".into()),
        (json!({"fleet": "Arena"}), "fleet".into()),
        (json!({"policy": "a..b"}), "policy".into()),
        (
            json!({"selectors": vec![json!({}); 17]}),
            "selectors".into(),
        ),
        (
            json!({"selectors": [{"matchLabels": numbered(65)}]}),
            "selectors[0]".into(),
        ),
        (
            json!({"selectors": [{}, {"matchLabels": {"a b": ""}}]}),
            "selectors[1].matchLabels".into(),
        ),
        (
            json!({"selectors": [{"matchLabels": {"a": "-"}}]}),
            "selectors[0].matchLabels[a]".into(),
        ),
        (
            terms(&[term("a/b/c", "Exists", &[])]),
            format!("{first_term}.key"),
        ),
        (
            terms(&[term("a", "in", &["b"])]),
            format!("{first_term}.operator"),
        ),
        (
            terms(&[term("a", "In", &[])]),
            format!("{first_term}.values"),
        ),
        (
            terms(&[term("a", "Exists", &["b"])]),
            format!("{first_term}.values"),
        ),
        (
            terms(&[term("a", "NotIn", &["b c"])]),
            format!("{first_term}.values"),
        ),
        (
            json!({"metadata": {"labels": numbered(65)}}),
            "metadata.labels".into(),
        ),
        (
            json!({"metadata": {"labels": {"a": "x".repeat(64)}}}),
            "metadata.labels[a]".into(),
        ),
        (
            json!({"metadata": {"labels": {"roadstead.dev/fleet": "b"}}}),
            "metadata.labels".into(),
        ),
        (
            json!({"metadata": {"labels": {"agones.dev/fleet": "b"}}}),
            "metadata.labels".into(),
        ),
        (
            json!({"metadata": {"annotations": {"roadstead.dev/a": ""}}}),
            "metadata.annotations".into(),
        ),
        (
            json!({"metadata": {"annotations": {"a": "x".repeat(128 << 10)}}}),
            "metadata.annotations".into(),
        ),
    ] {
        let error = request(changes).unwrap_err();
        assert_eq!(
            (error.reason, error.field),
            (Reason::InvalidRequest, Some(field))
        );
        assert!(error.message.len() < 400, "{}", error.message);
    }
}

#[test]
fn bad_seats_holds_and_players_name_their_field() {
    let counter = |action| json!({"counters": {"c": action}});
    let list = |action| json!({"lists": {"l": action}});
    let selector = |selector| json!({"selectors": [selector]});
    for (changes, field) in [
        (json!({"holdFor": "0s"}), "holdFor"),
        (json!({"holdFor": "-1s"}), "holdFor"),
        (json!({"holdFor": "3601s"}), "holdFor"),
        (json!({"scheduling": "Random"}), "scheduling"),
        (json!({"priorities": [{}]}), "priorities[0].key"),
        (
            json!({"priorities": [{"key": "a", "type": "Set"}]}),
            "priorities[0].type",
        ),
        (
            json!({"priorities": [{"key": "a", "order": "Up"}]}),
            "priorities[0].order",
        ),
        (json!({"players": vec![json!({}); 1025]}), "players"),
        (
            json!({"players": [{"latencyMs": {"": 1}}]}),
            "players[0].latencyMs",
        ),
        (json!({"preferredRegions": [""]}), "preferredRegions"),
        (
            json!({"session": {"cookie": "x".repeat(8193)}}),
            "session.cookie",
        ),
        (
            json!({"session": {"initialPlayers": ["x".repeat(40_000)]}}),
            "session.initialPlayers",
        ),
        (counter(json!({"amount": 1})), "counters[c].action"),
        (
            counter(json!({"action": "Add", "amount": 1})),
            "counters[c].action",
        ),
        (
            counter(json!({"action": "Increment"})),
            "counters[c].amount",
        ),
        (
            counter(json!({"action": "Decrement", "amount": -1})),
            "counters[c].amount",
        ),
        (counter(json!({"capacity": -1})), "counters[c].capacity"),
        (json!({"counters": {"x".repeat(100_000): {}}}), "counters"),
        (list(json!({"capacity": 1001})), "lists[l].capacity"),
        (list(json!({"addValues": [""]})), "lists[l].addValues"),
        (list(json!({"deleteValues": ["x".repeat(70_000)]})), "lists"),
        (
            selector(json!({"gameServerState": "Held"})),
            "selectors[0].gameServerState",
        ),
        (
            selector(json!({"counters": {"c": {"minCount": 2, "maxCount": 1}}})),
            "selectors[0].counters[c].maxCount",
        ),
        (
            selector(json!({"lists": {"l": {"minAvailable": -1}}})),
            "selectors[0].lists[l].minAvailable",
        ),
    ] {
        let error = request(changes).unwrap_err();
        assert_eq!(error.field.as_deref(), Some(field));
        assert!(error.message.len() < 400, "{}", error.message);
    }
}

#[test]
fn every_field_reaches_a_member_as_it_came() {
    let request = request(json!({
        "selectors": [{
            "gameServerState": "ALLOCATED",
            "counters": {"c": {"minCount": 1, "maxCount": 2, "minAvailable": 3, "maxAvailable": 4}},
            "lists": {"l": {"containsValue": "v", "minAvailable": 5, "maxAvailable": 6}},
        }],
        "players": [{"id": "a", "latencyMs": {"eu-west": 20}}],
        "preferredRegions": ["eu-west"],
        "waitForCapacity": true,
        "holdFor": "1.5s",
        "session": {"cookie": "c", "initialPlayers": ["a"]},
        "scheduling": "NewestNode",
        "priorities": [{"type": "List", "key": "l", "order": "Descending"}],
        "counters": {"c": {"action": "Decrement", "amount": 2, "capacity": 0}, "d": {}},
        "lists": {"l": {"addValues": ["a"], "deleteValues": ["b"], "capacity": 7}},
    }))
    .unwrap();
    assert!(request.may_share());
    assert_eq!(
        (
            request.counters["c"].change,
            request.hold_for.unwrap().as_millis()
        ),
        (-2, 1500)
    );
    assert_eq!(
        v1::AllocateRequest::from(request.clone()).try_into(),
        Ok(request)
    );
}

#[test]
fn selectors_bound_counters_and_lists_inclusively() {
    let counters = [(
        "c".into(),
        Counter {
            count: 2,
            capacity: 5,
        },
    )]
    .into();
    let lists = [(
        "l".into(),
        List {
            capacity: 4,
            values: vec!["a".into()],
        },
    )]
    .into();
    for (selector, expected) in [
        (
            json!({"counters": {"c": {"minCount": 2, "maxCount": 2, "maxAvailable": 3}}}),
            true,
        ),
        (json!({"counters": {"c": {"minAvailable": 3}}}), true),
        (json!({"counters": {"c": {"minAvailable": 4}}}), false),
        (json!({"counters": {"c": {"maxCount": 1}}}), false),
        (json!({"counters": {"l": {}}}), false),
        (
            json!({"lists": {"l": {"containsValue": "a", "minAvailable": 3}}}),
            true,
        ),
        (json!({"lists": {"l": {"containsValue": "b"}}}), false),
        (json!({"lists": {"l": {"maxAvailable": 2}}}), false),
    ] {
        let request = request(json!({"selectors": [selector]})).unwrap();
        assert_eq!(
            request.selectors[0].matches_seats(&counters, &lists),
            expected,
            "{selector}"
        );
    }
}

#[test]
fn a_request_may_reach_every_limit() {
    let request = request(json!({
        "requestId": "A_.-".repeat(32),
        "fleet": "",
        "selectors": vec![json!({"matchLabels": numbered(64)}); 16],
        "metadata": {"labels": numbered(64), "annotations": {"a": "x".repeat((128 << 10) - 1)}},
    }))
    .unwrap();
    assert_eq!((&request.fleet, &*request.policy), (&None, "default"));
    assert_eq!(
        v1::AllocateRequest::from(request.clone()).try_into(),
        Ok(request)
    );
}

#[test]
fn a_fingerprint_ignores_what_a_retry_may_change() {
    let fingerprint = |changes| request(changes).unwrap().fingerprint();
    let retry = json!({
        "namespace": "b", "policy": "c", "timeout": "1s",
        "selectors": [{"gameServerState": "Ready"}], "holdFor": "5s", "waitForCapacity": true,
        "players": [{"id": "a"}], "preferredRegions": ["a"], "session": {},
        "scheduling": "Distributed", "priorities": [{"key": "a"}],
    });
    assert_eq!(fingerprint(json!({})), fingerprint(retry));
    assert_eq!(
        fingerprint(terms(&[
            term("a", "In", &["x", "y"]),
            term("b", "Exists", &[])
        ])),
        fingerprint(terms(&[
            term("b", "Exists", &[]),
            term("a", "In", &["y", "x"])
        ])),
    );
}

#[test]
fn a_fingerprint_tells_requests_apart() {
    let (a, b) = (
        json!({"matchLabels": {"a": ""}}),
        json!({"matchLabels": {"b": ""}}),
    );
    let mut seen = BTreeMap::new();
    for changes in [
        json!({}),
        json!({"fleet": "other"}),
        json!({"fleet": "", "selectors": [{}]}),
        json!({"selectors": [a, b]}),
        json!({"selectors": [b, a]}),
        json!({"selectors": [{"matchLabels": {"a": "", "b": ""}}]}),
        terms(&[term("a", "In", &["b"])]),
        terms(&[term("a", "NotIn", &["b"])]),
        json!({"metadata": {"labels": {"a": "bc"}}}),
        json!({"metadata": {"labels": {"ab": "c"}}}),
        json!({"metadata": {"annotations": {"ab": "c"}}}),
        json!({"selectors": [{"gameServerState": "Allocated"}]}),
        json!({"selectors": [{"counters": {"a": {"minCount": 1}}}]}),
        json!({"selectors": [{"counters": {"a": {"minAvailable": 1}}}]}),
        json!({"selectors": [{"lists": {"a": {"minAvailable": 1}}}]}),
        json!({"counters": {"a": {"action": "Increment", "amount": 1}}}),
        json!({"counters": {"a": {"action": "Decrement", "amount": 1}}}),
        json!({"counters": {"a": {"capacity": 1}}}),
        json!({"lists": {"a": {"addValues": ["b"]}}}),
        json!({"lists": {"a": {"deleteValues": ["b"]}}}),
        json!({"session": {"cookie": "a"}}),
        json!({"session": {"initialPlayers": ["a"]}}),
    ] {
        let fingerprint = request(changes.clone()).unwrap().fingerprint();
        assert_eq!(seen.insert(fingerprint, changes.clone()), None, "{changes}");
    }
}

/// Servers that were allocated before an upgrade hold this value.
#[test]
fn a_fingerprint_never_changes() {
    let request = request(json!({
        "selectors": [{"matchLabels": {"a": "b"}, "matchExpressions": [term("c", "In", &["d"])]}],
        "metadata": {"labels": {"e": "f"}, "annotations": {"g": "h"}},
    }));
    assert_eq!(request.unwrap().fingerprint(), "xIbewaJaEBv_nuKNEoX9");
}

fn any_expression() -> impl Strategy<Value = Expression> {
    use Operator::*;
    let operator = prop::sample::select(vec![In, NotIn, Exists, DoesNotExist]);
    (
        "[abc]",
        operator,
        prop::collection::btree_set("[xy]?", 1..3),
    )
        .prop_map(|(key, operator, mut values)| {
            values.retain(|_| matches!(operator, In | NotIn));
            Expression {
                key,
                operator,
                values,
            }
        })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn selectors_agree_with_kubernetes(
        match_labels in prop::collection::btree_map("[abc]", "[xy]?", 0..2),
        match_expressions in prop::collection::vec(any_expression(), 0..3),
        labels in prop::collection::btree_map("[abc]", "[xy]?", 0..4),
    ) {
        use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
        let ours = Selector { match_labels, match_expressions, ..Selector::default() };
        let json = serde_json::to_value(v1::Selector::from(ours.clone())).unwrap();
        let theirs: LabelSelector = serde_json::from_value(json).unwrap();
        let theirs = kube::core::Selector::try_from(theirs).unwrap();
        prop_assert_eq!(ours.matches_labels(&labels), theirs.matches(&labels));
    }
}
