//! Keeps one reservation's placeholders and its status.

mod plan;

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
pub(super) use plan::{Places, Standing};
use plan::{Plan, next_look, plan};
use serde_json::json;
use tokio::time::Instant;

use super::board::{Board, Entry};
use super::marks::{Role, Slot, Stage};
use super::mould::Mould;
use super::preemption::Weakest;
use super::status::{status, window};
use super::{create, release, slots, trouble_with, wake_pending_servers};
use crate::agent::driver::ask;
use crate::agent::index::FleetKey;
use crate::agent::key::ObjectKey;
use crate::agent::pods::Cause;
use crate::agent::term::Term;
use crate::resources::capacity_reservation::CapacityReservation;

/// A placeholder that a node turns away, or that tolerates a cordon, is replaced no faster.
const SHORTEST_LIFE: SignedDuration = SignedDuration::from_secs(10);
const CONCURRENT_WRITES: usize = 8;

pub async fn step(term: &Term, key: ObjectKey) -> anyhow::Result<()> {
    let reservation = term.rooms.reservations.get(&key);
    let Some(reservation) = reservation.filter(|it| it.metadata.deletion_timestamp.is_none())
    else {
        term.rooms.board.lock().forget_reservation(&key);
        return release_strays(term, &key, "").await;
    };
    let (now, uid) = (Timestamp::now(), reservation.uid().unwrap_or_default());
    let window = window(&reservation.spec, now);
    let fleet = FleetKey::new(&key.namespace, &reservation.spec.fleet);
    let (mould, weakest) = (mould(term, &fleet), Weakest::new(term));
    let wanted = if window.closed.is_some() {
        0
    } else {
        reservation.spec.servers
    };
    let slot = |number| Slot {
        reservation: key.name.clone(),
        uid: uid.clone(),
        number,
    };
    let pod_of = |number: &u32| ObjectKey::new(&key.namespace, &slot(*number).pod_name());

    let (
        matched,
        places,
        Plan {
            create: missing,
            release: surplus,
        },
    ) = {
        let mut board = term.rooms.board.lock();
        let recorded = reservation
            .status
            .as_ref()
            .map_or("", |it| &it.matched_slots);
        let matched = board.matched(&key, &uid, slots::parse(recorded));
        let places = places(
            term,
            &board,
            &key.namespace,
            &uid,
            mould.as_ref().ok(),
            &weakest,
        );
        let plan = plan(wanted, &matched, &places);
        // Under the same lock, so that no server claims one in between.
        for number in &plan.release {
            board.mark_released(&pod_of(number));
        }
        (matched, places, plan)
    };
    if let Some(delay) = next_look(&window, &places, now) {
        term.rooms.reservation_queue.add_after(key.clone(), delay);
    }
    if places.values().any(|it| *it == Standing::Held) {
        wake_pending_servers(term, &fleet);
    }
    let released = release_all(term, surplus.iter().map(pod_of).collect()).await;
    let trouble = match &mould {
        Ok(mould) => {
            let pods = Vec::from_iter(missing.into_iter().map(|it| mould.for_slot(&slot(it))));
            create_all(term, &key.namespace, pods, &weakest).await
        }
        Err(cause) => Some(cause.clone()),
    };

    let status = status(&reservation, &matched, &places, window.closed, trouble, now);
    if reservation.status.as_ref() != Some(&status) {
        let api = Api::<CapacityReservation>::namespaced(term.client.clone(), &key.namespace);
        // The version keeps a former leader's late write from taking a match back.
        let version = reservation.resource_version();
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
        match ask(api.patch_status(&key.name, &PatchParams::default(), &patch)).await {
            Err(failure) if !matches!(failure.code, Some(404 | 409)) => return Err(failure.into()),
            _ => {}
        }
    }
    released?;
    release_strays(term, &key, &uid).await
}

fn mould(term: &Term, fleet: &FleetKey) -> Result<Mould, Cause> {
    let Some(known) = term.fleet(fleet) else {
        let message = format!("there is no Fleet {} in this namespace", fleet.name);
        return Err(Cause::new("FleetNotFound", message));
    };
    Mould::new(fleet, known.server_spec(), &term.sidecar)
        .map_err(|problem| Cause::new("UnsupportedTemplate", problem))
}

