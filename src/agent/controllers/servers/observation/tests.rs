use State::*;
use clap::Parser;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use proptest::prelude::*;
use roadstead_model::fixtures::{seeded, server};
use serde_json::json;

use super::*;
use crate::watched::pods::Deletion;

const INTERNAL: (&str, &str) = ("InternalIP", "10.0.0.1");
const EXTERNAL: (&str, &str) = ("ExternalIP", "203.0.113.7");
const NAME: (&str, &str) = ("ExternalDNS", "n1.example.com");

fn rules() -> Rules {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        rules: Rules,
    }
    Flags::parse_from(["agent"]).rules
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn node(addresses: &[(&str, &str)], ready: bool, cordoned: bool) -> Option<Arc<NodeSummary>> {
    let addresses: Vec<_> = (addresses.iter())
        .map(|(kind, address)| json!({"type": kind, "address": address}))
        .collect();
    let ready = json!({"type": "Ready", "status": if ready { "True" } else { "Unknown" }, "lastTransitionTime": at(0)});
    let node = serde_json::from_value(json!({
        "metadata": {"creationTimestamp": at(-5)},
        "spec": {"unschedulable": cordoned},
        "status": {"addresses": addresses, "conditions": [ready]},
    }));
    Some(Arc::new(NodeSummary::new(node.unwrap(), &rules().nodes)))
}

/// A running pod that came to a healthy node at second 0.
pub fn observation(now: i64, change: impl FnOnce(&mut PodSummary)) -> PodObservation {
    let mut pod = PodSummary {
        node_name: "node-1".into(),
        scheduled: Some(at(0)),
        ips: vec!["10.1.0.9".into()],
        ready: true,
        game_running: true,
        ..PodSummary::default()
    };
    change(&mut pod);
    PodObservation {
        node: node(&[INTERNAL, EXTERNAL], true, false).filter(|_| pod.scheduled.is_some()),
        pod: Arc::new(pod),
        needs_route: false,
        start_timeout: rules().start_timeout,
        elected_at: at(-3600),
        rules: Arc::new(rules()),
        kept_until: None,
        now: at(now),
    }
}

pub fn deleted(pod: &mut PodSummary) {
    pod.deletion = Some(Deletion {
        deadline: at(30),
        cause: Cause::new("Evicted", None),
    });
}

pub fn unplaced() -> GameServer {
    let mut server = server("a", Starting);
    server.metadata.creation_timestamp = Some(Time(at(0)));
    server.status_mut().node_name.clear();
    server.status_mut().address.clear();
    server
}

pub fn placed(state: State) -> GameServer {
    let mut server = updated(unplaced(), &observation(0, |_| {}));
    server.enter(state);
    server
}

fn updated(mut server: GameServer, observation: &PodObservation) -> GameServer {
    observation.apply(&mut server);
    server
}

fn on(node: Option<Arc<NodeSummary>>) -> PodObservation {
    let mut observation = observation(0, |_| {});
    observation.node = node;
    observation
}

#[test]
fn a_placed_server_has_its_nodes_and_its_pods_addresses() {
    let server = placed(Ready);
    let status = server.status();
    assert_eq!(
        (&*status.address, &*status.node_name),
        (EXTERNAL.1, "node-1")
    );
    let kinds: Vec<_> = status.addresses.iter().map(|it| &it.type_).collect();
    assert_eq!(kinds, ["InternalIP", "ExternalIP", "PodIP"]);
    assert_eq!(status.node_created, Some(at(-5)));

    let mut inner = unplaced();
    inner.status_mut().ports[0].pod_only = true;
    inner.spec.own.sdk = Some(Sdk::None);
    let inner = updated(inner, &observation(0, |_| {}));
    assert_eq!(
        (inner.state(), &*inner.status().address),
        (Ready, "10.1.0.9")
    );
}

#[test]
fn a_start_that_fails_is_given_its_time_and_then_ended() {
    let waiting = |reason: Option<&str>, scheduled: bool, now| {
        let observation = observation(now, |pod| {
            pod.obstacle = reason.map(|reason| Cause::new(reason, None));
            pod.scheduled = pod.scheduled.filter(|_| scheduled);
            pod.game_running = false;
        });
        updated(unplaced(), &observation)
    };
    for (obstacle, scheduled, timeout, reason) in [
        (Some("InvalidImageName"), true, 0, "InvalidImageName"),
        (Some("ImagePullBackOff"), true, 30, "ImagePullBackOff"),
        (
            Some("CreateContainerConfigError"),
            true,
            30,
            "CreateContainerConfigError",
        ),
        (None, true, 900, "StartTimeout"),
        (Some("Unschedulable"), false, 3600, "Unschedulable"),
    ] {
        if timeout > 0 {
            let early = waiting(obstacle, scheduled, timeout - 1);
            assert_eq!(early.state(), Starting, "{reason}");
            assert_eq!(early.status().reason.as_deref(), obstacle);
        }
        let late = waiting(obstacle, scheduled, timeout);
        assert_eq!(late.state(), Unhealthy, "{reason}");
        assert_eq!(late.status().reason.as_deref(), Some(reason));
    }
    assert_eq!(
        waiting(Some("SchedulingGated"), false, 99_999).state(),
        Starting
    );
    let homeless = updated(unplaced(), &on(node(&[], true, false)));
    assert_eq!(homeless.status().reason.as_deref(), Some("NoAddress"));
}

