use roadstead_model::routing::MemberProfile;
use serde_json::json;

use super::*;

fn profile(name: &str) -> MemberProfile {
    MemberProfile {
        name: name.into(),
        ..MemberProfile::default()
    }
}

/// Each fleet is a namespace, its Ready servers and its room.
fn healthy<'a>(profile: &'a MemberProfile, fleets: &[(&str, u32, u32)]) -> MemberObservation<'a> {
    let fleet = |&(namespace, ready, room): &(&str, u32, u32)| v1::FleetStatus {
        unhealthy: None,
        namespace: namespace.into(),
        name: "arena".into(),
        cluster: profile.name.clone(),
        ready: Some(ready),
        allocated: Some(0),
        room: Some(room),
        fits: None,
    };
    MemberObservation {
        profile,
        health: Health::Up,
        freshness: Freshness::Fresh,
        estimate_age: Some(Duration::ZERO),
        fleets: fleets.iter().map(fleet).collect(),
    }
}

/// With one policy, in the namespace `games`, that names `targets`.
fn seen(
    members: Vec<MemberObservation<'_>>,
    targets: &[&str],
    scope: &Scope,
) -> v1::FederationStatus {
    let targets: Vec<_> = targets.iter().map(|it| json!({"cluster": it})).collect();
    let spec = serde_json::from_value(json!({"targets": targets})).unwrap();
    let policies = [("games", "default", &spec)];
    report(members, policies.into_iter(), scope, Timestamp::UNIX_EPOCH)
}

fn reasons(status: &v1::FederationStatus) -> String {
    assert!(status.problems.iter().all(|it| !it.next_step.is_empty()));
    Vec::from_iter(status.problems.iter().map(|it| &*it.reason)).join(" ")
}

#[test]
fn each_trouble_is_one_problem() {
    use Freshness::{Fresh, Stale};
    use Health::{Down, Stalled, Up};
    let eu = profile("eu");
    for (health, freshness, fleet, expected) in [
        (Up, Fresh, ("games", 2, 5), ""),
        (Down, Stale, ("games", 2, 0), "MEMBER_DOWN NO_READY_SERVER"),
        (Stalled, Fresh, ("games", 2, 5), "MEMBER_STALLED"),
        (Up, Stale, ("games", 0, 0), "NO_ESTIMATE"),
        (Up, Fresh, ("games", 0, 5), "NO_READY_SERVER"),
        (Up, Fresh, ("games", 0, 0), "FLEET_FULL NO_READY_SERVER"),
        (Up, Fresh, ("other", 2, 5), "NO_POLICY"),
    ] {
        let member = MemberObservation {
            health,
            freshness,
            ..healthy(&eu, &[fleet])
        };
        assert_eq!(reasons(&seen(vec![member], &["eu"], &Scope::All)), expected);
    }
    for (targets, expected) in [
        (&["eu", "ue"][..], "UNKNOWN_MEMBER"),
        (&["ue"], "POLICY_ADMITS_NOBODY"),
    ] {
        let status = seen(vec![healthy(&eu, &[])], targets, &Scope::All);
        assert_eq!(reasons(&status), expected);
    }
    let alone = seen(Vec::new(), &["eu"], &Scope::All);
    assert_eq!(reasons(&alone), "NO_MEMBERS POLICY_ADMITS_NOBODY");
}

#[test]
fn a_tenant_sees_nothing_of_another() {
    let [mut eu, us, private] = ["eu", "us", "private"].map(profile);
    let unready = json!({
        "type": "Ready", "status": "False", "reason": "MemberUnreachable",
        "message": "10.1.2.3 refused", "lastTransitionTime": "2027-01-01T00:00:00Z",
    });
    eu.conditions = vec![serde_json::from_value(unready).unwrap()];
    let members = || {
        vec![
            healthy(&eu, &[("rival", 0, 0)]),
            healthy(&private, &[("rival", 0, 0)]),
            healthy(&us, &[("games", 2, 5), ("rival", 0, 0)]),
        ]
    };
    let tenant = seen(members(), &["eu"], &Scope::Only(["games".into()].into()));
    let names = Vec::from_iter(tenant.members.iter().map(|it| &*it.name));
    assert_eq!((names, tenant.fleets.len()), (vec!["eu", "us"], 1));
    assert_eq!(reasons(&tenant), "MEMBER_NOT_READY");

    let (tenant, all) = (json!(tenant), json!(seen(members(), &["eu"], &Scope::All)));
    for secret in ["rival", "private", "10.1.2.3"] {
        assert!(!tenant.to_string().contains(secret), "{tenant}");
        assert!(all.to_string().contains(secret), "{all}");
    }
}