fn places(
    term: &Term,
    board: &Board,
    namespace: &str,
    uid: &str,
    mould: Option<&Mould>,
    weakest: &Weakest<'_>,
) -> Places {
    let number = |slot: &Option<Slot>| slot.as_ref().filter(|it| it.uid == uid).map(|it| it.number);
    let (mut places, mut taken) = (Places::new(), BTreeMap::new());
    for claim in board.claims(Instant::now()) {
        taken.extend(number(&claim.slot).map(|it| (it, Standing::HandingOver)));
    }
    for entry in board.in_namespace(namespace) {
        let Some(number) = number(&entry.pod.slot) else {
            continue;
        };
        match (&entry.pod.role, &entry.pod.stage) {
            (Role::Taker { .. }, Stage::Unschedulable(why)) => {
                taken.insert(number, Standing::Failed(why.clone()))
            }
            (Role::Taker { .. }, _) => taken.insert(number, Standing::HandingOver),
            (Role::Placeholder { shape, .. }, _) => {
                let is_outdated = mould.is_some_and(|it| it.shape != *shape);
                // A server of a lower priority may have come since it was made.
                let is_threat = entry.pod.stage != Stage::Bound
                    && weakest.objection(entry.pod.preempts_below).is_some();
                places.insert(number, standing(term, entry, is_outdated || is_threat))
            }
        };
    }
    places.extend(taken);
    places
}

fn standing(term: &Term, entry: &Entry, must_go: bool) -> Standing {
    let pod = &entry.pod;
    let lost = |why: String| match pod.created.duration_until(Timestamp::now()) < SHORTEST_LIFE {
        true => Standing::Unschedulable(why),
        false => Standing::Useless,
    };
    match &pod.stage {
        _ if entry.released || must_go => Standing::Useless,
        Stage::Unschedulable(why) => Standing::Unschedulable(why.clone()),
        Stage::Ended => lost(format!("the node {} stopped a placeholder", pod.node)),
        Stage::Bound => match trouble_with(term, &pod.node) {
            Some(reason) => lost(format!(
                "a placeholder is on the node {}: {reason}",
                pod.node
            )),
            None => Standing::Held,
        },
        Stage::Gated | Stage::Nominated | Stage::Queued => Standing::Pending,
    }
}

/// Stops at the first refusal, which the rest would meet too.
async fn create_all(
    term: &Term,
    namespace: &str,
    pods: Vec<serde_json::Value>,
    weakest: &Weakest<'_>,
) -> Option<Cause> {
    if let Some(objection) = weakest.vet(namespace, pods.first()?).await {
        return Some(objection);
    }
    let creations = Vec::from_iter(pods.into_iter().map(|pod| create(term, namespace, pod)));
    let creations = futures::stream::iter(creations).buffered(CONCURRENT_WRITES);
    let failure = creations.try_collect::<()>().await.err()?;
    Some(Cause::new("PodRefused", failure.message))
}

async fn release_all(term: &Term, placeholders: Vec<ObjectKey>) -> anyhow::Result<()> {
    let releases = Vec::from_iter(placeholders.iter().map(|it| release(term, it)));
    let releases = futures::stream::iter(releases).buffered(CONCURRENT_WRITES);
    Ok(releases.try_collect::<()>().await?)
}

/// Those of an earlier reservation of this name, which the garbage collector may be slow to take.
async fn release_strays(term: &Term, key: &ObjectKey, present_uid: &str) -> anyhow::Result<()> {
    let strays = {
        let board = term.rooms.board.lock();
        let is_stray = |slot: &Slot| slot.reservation == key.name && slot.uid != present_uid;
        let spoken_for = board.spoken_for(Instant::now());
        let pods = board.in_namespace(&key.namespace).map(|it| &it.pod);
        let strays = pods
            .filter(|it| it.slot.as_ref().is_some_and(is_stray) && !spoken_for.contains(&it.key));
        Vec::from_iter(strays.map(|it| it.key.clone()))
    };
    release_all(term, strays).await
}
