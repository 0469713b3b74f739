//! Passes room from placeholders to servers' pods, with no moment at which it is free.
//!
//! The scheduler keeps pods of the same or a lower priority out of the room of a pod that is
//! nominated to a node. The kubelet knows nothing of nominations, so it never sees two pods in one
//! place. A taker is made with a gate, and then:
//!
//! 1. It is nominated to its placeholder's node. The room counts twice.
//! 2. The placeholder is deleted.
//! 3. The gate is lifted, and the scheduler tries the nominated node first.

mod plan;

use std::time::Duration;

use futures::StreamExt;
use kube::api::{Patch, PatchParams};
pub(super) use plan::SETTLE;
use plan::{KeptRoom, Move, Scene, Taker, plan};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::board::Board;
use super::marks::{GATE, Role, RoomPod};
use super::{pods, release, wake_pending_servers};
use crate::agent::driver::{ApiFailure, ask};
use crate::agent::index::FleetKey;
use crate::agent::key::ObjectKey;
use crate::agent::term::Term;

const BUSY_PACE: Duration = Duration::from_millis(50);
const IDLE_PACE: Duration = Duration::from_secs(1);
/// For each node.
const CONCURRENT_WRITES: usize = 8;
/// A finished server's pod that stays longer than this is stuck, and its room is not waited for.
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(300);

pub async fn step(term: &Term, node: ObjectKey) -> anyhow::Result<()> {
    let (scene, vacated) = survey(term, &mut term.rooms.board.lock(), &node.name);
    for fleet in vacated {
        wake_pending_servers(term, &fleet);
    }
    if !scene.takers.is_empty() || !scene.kept.is_empty() {
        let pace = if scene.is_busy() {
            BUSY_PACE
        } else {
            IDLE_PACE
        };
        term.rooms.node_queue.add_after(node.clone(), pace);
    }
    let writes = Vec::from_iter(
        plan(&scene)
            .into_iter()
            .map(|it| make(term, &node.name, it)),
    );
    let writes = futures::stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
    let outcomes: Vec<_> = writes.collect().await;
    Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
}

/// Also returns the fleets for which a kept room has just become free.
fn survey(term: &Term, board: &mut Board, node: &str) -> (Scene, Vec<FleetKey>) {
    let (now, keys, mut vacated) = (Instant::now(), board.moving_on(node), Vec::new());
    for key in &keys {
        if let Some(entry) = board.get(key).filter(|it| it.vacated.is_none())
            && let Role::Placeholder {
                fleet,
                kept: Some(kept),
                ..
            } = &entry.pod.role
            && (term.pods.get(&ObjectKey::new(&key.namespace, &kept.from))).is_none()
        {
            vacated.push(FleetKey::new(&key.namespace, fleet));
            board.note_vacated(key, now);
        }
    }
    let mut scene = Scene {
        calm: board.calm_on(node, now),
        ..Scene::default()
    };
    let (mut spoken_for, mut over) = (None, Vec::new());
    for entry in keys.iter().filter_map(|key| board.get(key)) {
        let (key, stage, age) = (
            entry.pod.key.clone(),
            entry.pod.stage.clone(),
            now - entry.since,
        );
        let Some(kept) = entry.pod.kept() else {
            let placeholder = entry.pod.taken().filter(|it| board.is_in_the_way(it, now));
            scene.takers.push(Taker {
                key,
                stage,
                age,
                placeholder,
            });
            continue;
        };
        let is_late = entry
            .vacated
            .map_or(age >= LONGEST_WAIT_FOR_ROOM, |at| now - at >= kept.span);
        let is_over = entry.released
            || (is_late
                && !spoken_for
                    .get_or_insert_with(|| board.spoken_for(now))
                    .contains(&key));
        over.extend(is_over.then(|| key.clone()));
        let is_vacated = entry.vacated.is_some();
        scene.kept.push(KeptRoom {
            key,
            stage,
            is_vacated,
            is_over,
        });
    }
    // Under the same lock, so that no server claims one in between.
    for key in over {
        board.mark_released(&key);
    }
    (scene, vacated)
}

async fn make(term: &Term, node: &str, step: Move) -> Result<(), ApiFailure> {
    let (pod, outcome) = match &step {
        Move::Nominate(pod) => (pod, nominate(term, pod, json!(node)).await),
        Move::Withdraw(pod) => return nominate(term, pod, Value::Null).await,
        Move::Release(placeholder) => return release(term, placeholder).await,
        Move::Replace { taker, placeholder } => (taker, release(term, placeholder).await),
        Move::Ungate(pod) => return ungate(term, pod).await,
    };
    match outcome {
        Err(failure) if matches!(failure.code, Some(400 | 403 | 422)) => {
            tracing::warn!(%pod, cause = failure.message, "cannot protect a hand-over");
            give_way(term, pod).await
        }
        outcome => outcome,
    }
}

/// Where a policy forbids a step, a server still gets its chance at the room.
async fn give_way(term: &Term, pod: &ObjectKey) -> Result<(), ApiFailure> {
    let taken = term
        .rooms
        .board
        .lock()
        .get(pod)
        .and_then(|it| it.pod.taken());
    let Some(placeholder) = taken else {
        return release(term, pod).await;
    };
    ungate(term, pod).await?;
    release(term, &placeholder).await
}

async fn nominate(term: &Term, pod: &ObjectKey, node: Value) -> Result<(), ApiFailure> {
    patch(term, pod, json!({"status": {"nominatedNodeName": node}})).await
}

async fn ungate(term: &Term, pod: &ObjectKey) -> Result<(), ApiFailure> {
    let gates = json!([{"name": GATE, "$patch": "delete"}]);
    patch(term, pod, json!({"spec": {"schedulingGates": gates}})).await
}

async fn patch(term: &Term, pod: &ObjectKey, mut body: Value) -> Result<(), ApiFailure> {
    let uid = term
        .rooms
        .board
        .lock()
        .get(pod)
        .map(|it| it.pod.uid.clone());
    let Some(uid) = uid else {
        return Ok(());
    };
    body["metadata"] = json!({"uid": uid});
    let (api, params) = (pods(term, &pod.namespace), PatchParams::default());
    let answer = match body.get("status") {
        Some(_) => ask(api.patch_status(&pod.name, &params, &Patch::Strategic(&body))).await,
        None => ask(api.patch(&pod.name, &params, &Patch::Strategic(&body))).await,
    };
    match answer.map(RoomPod::read) {
        Ok(Some(written)) => term.rooms.board.lock().learn(written, Instant::now()),
        Err(failure) if !matches!(failure.code, Some(404 | 409)) => return Err(failure),
        _ => {}
    }
    Ok(())
}
