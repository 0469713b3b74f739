use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use roadstead_proto::v1;
use serde_json::{Value, json};

use super::*;
use crate::allocation::{Counter, CounterAction, CounterSelector, List, ListSelector};
use crate::claims::seats;
use crate::routing::Attribute;

fn fleet(name: &str, mode: &str, seats: Vec<Attribute>) -> FleetAttributes {
    let labels = [(AGONES_FLEET_LABEL, name), ("mode", mode)];
    let labels = BTreeMap::from(labels.map(|(key, value)| (key.into(), value.into())));
    Attribute::of_labels(&labels).chain(seats).collect()
}

/// Only `arena` has seats, and a match to join.
fn diagnose(mut request: Value) -> String {
    (request["namespace"], request["requestId"]) = (json!("games"), json!("m"));
    let request: v1::AllocateRequest = serde_json::from_str(&request.to_string()).unwrap();
    let request = Request::try_from(request).unwrap();
    let seats = vec![
        Attribute::Counter("seats".into(), 4),
        Attribute::Counter("seats".into(), 8),
        Attribute::List("players".into(), 2),
    ];
    let all = [
        ("arena", fleet("arena", "duel", seats)),
        ("lobby", fleet("lobby", "chat", Vec::new())),
    ];
    let fleets = (all.iter())
        .filter(|(name, _)| request.fleet.as_deref().is_none_or(|it| it == *name))
        .map(|(name, attributes)| ObservedFleet {
            name,
            attributes,
            has_match_to_join: *name == "arena",
        });
    find_mismatch(&request, fleets).map_or_else(String::new, |it| it.describe("server"))
}

#[test]
fn names_the_condition_of_a_selector_that_nothing_meets() {
    let term = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "mode", "operator": operator, "values": values}]});
    let seats = |bounds| json!({"counters": {"seats": bounds}});
    for (selector, field, lack) in [
        (json!({"matchLabels": {"mode": "duel"}}), "", ""),
        (
            json!({"matchLabels": {"mode": "dual"}}),
            "matchLabels[mode]",
            "has the label mode=dual",
        ),
        (
            json!({"matchLabels": {"mood": "duel"}}),
            "matchLabels[mood]",
            "has the label mood",
        ),
        (term("In", &["duel", "x"]), "", ""),
        (term("NotIn", &["x"]), "", ""),
        (term("Exists", &[]), "", ""),
        (
            term("In", &["x"]),
            "matchExpressions[0]",
            "has the label mode with one of these values",
        ),
        (
            term("NotIn", &["duel"]),
            "matchExpressions[0]",
            "is without these values of the label mode",
        ),
        (
            term("DoesNotExist", &[]),
            "matchExpressions[0]",
            "is without the label mode",
        ),
        (seats(json!({"minAvailable": 8})), "", ""),
        (
            seats(json!({"minAvailable": 8, "minCount": 1})),
            "counters[seats]",
            r#"has room for 9 in the counter "seats", whose capacity is 8"#,
        ),
        (
            json!({"counters": {"seets": {}}}),
            "counters[seets]",
            r#"has the counter "seets" (only "seats")"#,
        ),
        (
            json!({"lists": {"seats": {}}}),
            "lists[seats]",
            r#"has the list "seats" (that is a counter)"#,
        ),
    ] {
        let said = diagnose(json!({"fleet": "arena", "selectors": [selector]}));
        let expected = match field {
            "" => String::new(),
            _ => format!("selectors[0].{field}: no server of the fleet arena {lack}"),
        };
        assert_eq!(said, expected);
    }
}

#[test]
fn blames_the_last_selector_and_the_closest_fleet() {
    let labels = |fleet, mode| json!({"matchLabels": {AGONES_FLEET_LABEL: fleet, "mode": mode}});
    for (selectors, expected) in [
        (json!([labels("lobby", "x"), labels("lobby", "chat")]), ""),
        (
            json!([labels("arena", "x"), labels("lobby", "duel")]),
            "selectors[1].matchLabels[mode]: no server of the fleet lobby has the label mode=duel",
        ),
        (
            json!([labels("areena", "duel")]),
            "selectors[0].matchLabels[agones.dev/fleet]: no server in the namespace has the label \
             agones.dev/fleet=areena",
        ),
        (
            json!([{"matchLabels": {"mode": "chat"}, "gameServerState": "Allocated"}]),
            "selectors[0].gameServerState: no server of the fleet lobby has a match that can be joined",
        ),
    ] {
        assert_eq!(diagnose(json!({"selectors": selectors})), expected);
    }
}

