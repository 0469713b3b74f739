//! Counts, node by node, how many more copies of a pod fit. It does no I/O.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use roadstead_proto::estimator::Room;

use super::admission::PodLimit;
use super::candidate::CandidatePod;
use super::node_cache::{RelatedPods, RemainingCapacity, Snapshot};
use super::objects::amounts::{Amounts, copies_that_fit};
use super::objects::node::Node;
use super::objects::pod::Pod;
use super::objects::selection::Exclusion;
use super::pending::{self, SimulatedNode};

const HOST_PORTS: &str = "hostPorts";

/// An admitted pod, and all that its count needs besides the snapshot.
pub struct RoomQuery {
    pub candidate: CandidatePod,
    /// This is the key of the pod's fleet, and is empty if the pod is not a server.
    pub fleet: Box<str>,
    pub related_pods: RelatedPods,
    /// Admission allows no more than this, however many nodes there are. `None` means no limit.
    pub admission_limit: Option<PodLimit>,
    pub node_pool: Option<(String, String)>,
    pub below_max_replicas: Option<u32>,
}

/// Counts the nodes by what stops each from taking one more pod.
#[derive(Default)]
struct LimitsByNode<'a> {
    full: BTreeMap<&'a str, u32>,
    excluded: BTreeMap<Exclusion, u32>,
}

pub fn count(query: &RoomQuery, snapshot: &Snapshot) -> Room {
    let mut nodes: Vec<SimulatedNode> = (snapshot.nodes.iter())
        .map(|it| {
            it.as_ref()
                .map(|(node, remaining)| (&**node, Cow::Borrowed(remaining)))
        })
        .collect();
    let mut unmodelled = BTreeSet::from_iter(query.candidate.spec.unmodelled());
    unmodelled.extend(
        query
            .related_pods
            .may_match_anti_affinity
            .then_some("podAntiAffinity"),
    );
    let mut room = Room {
        placed: query.related_pods.servers,
        with_more_nodes: query.admission_limit.as_ref().map(|it| it.pods),
        below_max_replicas: query.below_max_replicas,
        ..Room::default()
    };
    let requests = query.candidate.spec.effective_requests();
    unmodelled.extend(query.schedule_pending_pods(&requests, &mut nodes, &mut room));

    let (on_nodes, limits) = query.fill_nodes(&requests, &nodes);
    room.fits = on_nodes;
    (room.limited_by, room.message) = limits.limiting_factor();
    room.nodes = limits
        .by_name()
        .map(|(name, nodes)| (name.to_owned(), nodes))
        .collect();
    let port_limit = query
        .port_range_limit(snapshot)
        .filter(|it| it.pods < on_nodes);
    for limit in port_limit.iter().chain(&query.admission_limit) {
        if limit.pods <= room.fits {
            (room.fits, room.limited_by) = (limit.pods, limit.limited_by.to_owned());
            room.message.clone_from(&limit.message);
        }
    }
    if query.may_waste_ports() && (port_limit.is_some() || limits.full.contains_key(HOST_PORTS)) {
        unmodelled.insert(HOST_PORTS);
    }
    room.reserved = room.reserved.min(room.fits);
    room.unmodelled = unmodelled.into_iter().map(str::to_owned).collect();
    room
}

impl RoomQuery {
    /// Schedules other workloads' pods first, while the fleet's placeholders still keep them out.
    /// Then it removes the placeholders and schedules the fleet's own pending servers. Returns the
    /// names of what only the real scheduler can settle.
    fn schedule_pending_pods(
        &self,
        requests: &Amounts,
        nodes: &mut [SimulatedNode<'_>],
        room: &mut Room,
    ) -> Vec<&'static str> {
        let waiting = || self.related_pods.pending.iter().map(|pod| &**pod);
        let is_own =
            |pod: &Pod| pod.is_server_of(&self.fleet) || pod.is_placeholder_of(&self.fleet);
        // A server is gated while it takes over from a placeholder, and only the placeholder
        // counts.
        let foreign =
            pending::schedule(waiting().filter(|it| !is_own(it) && !it.is_gated()), nodes);
        let mut is_certain = foreign
            .iter()
            .all(|(_, _, scheduled)| *scheduled == Some(false));

        for (index, placeholder) in &self.related_pods.placeholders {
            if let Some((_, remaining)) = &mut nodes[*index] {
                remaining.to_mut().remove_pod(placeholder);
                room.reserved += u32::from(!placeholder.terminating);
            }
        }
        let mut is_contradicted = false;
        let own = waiting().filter(|it| it.is_server_of(&self.fleet));
        for (pod, scheduling, scheduled) in pending::schedule(own, nodes) {
            is_certain &= scheduled.is_some();
            room.stuck += u32::from(scheduling.unschedulable);
            if scheduled == Some(true) {
                room.placed += 1;
                room.reserved = room.reserved.saturating_sub(1);
                // If the server has an earlier template, what is left depends on which node it
                // gets.
                is_certain &= pod.effective_requests == *requests;
                // The scheduler has yet to try again, or has a rule that cannot be seen from here.
                is_contradicted |= scheduling.unschedulable;
            }
        }
        let unmodelled = [
            (!is_certain).then_some("pendingPods"),
            is_contradicted.then_some("stuckServers"),
        ];
        unmodelled.into_iter().flatten().collect()
    }

