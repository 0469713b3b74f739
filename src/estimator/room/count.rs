//! Counts, node by node, how many more copies of a pod fit. No I/O.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::admission::Bound;
use super::amounts::{Amounts, times};
use super::cache::{Company, Snapshot, Space};
use super::candidate::Candidate;
use super::objects::{Node, Pod};
use super::queue::{self, Berth};
use super::selection::Exclusion;
use crate::proto::estimator::Room;

const HOST_PORTS: &str = "hostPorts";

/// An admitted pod, and all that its count needs besides the snapshot.
pub struct Inquiry {
    pub candidate: Candidate,
    /// The key of the fleet whose server it is, or empty.
    pub fleet: Box<str>,
    pub company: Company,
    /// What admission allows, however many nodes there are. `None` is unlimited.
    pub admitted: Option<Bound>,
    pub node_pool: Option<(String, String)>,
    pub below_max_replicas: Option<u32>,
}

/// What stops each node from taking one more.
#[derive(Default)]
struct Tally<'a> {
    full: BTreeMap<&'a str, u32>,
    excluded: BTreeMap<Exclusion, u32>,
}

pub fn count(inquiry: &Inquiry, snapshot: &Snapshot) -> Room {
    let mut berths: Vec<Berth> = (snapshot.nodes.iter())
        .map(|it| {
            it.as_ref()
                .map(|(node, space)| (&**node, Cow::Borrowed(space)))
        })
        .collect();
    let mut unmodelled = BTreeSet::from_iter(inquiry.candidate.spec.unmodelled());
    unmodelled.extend(inquiry.company.is_repelled.then_some("podAntiAffinity"));
    let mut room = Room {
        placed: inquiry.company.servers,
        with_more_nodes: inquiry.admitted.as_ref().map(|it| it.pods),
        below_max_replicas: inquiry.below_max_replicas,
        ..Room::default()
    };
    let needs = inquiry.candidate.spec.needs();
    unmodelled.extend(inquiry.serve_the_queue(&needs, &mut berths, &mut room));

    let (on_nodes, tally) = inquiry.fill_nodes(&needs, &berths);
    room.fits = on_nodes;
    (room.limited_by, room.message) = tally.verdict();
    room.nodes = tally
        .by_name()
        .map(|(name, nodes)| (name.to_owned(), nodes))
        .collect();
    let supply = inquiry
        .port_supply(snapshot)
        .filter(|it| it.pods < on_nodes);
    for bound in supply.iter().chain(&inquiry.admitted) {
        if bound.pods <= room.fits {
            (room.fits, room.limited_by) = (bound.pods, bound.limited_by.to_owned());
            room.message.clone_from(&bound.message);
        }
    }
    if inquiry.may_waste_ports() && (supply.is_some() || tally.full.contains_key(HOST_PORTS)) {
        unmodelled.insert(HOST_PORTS);
    }
    room.reserved = room.reserved.min(room.fits);
    room.unmodelled = unmodelled.into_iter().map(str::to_owned).collect();
    room
}

