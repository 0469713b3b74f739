//! The next moves on one node.
//!
//! A taker that the scheduler tries while any room of its node counts twice does not fit, and
//! loses its nomination. So a node's takers move in batches, each after the last has landed.

use std::time::Duration;

use crate::agent::key::ObjectKey;
use crate::agent::reservations::marks::Stage;

/// The scheduler hears of pods in order, but handles bound and unbound ones side by side. This
/// long after one change, it has dealt with that before it gets the next.
pub const SETTLE: Duration = Duration::from_millis(200);
/// How long a batch waits for finished servers' pods to go, before their kept rooms make way.
const WAIT_FOR_KEPT: Duration = Duration::from_secs(5);
/// No taker holds up the others on its node for longer.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Scene {
    pub takers: Vec<Taker>,
    pub kept: Vec<KeptRoom>,
    /// The time since a pod left the node, or a kept room changed.
    pub calm: Duration,
}

#[derive(Debug)]
pub struct Taker {
    pub key: ObjectKey,
    pub stage: Stage,
    /// At its stage.
    pub age: Duration,
    /// Until that is gone, or is no longer waited for.
    pub placeholder: Option<ObjectKey>,
}

#[derive(Debug)]
pub struct KeptRoom {
    pub key: ObjectKey,
    pub stage: Stage,
    /// The finished server's pod is gone.
    pub is_vacated: bool,
    pub is_over: bool,
}

#[derive(Debug, PartialEq)]
pub enum Move {
    Nominate(ObjectKey),
    Withdraw(ObjectKey),
    Release(ObjectKey),
    Replace {
        taker: ObjectKey,
        placeholder: ObjectKey,
    },
    Ungate(ObjectKey),
}

impl Taker {
    fn is_landing(&self) -> bool {
        self.stage == Stage::Queued && self.age < PATIENCE
    }
}

impl Scene {
    pub fn is_busy(&self) -> bool {
        let moves =
            |it: &Taker| it.is_landing() || matches!(it.stage, Stage::Gated | Stage::Nominated);
        self.takers.iter().any(moves) || self.kept.iter().any(|it| !it.is_vacated)
    }

    fn at(&self, stage: Stage) -> impl Iterator<Item = &Taker> {
        self.takers.iter().filter(move |it| it.stage == stage)
    }
}

pub fn plan(scene: &Scene) -> Vec<Move> {
    let batch: Vec<_> = scene.at(Stage::Nominated).collect();
    let is_landing = scene.takers.iter().any(Taker::is_landing);
    let make_way = is_landing || batch.iter().any(|it| it.age >= WAIT_FOR_KEPT);
    let mut moves = Vec::from_iter(scene.kept.iter().filter_map(|it| for_kept(it, make_way)));
    if is_landing {
        return moves;
    }
    let joining = scene
        .at(Stage::Gated)
        .filter(|it| batch.is_empty() || it.age >= PATIENCE);
    moves.extend(joining.map(|it| Move::Nominate(it.key.clone())));
    for taker in batch.iter().filter(|it| it.age >= SETTLE) {
        moves.extend(taker.placeholder.clone().map(|placeholder| Move::Replace {
            taker: taker.key.clone(),
            placeholder,
        }));
    }
    let counts_twice = batch.iter().any(|it| it.placeholder.is_some())
        || (scene.kept.iter()).any(|it| it.stage == Stage::Nominated && !it.is_vacated);
    let may_land = !counts_twice && !moves.iter().any(|it| matches!(it, Move::Nominate(_)));
    if may_land && scene.calm >= SETTLE {
        moves.extend(batch.iter().map(|it| Move::Ungate(it.key.clone())));
    }
    moves
}

fn for_kept(room: &KeptRoom, make_way: bool) -> Option<Move> {
    let key = room.key.clone();
    match (&room.stage, room.is_vacated) {
        _ if room.is_over => Some(Move::Release(key)),
        // Another pod may have the room by now.
        (Stage::Gated, true) => Some(Move::Release(key)),
        (Stage::Gated, false) if !make_way => Some(Move::Nominate(key)),
        // The finished server's pod still holds the room itself.
        (Stage::Nominated, false) if make_way => Some(Move::Withdraw(key)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use Stage::{Gated, Nominated, Queued, Unschedulable};

    use super::*;

    /// Takers are `t0`, `t1`, each with its age in seconds and whether its placeholder exists.
    fn moves(takers: &[(Stage, u64, bool)], kept: &[(Stage, bool)], calm: Duration) -> String {
        let key = |name: String| ObjectKey::new("", &name);
        let takers = takers
            .iter()
            .enumerate()
            .map(|(index, (stage, age, held))| Taker {
                key: key(format!("t{index}")),
                stage: stage.clone(),
                age: Duration::from_secs(*age),
                placeholder: held.then(|| key(format!("p{index}"))),
            });
        let kept = kept.iter().map(|(stage, is_vacated)| KeptRoom {
            key: key("kept".into()),
            stage: stage.clone(),
            is_vacated: *is_vacated,
            is_over: false,
        });
        let scene = Scene {
            takers: takers.collect(),
            kept: kept.collect(),
            calm,
        };
        let words = plan(&scene).into_iter().map(|it| match it {
            Move::Nominate(pod) => format!("nominate {}", pod.name),
            Move::Withdraw(pod) => format!("withdraw {}", pod.name),
            Move::Release(placeholder) | Move::Replace { placeholder, .. } => {
                format!("delete {}", placeholder.name)
            }
            Move::Ungate(pod) => format!("ungate {}", pod.name),
        });
        words.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn takers_move_in_batches_and_land_only_when_nothing_counts_twice() {
        for (takers, expected) in [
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
            assert_eq!(moves(&takers, &[], SETTLE), expected, "{takers:?}");
        }
        assert_eq!(moves(&[(Nominated, 1, false)], &[], Duration::ZERO), "");
    }

    #[test]
    fn a_kept_room_delays_a_batch_but_never_stops_it() {
        for (takers, kept, expected) in [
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
            let said = moves(&takers, std::slice::from_ref(&kept), SETTLE);
            assert_eq!(said, expected, "{takers:?} {kept:?}");
        }
    }
}