    fn fill_nodes<'a>(
        &self,
        requests: &'a Amounts,
        nodes: &[SimulatedNode<'_>],
    ) -> (u32, LimitsByNode<'a>) {
        let filter = self.candidate.spec.filter();
        let (mut total, mut limits) = (0_u32, LimitsByNode::default());
        for (node, remaining) in nodes.iter().flatten() {
            let withheld = (node.withheld && !self.fleet.is_empty()).then_some(Exclusion::Cordoned);
            match filter.excludes(node).or(withheld) {
                Some(exclusion) => *limits.excluded.entry(exclusion).or_default() += 1,
                None => {
                    let (pods, scarcest) = self.fill_node(requests, remaining);
                    total = total.saturating_add(pods);
                    *limits.full.entry(scarcest).or_default() += 1;
                }
            }
        }
        (total, limits)
    }

    fn fill_node<'a>(
        &self,
        requests: &'a Amounts,
        remaining: &RemainingCapacity,
    ) -> (u32, &'a str) {
        let (fixed, used) = (&self.candidate.fixed_ports, &remaining.used_ports);
        let by_resource = (requests.iter()).map(|(name, each)| {
            (
                copies_that_fit(remaining.free.get(name).unwrap_or(0), each),
                name,
            )
        });
        let by_fixed_port = fixed.iter().map(|it| u32::from(!it.is_taken(used)));
        let by_range = self
            .candidate
            .port_demands
            .iter()
            .map(|it| it.servers_that_fit(used));
        let by_port = by_fixed_port.chain(by_range).map(|pods| (pods, HOST_PORTS));
        by_resource
            .chain(by_port)
            .min_by_key(|it| it.0)
            .unwrap_or_default()
    }

    /// The agent gives each number to as many servers as it counts nodes, whatever their protocols.
    /// A server of any fleet has its numbers before it has a node.
    fn port_range_limit(&self, snapshot: &Snapshot) -> Option<PodLimit> {
        let working =
            || (snapshot.nodes.iter().flatten()).filter(|it| it.0.ready && !it.0.withheld);
        let in_pool = |node: &Node| {
            (self.node_pool.as_ref()).is_none_or(|(key, value)| node.labels.get(key) == Some(value))
        };
        let servers = self.candidate.port_demands.iter().map(|demand| {
            let nodes = working().filter(|it| in_pool(&it.0)).count().max(1) as u64;
            let placed = working().map(|it| demand.assigned_by_agent(&it.1.used_ports));
            let waiting = self
                .related_pods
                .pending
                .iter()
                .map(|it| demand.assigned_by_agent(&it.ports));
            let given: u64 = placed.chain(waiting).sum();
            let left = (nodes * u64::from(demand.range_length())).saturating_sub(given);
            u32::try_from(left / u64::from(demand.numbers_per_server())).unwrap_or(u32::MAX)
        });
        servers.min().map(|pods| PodLimit {
            pods,
            limited_by: HOST_PORTS,
            message: format!("the agent's port ranges have numbers for {pods} more"),
        })
    }

    /// The count may be too high, since it assumes that blocks pack tightly and ranges do not
    /// overlap.
    fn may_waste_ports(&self) -> bool {
        let port_demands = &self.candidate.port_demands;
        port_demands.iter().enumerate().any(|(index, demand)| {
            demand.blocks.iter().any(|length| *length > 1)
                || (port_demands[..index].iter())
                    .any(|it| it.first <= demand.last && demand.first <= it.last)
        })
    }
}

impl LimitsByNode<'_> {
    /// Lists first the resource that fills the most nodes. Exclusions follow, starting with the one
    /// that came closest to a fit.
    fn by_name(&self) -> impl Iterator<Item = (&str, u32)> {
        let mut ranked: Vec<(&str, u32)> =
            self.full.iter().map(|(name, it)| (*name, *it)).collect();
        ranked.sort_by_key(|(_, nodes)| Reverse(*nodes));
        ranked.extend(
            self.excluded
                .iter()
                .rev()
                .map(|(why, nodes)| (why.as_str(), *nodes)),
        );
        ranked.into_iter()
    }

    fn limiting_factor(&self) -> (String, String) {
        let Some((first, _)) = self.by_name().next() else {
            return ("nodes".into(), "there are no nodes".into());
        };
        let parts = self.by_name().map(|(name, nodes)| match nodes {
            1 => format!("{name} on 1 node"),
            _ => format!("{name} on {nodes} nodes"),
        });
        (first.into(), Vec::from_iter(parts).join(", "))
    }
}
