use roadstead_model::allocation::{
    Attempt, CounterAction, CounterSelector, Expression, ListAction, Operator, Order, Priority,
    PriorityKind, Request, Scheduling, Selector, ServerState, Session,
};
use roadstead_model::resources::agones::{Claim, Deletion, Server};
use roadstead_model::resources::member_cluster::MemberClusterSpec;
use serde_json::{Value, json};

use super::claims;
use super::claims::Edit;
use super::wire;

pub fn attempt(id: &str) -> Attempt {
    Attempt {
        deadline: None,
        id: id.into(),
        expires: "2030-01-01T00:00:10Z".parse().unwrap(),
        repeats: None,
        prefers: None,
        lapses: false,
    }
}

pub fn request() -> Request {
    Request {
        namespace: "games".into(),
        request_id: "abc".into(),
        fleet: Some("arena".into()),
        ..Request::default()
    }
}

fn server(name: &str, state: &str, allocated_at: &str, claim: &Claim) -> Server {
    let annotations = json!({
        "agones.dev/last-allocated": format!("2030-01-01T00:00:{allocated_at}Z"),
        "roadstead.dev/claim": claim.to_annotation(),
    });
    let metadata = json!({"name": name, "annotations": annotations});
    serde_json::from_value(json!({"metadata": metadata, "status": {"state": state}})).unwrap()
}

fn sent(request: &Request) -> Option<Value> {
    let claim = claims::new(request, &attempt("a"));
    wire::request(request, &claim).map(|message| json!(message))
}

fn not_in(key: &str, value: &str) -> Selector {
    let term = Expression {
        key: key.into(),
        operator: Operator::NotIn,
        values: [value.to_owned()].into(),
    };
    Selector {
        match_expressions: vec![term],
        ..Selector::default()
    }
}

#[test]
fn only_a_server_that_nobody_else_can_know_of_is_reclaimed() {
    let sole = claims::new(&request(), &attempt("a"));
    let edited = |edit: fn(&mut Claim)| {
        let mut claim = sole.clone();
        edit(&mut claim);
        claim
    };
    let retried = claims::with_attempt(sole.clone(), &attempt("b"));
    let (kept, shared) = (edited(|it| it.kept = true), edited(|it| it.shared = true));
    for (state, allocated_at, claim, revoked, expected) in [
        ("Allocated", "01", &sole, "a", ["abandon", "delete"]),
        ("Allocated", "01", &sole, "b", ["nothing"; 2]),
        ("Allocated", "01", &retried, "a", ["store"; 2]),
        ("Allocated", "01", &kept, "a", ["store"; 2]),
        ("Allocated", "01", &shared, "a", ["disown"; 2]),
        ("Allocated", "16", &sole, "a", ["disown"; 2]),
        ("Ready", "01", &sole, "a", ["nothing"; 2]),
        ("Reserved", "01", &sole, "a", ["nothing"; 2]),
    ] {
        let server = server("s", state, allocated_at, claim);
        let said = [false, true].map(|reclaim| match claims::revoke(&server, revoked, reclaim) {
            None => "nothing",
            Some(Edit::Store(left)) if !left.attempts.contains(&revoked.into()) => "store",
            Some(Edit::Store(_)) => "store without revoking",
            Some(Edit::Disown(_)) => "disown",
            Some(Edit::Abandon(_)) => "abandon",
            Some(Edit::Delete(it)) if it.deletion == Some(Deletion::Reclaimed) => "delete",
            Some(Edit::Delete(_)) => "delete without saying why",
        });
        assert_eq!(said, expected, "{state} {allocated_at} {claim:?}");
    }
    let released = edited(|it| it.deletion = Some(Deletion::Released));
    assert_eq!(claims::release(&sole), Ok(Edit::Delete(released)));
    assert!(claims::release(&shared).is_err());
}

#[test]
fn a_claim_is_bounded_and_its_label_is_stable() {
    let first = claims::new(&request(), &attempt("a"));
    let worn = (0..20).fold(first.clone(), |claim, n| {
        claims::with_attempt(claim, &attempt(&n.to_string()))
    });
    assert_eq!((worn.attempts.len(), worn.kept), (8, true));

    // Live servers carry it, so it must not change. It is the start of SHA-256's test vector.
    assert_eq!(claims::label("abc"), "ba7816bf8f01cfea414140de5dae2223");
}

