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
}
