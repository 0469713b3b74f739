//! What the agent needs to know of a node.

mod address;

pub use address::AddressKind;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};

use super::key::ObjectKey;
use super::term::Term;
use crate::resources::agent_settings::DRAIN_TAINTS;
use crate::resources::game_server::Address;

pub const NODE_CORDONED: &str = "NodeCordoned";
pub const NODE_NOT_READY: &str = "NodeNotReady";
pub const NODE_DELETED: &str = "NodeDeleted";

#[derive(Clone, Debug, clap::Args)]
pub struct NodeRules {
    /// The kinds of node address to give to players, the best first
    // The default is Agones's order, so that players get the same address as before.
    #[arg(
        long,
        value_name = "KIND,...",
        value_delimiter = ',',
        default_value = "ExternalDNS,ExternalIP,InternalDNS,InternalIP"
    )]
    pub address_preference: Vec<AddressKind>,
    /// Count only nodes with this label when giving out ports
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    pub node_pool: Option<(String, String)>,
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    text.split_once('=')
        .filter(|(key, value)| !key.is_empty() && key.chars().chain(value.chars()).all(is_plain))
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected one label, such as pool=games")
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeFacts {
    /// The one for players, or why there is none.
    pub address: Result<String, String>,
    pub addresses: Vec<Address>,
    /// The address comes from the node's annotation.
    pub overridden: bool,
    pub created: Option<Timestamp>,
    pub ready: bool,
    /// When it last became ready, or stopped being so.
    pub since: Option<Timestamp>,
    pub cordoned: bool,
    /// It counts towards the supply of ports.
    pub takes_pods: bool,
}

impl NodeFacts {
    pub fn new(node: Node, rules: &NodeRules) -> Self {
        let in_pool = (rules.node_pool.as_ref())
            .is_none_or(|(key, value)| node.labels().get(key) == Some(value));
        let forced = node.annotations().get(address::ANNOTATION);
        let forced = forced.map(|text| address::parse(text));
        let (spec, status) = (
            node.spec.unwrap_or_default(),
            node.status.unwrap_or_default(),
        );
        let readiness = (status.conditions.iter().flatten()).find(|it| it.type_ == "Ready");
        let ready = readiness.is_some_and(|it| it.status == "True");
        let since = readiness.and_then(|it| Some(it.last_transition_time.as_ref()?.0));
        let cordoned = spec.unschedulable == Some(true)
            || (spec.taints.iter().flatten()).any(|taint| DRAIN_TAINTS.contains(&&*taint.key));
        let reported = status.addresses.into_iter().flatten().map(|it| Address {
            type_: it.type_,
            address: it.address,
        });
        let addresses: Vec<_> = (forced.iter().flatten().cloned()).chain(reported).collect();
        Self {
            overridden: forced.is_some(),
            address: forced
                .unwrap_or_else(|| address::choose(&addresses, &rules.address_preference))
                .map(|chosen| chosen.address),
            addresses,
            created: node.metadata.creation_timestamp.map(|time| time.0),
            ready,
            since,
            cordoned,
            takes_pods: ready && !cordoned && in_pool,
        }
    }

    /// Why no match should begin on a node. `None` stands for one that is gone.
    pub fn trouble(node: Option<&Self>) -> Option<&'static str> {
        match node {
            None => Some(NODE_DELETED),
            Some(node) if !node.ready => Some(NODE_NOT_READY),
            Some(node) => node.cordoned.then_some(NODE_CORDONED),
        }
    }
}

impl NodeRules {
    /// Lower is better.
    pub fn rank(&self, address: &str, among: &[Address]) -> usize {
        let typed = || among.iter().filter(|it| it.address == address);
        (self.address_preference.iter())
            .position(|kind| typed().any(|it| kind.matches(it)))
            .unwrap_or(usize::MAX)
    }
}

/// Runs until dropped.
pub async fn follow(term: &Term) {
    let changed = |node: &ObjectKey, _: &NodeFacts| {
        // A term begins by queueing every server.
        if term.nodes.is_listed() {
            for key in term.pods.on_node(&node.name) {
                term.queues.servers.add(key);
            }
        }
    };
    let digest = |node| NodeFacts::new(node, &term.rules.nodes);
    let api = Api::<Node>::all(term.client.clone());
    (term.nodes)
        .follow(api, Config::default(), digest, changed)
        .await;
}

#[cfg(test)]
mod tests;