#[test]
fn a_game_that_runs_and_never_turns_ready_meets_the_start_deadline() {
    for (state, timeout, now, reason) in [
        (Starting, 900, 899, None),
        (Starting, 900, 900, Some("StartTimeout")),
        (Starting, 20, 20, Some("StartTimeout")),
        (Ready, 20, 9999, None),
        (Reserved, 20, 9999, None),
        (Allocated, 20, 9999, None),
    ] {
        let mut observation = observation(now, |_| {});
        observation.start_timeout = SignedDuration::from_secs(timeout);
        let server = updated(placed(state), &observation);
        assert_eq!(server.status().reason.as_deref(), reason, "{state:?} {now}");
        assert_eq!(server.state(), reason.map_or(state, |_| Unhealthy));
    }
}

#[test]
fn a_new_leader_lets_the_calls_of_an_outage_arrive_before_the_start_deadline_counts() {
    for (now, expected) in [(5009, Starting), (5010, Unhealthy)] {
        let mut observation = observation(now, |_| {});
        observation.elected_at = at(5000);
        assert_eq!(updated(placed(Starting), &observation).state(), expected);
    }
}

#[test]
fn a_failed_helper_ends_only_an_idle_server() {
    let cause = Box::new(Cause::new("HelperFailed", None));
    let observation = observation(0, |pod| pod.helper_failure = Some(cause));
    for state in [Starting, Ready, Held, Reserved, Allocated] {
        let expected = if state.is_idle() { Unhealthy } else { state };
        assert_eq!(updated(placed(state), &observation).state(), expected);
    }
}

#[test]
fn a_game_that_calls_ready_cannot_hide_a_failed_start() {
    let homeless = |now| {
        let mut observation = on(node(&[], true, false));
        observation.now = at(now);
        observation
    };
    let without_helper = |now| {
        observation(now, |pod| {
            pod.pending = true;
            pod.obstacle = Some(Cause::new("ImagePullBackOff", None));
        })
    };
    for (early, late, reason) in [
        (homeless(29), homeless(30), "NoAddress"),
        (without_helper(29), without_helper(30), "ImagePullBackOff"),
    ] {
        let mut server = updated(unplaced(), &early);
        server.enter(Ready);
        assert!(!server.is_available(), "{reason}");
        assert_eq!(updated(server.clone(), &early).state(), Ready);
        assert!(updated(server.clone(), &observation(30, |_| {})).is_available());
        let ended = updated(server, &late);
        assert_eq!(
            (ended.state(), ended.status().reason.as_deref()),
            (Unhealthy, Some(reason))
        );
    }
    let live = updated(placed(Allocated), &without_helper(9999));
    assert_eq!(live.state(), Allocated);
}

#[test]
fn a_pod_that_is_sent_to_a_lost_node_is_not_replaced_at_once() {
    for (now, expected) in [(109, Starting), (110, Unhealthy)] {
        let mut observation = observation(now, |pod| pod.scheduled = Some(at(100)));
        observation.node = node(&[EXTERNAL], false, false);
        assert_eq!(updated(unplaced(), &observation).state(), expected);
    }
}

#[test]
fn a_match_uses_its_pods_grace_period() {
    for (state, now, expected) in [
        (Ready, 0, Unhealthy),
        (Held, 0, Unhealthy),
        (Reserved, 59, Reserved),
        (Allocated, 59, Allocated),
        (Allocated, 60, Unhealthy),
    ] {
        let server = updated(placed(state), &observation(now, deleted));
        assert_eq!(server.state(), expected, "{state:?} at {now}");
        assert!(!server.is_joinable());
    }
}

#[test]
fn a_server_outlives_a_pod_that_is_deleted_before_it_had_a_node() {
    let observation = observation(0, |pod| {
        deleted(pod);
        pod.scheduled = None;
        pod.node_name.clear();
    });
    assert_eq!(updated(unplaced(), &observation), unplaced());
}

#[test]
fn a_server_that_needs_a_route_is_never_offered_before_it() {
    let mut routed = observation(0, |_| {});
    routed.needs_route = true;
    let mut early = unplaced();
    early.enter(Ready);
    let mut server = updated(early, &routed);
    assert_eq!(server.status().withheld.as_deref(), Some(NOT_REACHABLE));
    server.set_route(Some("wss://a.test".into()), None);
    assert!(updated(server, &routed).is_available());
}

