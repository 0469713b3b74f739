//! Checks that a snapshot is refreshed correctly, by copying only what has changed.

use proptest::prelude::*;

use super::*;
use crate::room::node_cache::{NodeCache, RemainingCapacity};

fn read<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn by_name(snapshot: &Snapshot) -> BTreeMap<&str, &RemainingCapacity> {
    let nodes = snapshot.nodes.iter().flatten();
    nodes
        .map(|(node, remaining)| (&*node.name, remaining))
        .collect()
}

#[test]
fn a_refresh_copies_only_the_nodes_that_changed() {
    let nodes: Vec<_> = (0..100).map(|it| node(&it.to_string(), "8")).collect();
    let pods: Vec<_> = (0..300)
        .map(|it| pod(&it.to_string(), &(it % 100).to_string(), "1"))
        .collect();
    let (mut node_cache, mut snapshot) = (
        TestCluster::new(&nodes, &pods).0.node_cache,
        Snapshot::default(),
    );
    assert_eq!(node_cache.refresh(&mut snapshot), 100);
    assert_eq!(node_cache.refresh(&mut snapshot), 0);

    node_cache.observe_nodes(Change::Listed(nodes.iter().map(read).collect()));
    node_cache.observe_pods(applied(&with(
        pods[7].clone(),
        json!({"status": {"phase": "Running"}}),
    )));
    assert_eq!(node_cache.refresh(&mut snapshot), 0);

    node_cache.observe_pods(Change::Listed(pods[1..].iter().map(read).collect()));
    node_cache.observe_pods(applied(&pod("new", "0", "1")));
    node_cache.observe_nodes(Change::Deleted(read(&nodes[5])));
    assert_eq!(node_cache.refresh(&mut snapshot), 2);
}

proptest! {
    #[test]
    fn a_refreshed_snapshot_equals_one_made_afresh(
        steps in prop::collection::vec((0..7_u8, 0..4_u8, 0..6_u8), 0..80),
    ) {
        let (mut node_cache, mut snapshot) = (NodeCache::default(), Snapshot::default());
        let (mut nodes, mut pods) = (BTreeMap::new(), BTreeMap::new());
        for (step, place, number) in steps {
            let a_node = node(&place.to_string(), &number.to_string());
            let a_pod = pod(&number.to_string(), &place.to_string(), "1");
            match step {
                0 => {
                    node_cache.observe_nodes(applied(&a_node));
                    nodes.insert(place, a_node);
                }
                1 => {
                    node_cache.observe_nodes(Change::Deleted(read(&a_node)));
                    nodes.remove(&place);
                }
                2 => {
                    node_cache.observe_pods(applied(&a_pod));
                    pods.insert(number, a_pod);
                }
                3 => {
                    node_cache.observe_pods(Change::Deleted(read(&a_pod)));
                    pods.remove(&number);
                }
                4 => {
                    nodes.remove(&place);
                    pods.remove(&number);
                    node_cache.observe_nodes(Change::Listed(nodes.values().map(read).collect()));
                    node_cache.observe_pods(Change::Listed(pods.values().map(read).collect()));
                }
                _ => prop_assert!(node_cache.refresh(&mut snapshot) <= 4),
            }
        }
        node_cache.refresh(&mut snapshot);
        let (nodes, pods) = (Vec::from_iter(nodes.into_values()), Vec::from_iter(pods.into_values()));
        let mut afresh = Snapshot::default();
        TestCluster::new(&nodes, &pods).0.node_cache.refresh(&mut afresh);
        prop_assert_eq!(by_name(&snapshot), by_name(&afresh));
    }
}
