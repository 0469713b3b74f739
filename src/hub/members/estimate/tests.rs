use roadstead_model::allocation::CounterSelector;

use super::*;

fn mode(value: &str) -> Labels {
    [("mode".into(), value.into())].into()
}

fn duel_pool(ready: u32) -> wire::Update {
    wire::Update {
        fresh: true,
        pools: vec![wire::Pool {
            namespace: "games".into(),
            fleet: "arena".into(),
            labels: mode("duel"),
            ready,
        }],
        fleets: vec![wire::Fleet {
            unhealthy: None,
            namespace: "games".into(),
            name: "arena".into(),
            labels: mode("duel"),
            room: 7,
            removed: false,
        }],
        ..Default::default()
    }
}

fn request(fleet: Option<&str>, modes: &[&str]) -> Request {
    let selector = |value: &&str| Selector {
        match_labels: mode(value),
        ..Default::default()
    };
    Request {
        fleet: fleet.map(Into::into),
        selectors: modes.iter().map(selector).collect(),
        ..Default::default()
    }
}

#[test]
fn availability_heeds_namespace_fleet_and_selectors() {
    let mut estimate = Estimate::default();
    estimate.apply(duel_pool(2));
    for (namespace, fleet, modes, expected) in [
        ("games", Some("arena"), &[][..], Availability::Ready),
        ("games", None, &["squad", "duel"], Availability::Ready),
        ("games", Some("arena"), &["squad"], Availability::Empty),
        ("games", Some("lobby"), &["duel"], Availability::NoSuchFleet),
        ("other", Some("arena"), &[], Availability::NoSuchFleet),
        ("other", None, &["duel"], Availability::Empty),
    ] {
        let availability = estimate.availability(namespace, &request(fleet, modes));
        assert_eq!(availability, expected, "{namespace} {fleet:?} {modes:?}");
    }
}

#[test]
fn unknown_is_not_zero() {
    let arena = request(Some("arena"), &[]);
    let mut estimate = Estimate::default();
    assert_eq!(
        estimate.availability("games", &arena),
        Availability::Unknown
    );
    estimate.apply(duel_pool(2));
    estimate.apply(duel_pool(0));
    assert_eq!(estimate.availability("games", &arena), Availability::Empty);
    estimate.apply(wire::Update::default());
    assert_eq!(
        estimate.availability("games", &arena),
        Availability::Unknown
    );
    assert!(estimate.has_fleet("games", "arena"));
}

#[test]
fn a_request_that_may_share_is_not_judged_by_ready_servers() {
    use Availability::{Empty, Unknown};
    for (fleet, servers, with_seats, min_available, expected) in [
        ("arena", 0, 0, 0, Empty),
        ("lobby", 3, 3, 1, Empty),
        ("arena", 3, 1, 1, Unknown),
        ("arena", 3, 0, 1, Empty),
        ("arena", 3, 0, 0, Unknown),
    ] {
        let mut estimate = Estimate::default();
        let occupancy = wire::Occupancy {
            namespace: "games".into(),
            fleet: fleet.into(),
            servers,
            with_seats,
        };
        // Its Ready servers are of no use to a request that only joins.
        estimate.apply(wire::Update {
            occupancies: vec![occupancy],
            ..duel_pool(2)
        });
        let mut joining = request(Some("arena"), &["duel"]);
        let seats = CounterSelector {
            min_available,
            ..Default::default()
        };
        joining.selectors[0].state = ServerState::Allocated;
        joining.selectors[0].counters.insert("seats".into(), seats);
        let availability = estimate.availability("games", &joining);
        assert_eq!(
            availability, expected,
            "{fleet} {servers} {with_seats} {min_available}"
        );
    }
}

#[test]
fn only_more_servers_are_a_gain() {
    let mut estimate = Estimate::default();
    let gains = [2, 2, 1, 3, 0].map(|ready| estimate.apply(duel_pool(ready)));
    assert_eq!(gains, [true, false, false, true, false]);
}

#[test]
fn room_is_that_of_the_fleets_whose_servers_would_match() {
    let mut estimate = Estimate::default();
    assert_eq!(estimate.room("games", &request(Some("arena"), &[])), None);
    estimate.apply(duel_pool(0));
    for (fleet, modes, expected) in [
        (Some("arena"), &[][..], 7),
        (None, &["duel"], 7),
        (None, &["squad"], 0),
        (Some("lobby"), &[], 0),
    ] {
        assert_eq!(
            estimate.room("games", &request(fleet, modes)),
            Some(expected)
        );
    }
}

#[test]
fn the_size_follows_what_is_kept_and_not_what_has_passed() {
    let mut estimate = Estimate::default();
    let mut update = duel_pool(1);
    update.pools[0].labels = mode(&"x".repeat(MAX_BYTES / 8));
    for ready in [1, 2, 0].repeat(10) {
        update.pools[0].ready = ready;
        estimate.apply(update.clone());
        assert!(!estimate.is_too_large());
    }
    update.pools[0].ready = 1;
    for fleet in 0..8 {
        update.pools[0].fleet = fleet.to_string();
        estimate.apply(update.clone());
    }
    assert!(estimate.is_too_large());
}

fn with_label(value: &str, removed: bool) -> wire::Update {
    let label = roadstead_model::routing::Attribute::Label("mode".into(), value.into());
    wire::Update {
        has_attributes: true,
        attributes: vec![wire::Attribute {
            namespace: "games".into(),
            fleet: "arena".into(),
            removed,
            kind: Some(label.into()),
        }],
        ..duel_pool(2)
    }
}

#[test]
fn a_label_that_a_game_has_set_is_no_mismatch_for_as_long_as_it_is_there() {
    use Availability::{Empty, NoMatch, NoSuchFleet};
    let mut estimate = Estimate::default();
    let squad = request(Some("arena"), &["squad"]);
    estimate.apply(with_label("duel", false));
    for (update, expected) in [
        (with_label("race", false), NoMatch),
        (with_label("squad", false), Empty),
        (with_label("squad", true), NoMatch),
    ] {
        estimate.apply(update);
        assert_eq!(estimate.availability("games", &squad), expected);
    }
    assert_eq!(estimate.availability("other", &squad), NoSuchFleet);
    assert_eq!(
        estimate.availability("other", &request(None, &["duel"])),
        NoMatch
    );
    let mut seated = request(Some("arena"), &["duel"]);
    seated.counters.insert("seats".into(), Default::default());
    assert_eq!(estimate.availability("games", &seated), NoMatch);
    estimate.mark_stale();
    assert!(estimate.mismatch("games", &squad).is_none());
}

#[test]
fn too_many_labels_cost_the_diagnosis_and_not_the_estimate() {
    let mut estimate = Estimate::default();
    let large = |number: u32| format!("{number}{}", "x".repeat(1 << 20));
    for number in 0..40 {
        estimate.apply(with_label(&large(number), false));
        estimate.apply(with_label(&large(number), true));
    }
    assert!(estimate.can_find_mismatches());
    for number in 0..40 {
        estimate.apply(with_label(&large(number), false));
    }
    assert!(!estimate.can_find_mismatches() && !estimate.is_too_large());
    let squad = request(Some("arena"), &["squad"]);
    assert_eq!(estimate.availability("games", &squad), Availability::Empty);
}
