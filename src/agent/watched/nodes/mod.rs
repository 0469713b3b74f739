//! What the agent needs to know of a node.

mod address;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use roadstead_model::resources::agent_settings::DRAIN_TAINTS;
use roadstead_model::resources::game_server::Address;
pub use roadstead_model::resources::game_server::NODE_CORDONED;
use roadstead_platform::cluster::{ObjectKey, SharedCache};

use self::address::AddressKind;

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
pub struct NodeSummary {
    /// The address that players are given, or why there is none.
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

impl NodeSummary {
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
    pub fn reason_to_withhold(node: Option<&Self>) -> Option<&'static str> {
        match node {
            None => Some(NODE_DELETED),
            Some(node) if !node.ready => Some(NODE_NOT_READY),
            Some(node) => node.cordoned.then_some(NODE_CORDONED),
        }
    }
}

impl NodeRules {
    /// Ranks an address by the operator's preference. Lower is better.
    pub fn rank(&self, address: &str, among: &[Address]) -> usize {
        let typed = || among.iter().filter(|it| it.address == address);
        (self.address_preference.iter())
            .position(|kind| typed().any(|it| kind.matches(it)))
            .unwrap_or(usize::MAX)
    }
}

/// The nodes of the cluster. Only the leader watches them.
#[derive(Default)]
pub struct Nodes(SharedCache<NodeSummary>);

impl Nodes {
    pub fn get(&self, name: &str) -> Option<Arc<NodeSummary>> {
        self.0.get(&ObjectKey::new("", name))
    }

    /// Says why no match should begin on that node, if there is a reason.
    pub fn trouble_with(&self, name: &str) -> Option<&'static str> {
        NodeSummary::reason_to_withhold(self.get(name).as_deref())
    }

    /// Counts the nodes that add to the supply of host ports.
    pub fn count_schedulable(&self) -> u32 {
        let count = self
            .0
            .read(|nodes| nodes.values().filter(|it| it.takes_pods).count());
        u32::try_from(count).unwrap_or(u32::MAX)
    }

    pub async fn listed(&self) {
        self.0.listed().await;
    }

    /// Runs until dropped. `changed` hears the name of each node that changes after the first list.
    pub async fn follow(&self, client: kube::Client, rules: &NodeRules, changed: impl Fn(&str)) {
        let summarize = |node| NodeSummary::new(node, rules);
        let announce = |node: &ObjectKey, _: &NodeSummary| {
            if self.0.is_listed() {
                changed(&node.name);
            }
        };
        let api = Api::<Node>::all(client);
        self.0
            .follow(api, Config::default(), summarize, announce)
            .await;
    }
}

#[cfg(test)]
mod tests;
