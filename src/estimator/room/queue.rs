//! Gives room to the pods that wait for a node, since they come before any new one.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;

use super::cache::Space;
use super::objects::{Node, Place, Pod, Wait};

/// How often one query may try a waiting pod on a node. It bounds the cost of a long queue.
const MAX_TRIES: u32 = 200_000;

/// A node as one query sees it. Only the nodes that the query changes are copied.
pub type Berth<'a> = Option<(&'a Node, Cow<'a, Space>)>;

/// Puts each pod on the first node that takes it, the highest priority first. Returns each with
/// whether it found room, or `None` if the tries ran out before that was known.
pub fn seat<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    berths: &mut [Berth<'_>],
) -> Vec<(&'a Pod, &'a Wait, Option<bool>)> {
    let mut waiting: Vec<_> = pods
        .filter_map(|pod| match &pod.place {
            Place::Queue(wait) => Some((pod, &**wait, None)),
            _ => None,
        })
        .collect();
    waiting.sort_by_key(|(_, wait, _)| Reverse(wait.priority));
    // For each kind of pod, the first node that may still take one.
    let mut cursors = HashMap::new();
    // The same for those of a kind that also share their ports.
    let mut port_cursors = HashMap::new();
    let mut tries = 0;
    for (pod, wait, seated) in &mut waiting {
        let (pod, wait): (&Pod, &Wait) = (*pod, *wait);
        let cursor: &mut usize = cursors.entry((&pod.needs, &wait.filter)).or_default();
        let with_ports = (&pod.needs, &wait.filter, &pod.ports);
        let port_cursor: &mut usize = port_cursors.entry(with_ports).or_default();
        *seated = Some(false);
        let start = if wait.follows_the_count {
            usize::max(*cursor, *port_cursor)
        } else {
            berths.len()
        };
        for (index, berth) in berths.iter_mut().enumerate().skip(start) {
            if tries == MAX_TRIES {
                *seated = None;
                break;
            }
            tries += 1;
            *port_cursor = index;
            let open = berth.as_mut().filter(|(node, space)| {
                (pod.needs.iter()).all(|(name, amount)| space.free.get(name) >= Some(amount))
                    && wait.filter.excludes(node).is_none()
            });
            match open {
                // Another pod of the kind may have other ports, so the cursor stays.
                Some((_, space)) if pod.ports.iter().any(|it| it.is_taken(&space.used_ports)) => {}
                Some((_, space)) => {
                    space.to_mut().take(pod);
                    *seated = Some(true);
                    break;
                }
                None => *cursor += usize::from(index == *cursor),
            }
        }
    }
    waiting
}