#[test]
fn a_troubled_node_has_its_servers_withheld_until_it_recovers() {
    let addresses = [INTERNAL, EXTERNAL];
    for (node, word) in [
        (node(&addresses, true, true), NODE_CORDONED),
        (node(&addresses, false, false), NODE_NOT_READY),
    ] {
        for state in [Starting, Ready, Allocated] {
            let server = updated(placed(state), &on(node.clone()));
            let withheld = server.status().withheld.as_deref();
            assert_eq!((server.state(), withheld), (state, Some(word)));
            assert_eq!(updated(server, &observation(0, |_| {})), placed(state));
        }
    }
    let mut tolerant = observation(0, |pod| pod.ignores_cordons = true);
    tolerant.node = node(&addresses, true, true);
    assert!(updated(placed(Ready), &tolerant).is_available());

    let mut anothers = placed(Ready);
    anothers.status_mut().withheld = Some("Later".into());
    assert_eq!(updated(anothers.clone(), &observation(0, |_| {})), anothers);
}

#[test]
fn a_fleets_idle_server_out_of_reach_makes_way_for_another() {
    let silent = node(&[EXTERNAL], false, false);
    let healthy = node(&[EXTERNAL], true, false);
    for (node, now, word, reason) in [
        (silent.clone(), 9, NODE_NOT_READY, None),
        (silent, 10, NODE_NOT_READY, Some("NodeLost")),
        (None, 0, NODE_DELETED, Some("NodeDeleted")),
        (healthy.clone(), 9, POD_NOT_READY, None),
        (healthy, 10, POD_NOT_READY, Some("PodNotReady")),
    ] {
        let mut observation = observation(now, |pod| {
            (pod.ready, pod.unready_since) = (false, Some(at(0)))
        });
        observation.node = node;
        let mut server = placed(Ready);
        server.spec.own.sdk = Some(Sdk::None);
        let of_fleet = updated(server.clone(), &observation);
        assert_eq!(
            of_fleet.status().reason.as_deref(),
            reason,
            "{word} at {now}"
        );
        assert_eq!(of_fleet.state().is_final(), reason.is_some());
        server.spec.revision = None;
        let alone = updated(server, &observation);
        assert_eq!(
            (alone.state(), alone.status().withheld.as_deref()),
            (Ready, Some(word))
        );
    }
}

#[test]
fn only_an_idle_server_follows_its_node_and_never_to_a_worse_address() {
    let moved = ("ExternalIP", "203.0.113.8");
    for (state, addresses, expected, drift) in [
        (Allocated, vec![EXTERNAL, INTERNAL], EXTERNAL, None),
        (Allocated, vec![INTERNAL], EXTERNAL, Some("AddressGone")),
        (Allocated, vec![], EXTERNAL, Some("AddressGone")),
        (
            Allocated,
            vec![EXTERNAL, NAME],
            EXTERNAL,
            Some("OtherPreferred"),
        ),
        (Held, vec![moved], EXTERNAL, Some("AddressGone")),
        (Ready, vec![INTERNAL], EXTERNAL, Some("AddressGone")),
        (Ready, vec![EXTERNAL, NAME], NAME, None),
        (Ready, vec![moved], moved, None),
    ] {
        let server = updated(placed(state), &on(node(&addresses, true, false)));
        let status = server.status();
        assert_eq!(status.address, expected.1, "{state:?} {addresses:?}");
        assert_eq!(status.conditions.first().map(|it| &*it.reason), drift);
        if expected == EXTERNAL {
            assert_eq!(updated(server, &observation(0, |_| {})), placed(state));
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_observation_settles_at_once_and_ends_no_match_whose_pod_lives(
        state in prop::sample::select(vec![Starting, Ready, Held, Reserved, Allocated]),
        addresses in prop::sample::subsequence(vec![INTERNAL, EXTERNAL, NAME], 0..=3),
        (exists, ready, cordoned, has_sdk, is_new) in any::<(bool, bool, bool, bool, bool)>(),
        (pod_ready, running, blocked) in any::<(bool, bool, bool)>(),
        now in prop::sample::select(vec![0, 100, 1_000_000]),
    ) {
        let mut observation = observation(now, |pod| {
            (pod.ready, pod.game_running) = (pod_ready, running);
            pod.obstacle = blocked.then(|| Cause::new("ErrImagePull", None));
        });
        observation.node = node(&addresses, ready, cordoned).filter(|_| exists);
        let mut before = if is_new { unplaced() } else { placed(state) };
        before.enter(state);
        before.spec.own.sdk = (!has_sdk).then_some(Sdk::None);
        let once = updated(before.clone(), &observation);
        prop_assert_eq!(&updated(once.clone(), &observation), &once);
        prop_assert!(state.is_idle() || once.state() == state);
        prop_assert!(is_new || state.is_idle() || once.status().address == before.status().address);
    }
}
