//! Plans the next steps of the hand-overs on one node.
//!
//! If the scheduler tries an incoming pod while any capacity on its node counts twice, the pod does
//! not fit and loses its nomination. So a node's incoming pods move in batches, each after the last
//! has been bound.

use std::time::Duration;

use roadstead_platform::cluster::ObjectKey;

use crate::controllers::reservations::pod_metadata::PodStage;

/// The scheduler hears of pods in order, but handles bound and unbound ones side by side. This
/// long after one change, it has dealt with that before it gets the next.
pub const SETTLE: Duration = Duration::from_millis(200);
/// A batch waits this long for finished servers' pods to go, before their kept placeholders make
/// way.
const WAIT_FOR_KEPT: Duration = Duration::from_secs(5);
/// No incoming pod holds up the others on its node for longer than this.
const MAX_HOLD_UP: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct NodeSnapshot {
    pub incoming_pods: Vec<IncomingPod>,
    pub kept: Vec<KeptPlaceholder>,
    /// The time since a pod left the node, or a kept placeholder changed.
    pub quiet_time: Duration,
}

#[derive(Debug)]
pub struct IncomingPod {
    pub key: ObjectKey,
    pub stage: PodStage,
    /// How long it has been at its stage.
    pub age: Duration,
    /// This turns `None` once the placeholder is gone, or is no longer waited for.
    pub placeholder: Option<ObjectKey>,
}

#[derive(Debug)]
pub struct KeptPlaceholder {
    pub key: ObjectKey,
    pub stage: PodStage,
    /// The finished server's pod is gone.
    pub is_vacated: bool,
    pub is_over: bool,
}

#[derive(Debug, PartialEq)]
pub enum HandOverStep {
    Nominate(ObjectKey),
    Withdraw(ObjectKey),
    Release(ObjectKey),
    Replace {
        incoming: ObjectKey,
        placeholder: ObjectKey,
    },
    Ungate(ObjectKey),
}

impl IncomingPod {
    fn awaits_scheduler(&self) -> bool {
        self.stage == PodStage::Queued && self.age < MAX_HOLD_UP
    }
}

impl NodeSnapshot {
    pub fn is_busy(&self) -> bool {
        let moves = |it: &IncomingPod| {
            it.awaits_scheduler() || matches!(it.stage, PodStage::Gated | PodStage::Nominated)
        };
        self.incoming_pods.iter().any(moves) || self.kept.iter().any(|it| !it.is_vacated)
    }

    fn at(&self, stage: PodStage) -> impl Iterator<Item = &IncomingPod> {
        self.incoming_pods
            .iter()
            .filter(move |it| it.stage == stage)
    }
}

pub fn plan(snapshot: &NodeSnapshot) -> Vec<HandOverStep> {
    let batch: Vec<_> = snapshot.at(PodStage::Nominated).collect();
    let awaits_scheduler = snapshot
        .incoming_pods
        .iter()
        .any(IncomingPod::awaits_scheduler);
    let make_way = awaits_scheduler || batch.iter().any(|it| it.age >= WAIT_FOR_KEPT);
    let mut moves = Vec::from_iter(snapshot.kept.iter().filter_map(|it| for_kept(it, make_way)));
    if awaits_scheduler {
        return moves;
    }
    let joining = snapshot
        .at(PodStage::Gated)
        .filter(|it| batch.is_empty() || it.age >= MAX_HOLD_UP);
    moves.extend(joining.map(|it| HandOverStep::Nominate(it.key.clone())));
    for incoming in batch.iter().filter(|it| it.age >= SETTLE) {
        moves.extend(
            incoming
                .placeholder
                .clone()
                .map(|placeholder| HandOverStep::Replace {
                    incoming: incoming.key.clone(),
                    placeholder,
                }),
        );
    }
    let counts_twice = batch.iter().any(|it| it.placeholder.is_some())
        || (snapshot.kept.iter()).any(|it| it.stage == PodStage::Nominated && !it.is_vacated);
    let may_land = !counts_twice
        && !moves
            .iter()
            .any(|it| matches!(it, HandOverStep::Nominate(_)));
    if may_land && snapshot.quiet_time >= SETTLE {
        moves.extend(batch.iter().map(|it| HandOverStep::Ungate(it.key.clone())));
    }
    moves
}