impl Inquiry {
    /// Other workloads' pods go first, while the fleet's placeholders still keep them out. Then the
    /// placeholders make way, and the fleet's own waiting servers are seated. Returns the names of what
    /// only the scheduler can settle.
    fn serve_the_queue(
        &self,
        needs: &Amounts,
        berths: &mut [Berth<'_>],
        room: &mut Room,
    ) -> Vec<&'static str> {
        let waiting = || self.company.queue.iter().map(|pod| &**pod);
        let is_own = |pod: &Pod| pod.serves(&self.fleet) || pod.holds_for(&self.fleet);
        // A server is gated while it takes over from a placeholder, which others count instead.
        let foreign = queue::seat(waiting().filter(|it| !is_own(it) && !it.is_gated()), berths);
        let mut is_certain = foreign.iter().all(|(_, _, seated)| *seated == Some(false));

        for (index, placeholder) in &self.company.placeholders {
            if let Some((_, space)) = &mut berths[*index] {
                space.to_mut().give_back(placeholder);
                room.reserved += u32::from(!placeholder.leaving);
            }
        }
        let mut is_contradicted = false;
        let own = waiting().filter(|it| it.serves(&self.fleet));
        for (pod, wait, seated) in queue::seat(own, berths) {
            is_certain &= seated.is_some();
            room.stuck += u32::from(wait.unschedulable);
            if seated == Some(true) {
                room.placed += 1;
                room.reserved = room.reserved.saturating_sub(1);
                // What a server of an earlier template leaves depends on where it goes.
                is_certain &= pod.needs == *needs;
                // The scheduler has yet to try again, or has a rule that cannot be seen from here.
                is_contradicted |= wait.unschedulable;
            }
        }
        let doubts = [
            (!is_certain).then_some("pendingPods"),
            is_contradicted.then_some("stuckServers"),
        ];
        doubts.into_iter().flatten().collect()
    }

    fn fill_nodes<'a>(&self, needs: &'a Amounts, berths: &[Berth<'_>]) -> (u32, Tally<'a>) {
        let filter = self.candidate.spec.filter();
        let (mut total, mut tally) = (0_u32, Tally::default());
        for (node, space) in berths.iter().flatten() {
            let withheld = (node.withheld && !self.fleet.is_empty()).then_some(Exclusion::Cordoned);
            match filter.excludes(node).or(withheld) {
                Some(exclusion) => *tally.excluded.entry(exclusion).or_default() += 1,
                None => {
                    let (pods, scarcest) = self.fill_node(needs, space);
                    total = total.saturating_add(pods);
                    *tally.full.entry(scarcest).or_default() += 1;
                }
            }
        }
        (total, tally)
    }

    fn fill_node<'a>(&self, needs: &'a Amounts, space: &Space) -> (u32, &'a str) {
        let (fixed, used) = (&self.candidate.fixed_ports, &space.used_ports);
        let by_resource = (needs.iter())
            .map(|(name, each)| (times(space.free.get(name).unwrap_or(0), each), name));
        let by_fixed_port = fixed.iter().map(|it| u32::from(!it.is_taken(used)));
        let by_range = self
            .candidate
            .draws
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
    fn port_supply(&self, snapshot: &Snapshot) -> Option<Bound> {
        let working =
            || (snapshot.nodes.iter().flatten()).filter(|it| it.0.ready && !it.0.withheld);
        let in_pool = |node: &Node| {
            (self.node_pool.as_ref()).is_none_or(|(key, value)| node.labels.get(key) == Some(value))
        };
        let servers = self.candidate.draws.iter().map(|draw| {
            let nodes = working().filter(|it| in_pool(&it.0)).count().max(1) as u64;
            let placed = working().map(|it| draw.supplied(&it.1.used_ports));
            let waiting = self.company.queue.iter().map(|it| draw.supplied(&it.ports));
            let given: u64 = placed.chain(waiting).sum();
            let left = (nodes * u64::from(draw.range_length())).saturating_sub(given);
            u32::try_from(left / u64::from(draw.numbers_per_server())).unwrap_or(u32::MAX)
        });
        servers.min().map(|pods| Bound {
            pods,
            limited_by: HOST_PORTS,
            message: format!("the agent's port ranges have numbers for {pods} more"),
        })
    }

    /// The count packs blocks tightly, and takes ranges to be apart.
    fn may_waste_ports(&self) -> bool {
        let draws = &self.candidate.draws;
        draws.iter().enumerate().any(|(index, draw)| {
            draw.blocks.iter().any(|length| *length > 1)
                || (draws[..index].iter()).any(|it| it.first <= draw.last && draw.first <= it.last)
        })
    }
}

impl Tally<'_> {
    /// What fills most nodes comes first. Exclusions follow, the narrowest miss first.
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

    fn verdict(&self) -> (String, String) {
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
