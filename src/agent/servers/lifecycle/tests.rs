use super::*;
use crate::agent::fixtures::server;

fn pod(change: impl FnOnce(&mut PodFacts)) -> Option<PodFacts> {
    let mut pod = PodFacts {
        uid: "pod".into(),
        owner: Some("uid-a".into()),
        node_name: "node-1".into(),
        ..PodFacts::default()
    };
    change(&mut pod);
    Some(pod)
}

fn unplaced() -> GameServer {
    let mut server = server("a", State::Starting);
    server.status_mut().node_name.clear();
    server.status_mut().address.clear();
    server
}

fn standalone(state: State) -> GameServer {
    let mut server = server("a", state);
    server.spec.revision = None;
    server
}

#[test]
fn each_situation_has_its_step() {
    use State::*;
    let crash = Cause::new("Crashed", None);
    let crashed = pod(|pod| pod.ending = Some(Ending::Failed(crash.clone())));
    let stuck = Cause::new("ErrImagePull", None);
    let placed = |address: &str, ready| {
        Step::Record(Finding::Placed {
            node: "node-1".into(),
            address: address.into(),
            ready,
        })
    };
    let mut no_sdk = server("a", Starting);
    no_sdk.spec.own.sdk = Some(Sdk::None);
    let mut new = standalone(Starting);
    new.status = None;
    let cases = [
        (new, None, Step::AssignPorts),
        (unplaced(), None, Step::CreatePod),
        (
            unplaced(),
            pod(|pod| pod.owner = Some("other".into())),
            Step::CreatePod,
        ),
        (unplaced(), pod(|_| {}), placed("198.51.100.1", false)),
        (
            no_sdk,
            pod(|pod| pod.ready = true),
            placed("203.0.113.7", true),
        ),
        (
            server("a", Starting),
            pod(|pod| pod.ready = true),
            Step::Wait,
        ),
        (
            server("a", Starting),
            pod(|pod| pod.obstacle = Some(stuck.clone())),
            Step::Record(Finding::Blocked(Some(stuck))),
        ),
        (server("a", Allocated), pod(|_| {}), Step::Wait),
        (server("a", Allocated), None, Step::ConfirmPodIsGone),
        (
            server("a", Allocated),
            pod(|pod| pod.terminating = true),
            Step::Wait,
        ),
        (
            server("a", Ready),
            pod(|pod| pod.terminating = true),
            Step::Record(Finding::Doomed),
        ),
        (
            server("a", Allocated),
            crashed,
            Step::Record(Finding::Ended(Unhealthy, crash)),
        ),
        (
            server("a", Shutdown),
            pod(|_| {}),
            Step::DeletePod { uid: "pod".into() },
        ),
        (
            server("a", Shutdown),
            pod(|pod| pod.terminating = true),
            Step::Wait,
        ),
        (server("a", Unhealthy), None, Step::DeleteServer),
        (standalone(Shutdown), None, Step::DeleteServer),
        (standalone(Unhealthy), None, Step::Wait),
    ];
    for (number, (mut server, pod, expected)) in cases.into_iter().enumerate() {
        let step = |server: &GameServer| next_step(server, pod.as_ref(), Some("198.51.100.1"));
        assert_eq!(step(&server), expected, "case {number}");
        if let Step::Record(finding) = &expected {
            finding.apply(&mut server).unwrap();
            assert!(
                !matches!(step(&server), Step::Record(_)),
                "case {number} does not settle"
            );
        }
    }
}

#[test]
fn a_finding_about_an_idle_server_spares_one_allocated_since() {
    for finding in [Finding::Doomed, Finding::Blocked(None)] {
        let mut allocated = server("a", State::Allocated);
        assert_eq!(finding.apply(&mut allocated), Err(Refusal::Unavailable));
        assert_eq!(allocated, server("a", State::Allocated));
    }
}