fn for_kept(kept: &KeptPlaceholder, make_way: bool) -> Option<HandOverStep> {
    let key = kept.key.clone();
    match (&kept.stage, kept.is_vacated) {
        _ if kept.is_over => Some(HandOverStep::Release(key)),
        // Another pod may have taken the capacity by now.
        (PodStage::Gated, true) => Some(HandOverStep::Release(key)),
        (PodStage::Gated, false) if !make_way => Some(HandOverStep::Nominate(key)),
        // The finished server's pod still holds the capacity itself.
        (PodStage::Nominated, false) if make_way => Some(HandOverStep::Withdraw(key)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use PodStage::{Gated, Nominated, Queued, Unschedulable};

    use super::*;

    /// The incoming pods are `t0`, `t1`, each with its age in seconds and whether its placeholder
    /// exists.
    fn moves(
        incoming_pods: &[(PodStage, u64, bool)],
        kept: &[(PodStage, bool)],
        quiet_time: Duration,
    ) -> String {
        let key = |name: String| ObjectKey::new("", &name);
        let incoming_pods = incoming_pods
            .iter()
            .enumerate()
            .map(|(index, (stage, age, held))| IncomingPod {
                key: key(format!("t{index}")),
                stage: stage.clone(),
                age: Duration::from_secs(*age),
                placeholder: held.then(|| key(format!("p{index}"))),
            });
        let kept = kept.iter().map(|(stage, is_vacated)| KeptPlaceholder {
            key: key("kept".into()),
            stage: stage.clone(),
            is_vacated: *is_vacated,
            is_over: false,
        });
        let snapshot = NodeSnapshot {
            incoming_pods: incoming_pods.collect(),
            kept: kept.collect(),
            quiet_time,
        };
        let words = plan(&snapshot).into_iter().map(|it| match it {
            HandOverStep::Nominate(pod) => format!("nominate {}", pod.name),
            HandOverStep::Withdraw(pod) => format!("withdraw {}", pod.name),
            HandOverStep::Release(placeholder) | HandOverStep::Replace { placeholder, .. } => {
                format!("delete {}", placeholder.name)
            }
            HandOverStep::Ungate(pod) => format!("ungate {}", pod.name),
        });
        words.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn incoming_pods_move_in_batches_and_land_only_when_nothing_counts_twice() {
        for (incoming_pods, expected) in [
            (
                vec![(Gated, 0, true), (Gated, 0, true)],
                "nominate t0, nominate t1",
            ),
            (vec![(Nominated, 0, true)], ""),
            (vec![(Nominated, 1, true), (Gated, 1, true)], "delete p0"),
            (
                vec![(Nominated, 1, false), (Nominated, 1, true)],
                "delete p1",
            ),
            (vec![(Nominated, 1, false), (Gated, 1, true)], "ungate t0"),
            (vec![(Queued, 1, false), (Gated, 1, true)], ""),
            (vec![(Queued, 10, false), (Gated, 1, true)], "nominate t1"),
            (
                vec![(Unschedulable(String::new()), 0, false), (Gated, 0, true)],
                "nominate t1",
            ),
            (
                vec![(Nominated, 11, false), (Gated, 10, true)],
                "nominate t1",
            ),
        ] {
            assert_eq!(
                moves(&incoming_pods, &[], SETTLE),
                expected,
                "{incoming_pods:?}"
            );
        }
        assert_eq!(moves(&[(Nominated, 1, false)], &[], Duration::ZERO), "");
    }

    #[test]
    fn a_kept_placeholder_delays_a_batch_but_never_stops_it() {
        for (incoming_pods, kept, expected) in [
            (vec![], (Gated, false), "nominate kept"),
            (vec![], (Gated, true), "delete kept"),
            (vec![(Nominated, 1, false)], (Gated, false), "nominate kept"),
            (vec![(Nominated, 1, false)], (Nominated, false), ""),
            (vec![(Nominated, 1, false)], (Nominated, true), "ungate t0"),
            (
                vec![(Nominated, 5, false)],
                (Nominated, false),
                "withdraw kept",
            ),
            (vec![(Nominated, 6, false)], (Gated, false), "ungate t0"),
            (vec![(Queued, 0, false)], (Gated, false), ""),
        ] {
            let said = moves(&incoming_pods, std::slice::from_ref(&kept), SETTLE);
            assert_eq!(said, expected, "{incoming_pods:?} {kept:?}");
        }
    }
}
