//! Simulates the scheduling of pending pods, since they come before any new pod.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;

use super::node_cache::RemainingCapacity;
use super::objects::node::Node;
use super::objects::pod::{Placement, Pod, SchedulingInfo};

/// This bounds the cost of a long queue. Each try of one pod on one node counts once.
const MAX_TRIES: u32 = 200_000;

/// A node as one query sees it. Only the nodes that the query changes are copied.
pub type SimulatedNode<'a> = Option<(&'a Node, Cow<'a, RemainingCapacity>)>;

/// Puts each pod on the first node that takes it, the highest priority first. Returns each pod with
/// whether it fitted, or with `None` if the tries ran out before that was known.
pub fn schedule<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    nodes: &mut [SimulatedNode<'_>],
) -> Vec<(&'a Pod, &'a SchedulingInfo, Option<bool>)> {
    let mut waiting: Vec<_> = pods
        .filter_map(|pod| match &pod.placement {
            Placement::Pending(scheduling) => Some((pod, &**scheduling, None)),
            _ => None,
        })
        .collect();
    waiting.sort_by_key(|(_, scheduling, _)| Reverse(scheduling.priority));
    // For pods with the same requests and filter, this is the first node that may still take one.
    let mut cursors = HashMap::new();
    // This does the same for pods that also have the same ports.
    let mut port_cursors = HashMap::new();
    let mut tries = 0;
    for (pod, scheduling, scheduled) in &mut waiting {
        let (pod, scheduling): (&Pod, &SchedulingInfo) = (*pod, *scheduling);
        let cursor: &mut usize = cursors
            .entry((&pod.effective_requests, &scheduling.filter))
            .or_default();
        let with_ports = (&pod.effective_requests, &scheduling.filter, &pod.ports);
        let port_cursor: &mut usize = port_cursors.entry(with_ports).or_default();
        *scheduled = Some(false);
        let start = if scheduling.is_modelled {
            usize::max(*cursor, *port_cursor)
        } else {
            nodes.len()
        };
        for (index, simulated) in nodes.iter_mut().enumerate().skip(start) {
            if tries == MAX_TRIES {
                *scheduled = None;
                break;
            }
            tries += 1;
            *port_cursor = index;
            let open = simulated.as_mut().filter(|(node, remaining)| {
                (pod.effective_requests.iter())
                    .all(|(name, amount)| remaining.free.get(name) >= Some(amount))
                    && scheduling.filter.excludes(node).is_none()
            });
            match open {
                // Another pod of the kind may have other ports, so the cursor stays.
                Some((_, remaining))
                    if pod
                        .ports
                        .iter()
                        .any(|it| it.is_taken(&remaining.used_ports)) => {}
                Some((_, remaining)) => {
                    remaining.to_mut().add_pod(pod);
                    *scheduled = Some(true);
                    break;
                }
                None => *cursor += usize::from(index == *cursor),
            }
        }
    }
    waiting
}