#[test]
fn abandoned_servers_are_reclaimed_unless_that_is_turned_off() {
    for (agones, expected) in [
        (Value::Null, true),
        (json!({}), true),
        (json!({"reclaim": false}), false),
    ] {
        let spec = MemberClusterSpec {
            agones: serde_json::from_value(agones).unwrap(),
            ..MemberClusterSpec::default()
        };
        assert_eq!(spec.reclaims(), expected);
    }
}

#[test]
fn seats_are_asked_for_so_that_agones_cannot_oversell_them() {
    let change = |change| CounterAction {
        change,
        capacity: None,
    };
    let players = ListAction {
        add_values: ["a", "b", "a"].map(String::from).into(),
        ..ListAction::default()
    };
    let mut request = Request {
        selectors: vec![Selector {
            state: ServerState::Allocated,
            ..not_in("mode", "duel")
        }],
        counters: [("seats".into(), change(3)), ("bots".into(), change(-2))].into(),
        lists: [("players".into(), players)].into(),
        scheduling: Some(Scheduling::Distributed),
        priorities: vec![Priority {
            kind: PriorityKind::List,
            key: "players".into(),
            order: Order::Descending,
        }],
        ..request()
    };
    let message = sent(&request).unwrap();
    let selector = &message["gameServerSelectors"][0];
    assert_eq!(
        selector["matchLabels"],
        json!({"agones.dev/fleet": "arena"})
    );
    assert_eq!(selector["matchExpressions"][0]["operator"], "NotIn");
    assert_eq!(selector["gameServerState"], "ALLOCATED");
    assert_eq!(selector["counters"]["seats"]["minAvailable"], "3");
    assert_eq!(selector["counters"]["bots"]["minCount"], "2");
    assert_eq!(selector["lists"]["players"]["minAvailable"], "2");
    assert_eq!(message["counters"]["bots"]["action"], "Decrement");
    assert_eq!(message["counters"]["bots"]["amount"], "2");
    assert_eq!(message["scheduling"], "Distributed");
    let priority = json!({"type": "List", "key": "players", "order": "Descending"});
    assert_eq!(message["priorities"], json!([priority]));

    let too_full = CounterSelector {
        max_available: 2,
        ..CounterSelector::default()
    };
    request.selectors[0].counters = [("seats".into(), too_full)].into();
    assert_eq!(sent(&request), None);
}

#[test]
fn a_selector_of_another_fleet_does_not_become_any_server() {
    let mut request = request();
    request.selectors = vec![Selector {
        match_labels: [("agones.dev/fleet".into(), "lobby".into())].into(),
        ..Selector::default()
    }];
    assert_eq!(sent(&request), None);
}

#[test]
fn an_allocator_that_drops_expressions_is_found_out() {
    let mut request = request();
    request.selectors = vec![not_in("mode", "duel")];
    let labels = |mode: &str| [("mode".to_owned(), mode.to_owned())].into();
    assert!(wire::ignores_expressions(&request, &labels("duel")));
    assert!(!wire::ignores_expressions(&request, &labels("race")));
    request.metadata.labels = labels("duel");
    assert!(!wire::ignores_expressions(&request, &labels("duel")));
}

#[test]
fn what_agones_lacks_is_named() {
    let edits: [(fn(&mut Request), _); 4] = [
        (|it| it.wait_for_capacity = true, None),
        (
            |it| it.hold_for = Some(std::time::Duration::from_secs(1)),
            Some("AGONES_LACKS_HOLDS"),
        ),
        (
            |it| it.session = Some(Session::default()),
            Some("AGONES_LACKS_SESSIONS"),
        ),
        (
            |it| it.scheduling = Some(Scheduling::NewestNode),
            Some("AGONES_LACKS_NEWEST_NODE"),
        ),
    ];
    for (edit, expected) in edits {
        let mut request = request();
        edit(&mut request);
        assert_eq!(
            super::agones_lacks(&request).map(|it| it.as_str()),
            expected
        );
    }
}

#[test]
fn a_server_is_read_without_its_managed_fields() {
    let managed = json!([{"manager": "allocator", "fieldsV1": {"f:status": {}}}]);
    let object = json!({"metadata": {"name": "a", "managedFields": managed}});
    let metadata = serde_json::from_value::<Server>(object).unwrap().metadata;
    assert_eq!(metadata.name.as_deref(), Some("a"));
    assert_eq!(metadata.managed_fields, None);
}
