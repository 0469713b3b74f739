//! What the agent needs to know of a node.

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::runtime::watcher::Config;

use super::key::ObjectKey;
use super::term::Term;

/// The order in which Agones picks, so that players get the same address as before.
const ADDRESS_PREFERENCE: [&str; 4] = ["ExternalDNS", "ExternalIP", "InternalDNS", "InternalIP"];

#[derive(Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub address: Option<String>,
    pub takes_pods: bool,
}

impl From<Node> for NodeFacts {
    fn from(node: Node) -> Self {
        let status = node.status.unwrap_or_default();
        let addresses = status.addresses.unwrap_or_default();
        let of_type = |kind: &&str| addresses.iter().find(|it| it.type_ == *kind);
        let ready = (status.conditions.iter().flatten())
            .any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let cordoned = node
            .spec
            .is_some_and(|spec| spec.unschedulable == Some(true));
        Self {
            address: ADDRESS_PREFERENCE
                .iter()
                .find_map(of_type)
                .map(|it| it.address.clone()),
            takes_pods: ready && !cordoned,
        }
    }
}

/// Runs until dropped.
pub async fn follow(term: &Term) {
    let changed = |node: &ObjectKey, _: &NodeFacts| {
        for key in term.pods.on_node(&node.name) {
            term.queues.servers.add(key);
        }
    };
    let api = Api::<Node>::all(term.client.clone());
    (term.nodes)
        .follow(api, Config::default(), NodeFacts::from, changed)
        .await;
}
