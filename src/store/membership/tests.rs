//! The decisions of membership, for three peers at the URLs `a`, `b` and `c`.

use super::PeerState::{Empty, Unreachable};
use super::*;

/// A capital letter is a member that has started, a small one a first member that has not, and one
/// after `+` a member that was added.
fn cluster(id: &str, members: &str) -> Cluster {
    let member = |word: &str| {
        let url = word.trim_start_matches('+').to_lowercase();
        Member {
            id: url.as_bytes()[0].into(),
            name: match word.starts_with('+') {
                true => String::new(),
                false => initial_name(&url, id),
            },
            client_urls: Vec::from_iter((word == url.to_uppercase()).then(String::new)),
            peer_urls: vec![url],
        }
    };
    Cluster {
        id: id.into(),
        members: members.split(' ').map(member).collect(),
    }
}

fn x(members: &str) -> PeerState {
    PeerState::Running(cluster("x", members))
}

fn y(members: &str) -> PeerState {
    PeerState::Running(cluster("y", members))
}

fn survey(states: [PeerState; 3]) -> Vec<(String, PeerState)> {
    let urls = ["a", "b", "c"].map(String::from);
    urls.into_iter().zip(states).collect()
}

#[test]
fn an_empty_member_never_starts_under_an_id_that_has_run() {
    let initial = || Some(Start::Initial("x".into()));
    for (case, a, c, expected) in [
        ("the first creates", Empty, Empty, None),
        ("a majority", Unreachable, Empty, Some(Start::Create)),
        ("alone", Unreachable, Unreachable, None),
        ("just created", x("a b c"), Empty, initial()),
        ("late", x("A b C"), x("A b C"), initial()),
        ("lost its data", x("A B C"), x("A B C"), None),
        ("one survivor", x("A B C"), Empty, None),
        ("removed", x("A C"), x("A C"), None),
        ("added", x("A +b C"), x("A C"), Some(Start::Existing)),
        ("one lags", x("A b C"), x("A B C"), None),
    ] {
        assert_eq!(plan_start(1, &survey([a, Empty, c])), expected, "{case}");
    }
    let all_empty = survey([Empty, Empty, Empty]);
    assert_eq!(plan_start(0, &all_empty), Some(Start::Create));
    assert_eq!(plan_start(0, &all_empty[..1]), Some(Start::Create));
}

#[test]
fn a_minority_is_replaced_and_a_lost_majority_ends_the_cluster() {
    let remove = || Some(Repair::Remove(b'b'.into()));
    let (add, discard) = (Some(Repair::Add("b".into())), || Some(Repair::Discard));
    for (case, ours, b, c, expected) in [
        ("well", "A B C", x("A B C"), x("A B C"), None),
        ("cut off", "A B C", Unreachable, Unreachable, None),
        ("just created", "a b c", Empty, Empty, None),
        ("one lost", "A B C", Empty, x("A B C"), remove()),
        ("one lost, one down", "A B C", Empty, Unreachable, remove()),
        ("removed", "A C", Empty, x("A C"), add),
        ("added", "A +b C", Empty, x("A +b C"), None),
        ("two lost", "A B C", Empty, Empty, discard()),
        ("lost during a repair", "A C", Empty, Empty, discard()),
        ("superseded", "A B C", y("a B C"), y("a B C"), discard()),
        ("a stray", "A B C", y("a b c"), x("A B C"), None),
    ] {
        let decided = plan_repair(&cluster("x", ours), &survey([x(ours), b, c]));
        assert_eq!(decided, expected, "{case}");
    }
}