#[test]
fn an_action_needs_its_counter_or_list_and_a_capacity_that_it_fits() {
    let increment = |amount: i64| json!({"action": "Increment", "amount": amount});
    let resize = json!({"action": "Increment", "amount": 9, "capacity": 9});
    for (kind, name, action, is_possible) in [
        ("counters", "seats", increment(8), true),
        ("counters", "seats", increment(9), false),
        ("counters", "seats", resize.clone(), true),
        ("counters", "seets", resize, false),
        (
            "lists",
            "players",
            json!({"addValues": ["a", "b", "a"]}),
            true,
        ),
        (
            "lists",
            "players",
            json!({"addValues": ["a", "b", "c"]}),
            false,
        ),
    ] {
        let said = diagnose(json!({"fleet": "arena", kind: {name: action}}));
        assert_eq!(said.is_empty(), is_possible, "{said}");
        assert!(is_possible || said.starts_with(&format!("{kind}[{name}]: ")));
    }
}

fn any_request() -> impl Strategy<Value = Request> {
    use prop::collection::{btree_map, btree_set, vec};
    let operators = vec![
        Operator::In,
        Operator::NotIn,
        Operator::Exists,
        Operator::DoesNotExist,
    ];
    let term = (
        "[ab]",
        prop::sample::select(operators),
        btree_set("[xy]", 1..3),
    );
    let term = term.prop_map(|(key, operator, values)| Expression {
        key,
        operator,
        values,
    });
    let counter = (0..3_i64, 0..3_i64).prop_map(|(min_count, min_available)| CounterSelector {
        min_count,
        min_available,
        ..Default::default()
    });
    let list = (prop::option::of("[pq]"), 0..3_i64);
    let list = list.prop_map(|(contains_value, min_available)| ListSelector {
        contains_value,
        min_available,
        max_available: 0,
    });
    let selector = (
        btree_map("[ab]", "[xy]", 0..2),
        vec(term, 0..2),
        btree_map("c", counter, 0..2),
        btree_map("l", list, 0..2),
    );
    let selector =
        selector.prop_map(
            |(match_labels, match_expressions, counters, lists)| Selector {
                match_labels,
                match_expressions,
                counters,
                lists,
                state: ServerState::Ready,
            },
        );
    let capacity = || prop::option::of(0..5_i64);
    let counter =
        (-3..5_i64, capacity()).prop_map(|(change, capacity)| CounterAction { change, capacity });
    let list = (vec("[pqrs]", 0..4), vec("[pq]", 0..2), capacity());
    let list = list.prop_map(|(add_values, delete_values, capacity)| ListAction {
        add_values,
        delete_values,
        capacity,
    });
    let request = (
        vec(selector, 0..3),
        btree_map("c", counter, 0..2),
        btree_map("l", list, 0..2),
    );
    request.prop_map(|(selectors, counters, lists)| Request {
        selectors,
        counters,
        lists,
        ..Request::default()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2048,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_request_that_a_server_would_take_is_never_a_mismatch(
        request in any_request(),
        labels in prop::collection::btree_map("[ab]", "[xy]", 0..3),
        (count, free) in (0..3_i64, 0..3_i64),
    ) {
        let capacity = count + free;
        let values = ["p", "q"].map(String::from)[..count as usize].to_vec();
        let counters = [("c".into(), Counter { count, capacity })].into();
        let lists = [("l".into(), List { capacity, values })].into();
        let matches = |it: &Selector| it.matches_labels(&labels) && it.matches_seats(&counters, &lists);
        let is_taken = request.selectors_or_any().iter().any(matches)
            && seats::take(&request, &counters, &lists).is_some();
        let seats = Attribute::of_seats(&counters, &lists);
        let attributes = &Attribute::of_labels(&labels).chain(seats).collect();
        let fleet = ObservedFleet { name: "arena", attributes, has_match_to_join: false };
        prop_assert!(!is_taken || find_mismatch(&request, [fleet].into_iter()).is_none());
    }
}
