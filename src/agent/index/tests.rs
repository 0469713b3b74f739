use std::cmp::Reverse;
use std::collections::BTreeMap;

use kube::ResourceExt;
use proptest::prelude::*;

use super::*;
use crate::agent::fixtures::{request, seeded, server};
use crate::allocation::Selector;
use crate::resources::game_server::State;

fn any_server() -> impl Strategy<Value = GameServer> {
    use State::*;
    let state = prop::sample::select(vec![
        Starting, Ready, Ready, Ready, Reserved, Allocated, Shutdown,
    ]);
    (0..12u16, state, 0..3u8, 0..2u8).prop_map(|(number, state, node, mode)| {
        let mut server = server(&format!("s{number}"), state);
        server.labels_mut().insert("mode".into(), mode.to_string());
        server.status_mut().node_name = format!("node-{node}");
        server.status_mut().ports[0].port = 7000 + number % 5;
        server
    })
}

fn build<'a>(servers: impl Iterator<Item = &'a GameServer>) -> Index {
    let mut index = Index::default();
    servers.for_each(|server| index.replace(&ServerKey::of(server), None, Some(server)));
    index
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_index_agrees_with_a_scan(steps in prop::collection::vec((any_server(), 0..5u8), 1..60)) {
        let (mut index, mut servers) = (Index::default(), BTreeMap::new());
        let mut request = request("match");
        let match_labels = BTreeMap::from([("mode".to_owned(), "1".to_owned())]);
        request.selectors = vec![Selector { match_labels, ..Selector::default() }];
        for (server, dice) in steps {
            let key = ServerKey::of(&server);
            let before = match dice {
                0 => servers.remove(&key),
                _ => servers.insert(key.clone(), server),
            };
            index.replace(&key, before.as_ref(), servers.get(&key));
            prop_assert_eq!(&index, &build(servers.values()));

            let on = |node: &str, states: &[State]| {
                (servers.values()).filter(|it| it.status().node_name == node && states.contains(&it.state())).count()
            };
            let best = (servers.iter())
                .filter(|(key, it)| it.is_available() && it.labels()["mode"] == "1" && key.name != "s3")
                .min_by_key(|(key, it)| {
                    let node = &it.status().node_name;
                    let busy = on(node, &[State::Allocated, State::Reserved]);
                    (Reverse(busy), Reverse(on(node, &[State::Ready])), node, *key)
                });
            prop_assert_eq!(index.choose(&request, |name| name != "s3"), best.map(|(key, _)| key.clone()));
        }
    }

    #[test]
    fn ports_are_distinct_and_have_a_free_node(
        servers in prop::collection::vec(any_server(), 0..12),
        (count, nodes, previous) in (0..4usize, 1..3usize, 6990..7010u16),
    ) {
        let live = || servers.iter().filter(|it| !it.state().is_final());
        let is_free = |port: &u16| live().filter(|it| it.status().ports[0].port == *port).count() < nodes;
        let range = PortRange { first: 7000, last: 7004 };
        match build(servers.iter()).ports().pick(count, range, nodes as u32, previous) {
            None => prop_assert!((7000..=7004).filter(is_free).count() < count),
            Some(ports) => {
                prop_assert!(ports.iter().all(|port| is_free(port) && (7000..=7004).contains(port)));
                let users = |port: u16| live().filter(|it| it.status().ports[0].port == port).count();
                let spared = (7000..=7004).filter(|port| !ports.contains(port)).map(users).min();
                prop_assert!(ports.iter().all(|&port| spared.is_none_or(|least| users(port) <= least)));
                prop_assert_eq!(std::collections::BTreeSet::from_iter(ports).len(), count);
            }
        }
    }
}
