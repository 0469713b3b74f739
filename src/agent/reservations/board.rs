//! Which placeholders there are, and which server each is meant for. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::marks::{Role, RoomPod, Slot, Stage};
use super::slots::Slots;
use crate::agent::index::FleetKey;
use crate::agent::key::ObjectKey;
use crate::agent::store::ServerKey;

/// A claim that no pod has followed lapses after this. It outlasts a request to the API server.
const CLAIM_LIFE: Duration = Duration::from_secs(20);
/// A namespace that has admitted no taker for this long has no quota to spare for one.
const QUOTA_PATIENCE: Duration = Duration::from_secs(3);
/// A placeholder has no grace period. One that outstays its deletion this long has a finalizer.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Board {
    /// Placeholders, and takers until they are bound.
    pods: BTreeMap<ObjectKey, Entry>,
    /// The takers and kept rooms among those.
    by_node: HashMap<String, BTreeSet<ObjectKey>>,
    /// When the scheduler's picture of a node last had to change.
    stirred: HashMap<String, Instant>,
    claims: HashMap<ServerKey, Claim>,
    /// By the reservation's name, and then its uid. A status may lag behind this.
    matched: HashMap<ObjectKey, HashMap<String, Slots>>,
    /// By namespace.
    last_taker: HashMap<String, Instant>,
}

pub struct Entry {
    pub pod: RoomPod,
    /// When it was first seen at its stage.
    pub since: Instant,
    /// For a kept room: when the finished server's pod was seen to be gone.
    pub vacated: Option<Instant>,
    /// Its deletion has been decided.
    pub released: bool,
}

/// A placeholder that is set aside for one server. The server's pod then carries this on.
#[derive(Clone, Debug)]
pub struct Claim {
    pub placeholder: ObjectKey,
    pub node: String,
    pub slot: Option<Slot>,
    uid: String,
    ports: Vec<u16>,
    renewed: Instant,
    first_refused: Option<Instant>,
    /// The placeholder went ahead, to leave its quota to the server.
    vacated: bool,
}

#[derive(Debug, PartialEq)]
pub enum Refused {
    Wait,
    Release(ObjectKey),
}

impl Entry {
    fn holds_room_for(&self, name: &str) -> bool {
        let holds = match self.pod.stage {
            Stage::Bound => true,
            Stage::Nominated => self.vacated.is_some(),
            _ => false,
        };
        holds
            && !self.released
            && matches!(&self.pod.role, Role::Placeholder { fleet, .. } if fleet == name)
    }
}

impl Board {
    /// Returns every pod that was or is there.
    pub fn relist(&mut self, all: Vec<RoomPod>, now: Instant) -> Vec<RoomPod> {
        let listed: HashSet<&ObjectKey> = all.iter().map(|pod| &pod.key).collect();
        let absent = self.pods.keys().filter(|key| !listed.contains(key));
        let absent: Vec<_> = absent.cloned().collect();
        let mut changed = Vec::from_iter(absent.iter().filter_map(|key| self.forget(key, now)));
        all.iter().for_each(|pod| self.observe(pod.clone(), now));
        changed.extend(all);
        changed
    }

    pub fn observe(&mut self, pod: RoomPod, now: Instant) {
        if pod.taken().is_some() && pod.stage == Stage::Bound {
            if let (Some(reservation), Some(slot)) = (pod.reservation(), &pod.slot) {
                let by_uid = self.matched.entry(reservation).or_default();
                by_uid
                    .entry(slot.uid.clone())
                    .or_default()
                    .insert(slot.number);
            }
            self.remove(&pod.key);
            return;
        }
        let known = self.pods.get(&pod.key).filter(|it| it.pod.uid == pod.uid);
        if known.is_some_and(|it| it.pod.version >= pod.version) {
            return;
        }
        let since = known
            .filter(|it| it.pod.stage == pod.stage)
            .map(|it| it.since);
        let (vacated, released) = known.map_or((None, false), |it| (it.vacated, it.released));
        if known.is_none() && pod.taken().is_some() {
            self.last_taker.insert(pod.key.namespace.clone(), now);
        }
        self.remove(&pod.key);
        if pod.taken().is_some() || pod.kept().is_some() {
            let on_node = self.by_node.entry(pod.node.clone()).or_default();
            on_node.insert(pod.key.clone());
        }
        if pod.kept().is_some() && since.is_none() {
            self.stirred.insert(pod.node.clone(), now);
        }
        let entry = Entry {
            pod,
            since: since.unwrap_or(now),
            vacated,
            released,
        };
        self.pods.insert(entry.pod.key.clone(), entry);
    }

    /// The answer to our own write. It must not bring back a pod that the watch has seen go.
    pub fn learn(&mut self, pod: RoomPod, now: Instant) {
        if self.get(&pod.key).is_some_and(|it| it.pod.uid == pod.uid) {
            self.observe(pod, now);
        }
    }

    pub fn forget(&mut self, key: &ObjectKey, now: Instant) -> Option<RoomPod> {
        let pod = self.remove(key)?;
        self.stirred.insert(pod.node.clone(), now);
        if self.claims.get(key).map(|it| &it.placeholder) == pod.taken().as_ref() {
            self.claims.remove(key);
        }
        Some(pod)
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<RoomPod> {
        let pod = self.pods.remove(key)?.pod;
        if let Some(on_node) = self.by_node.get_mut(&pod.node) {
            on_node.remove(key);
        }
        Some(pod)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Entry> {
        self.pods.get(key)
    }

    /// Whether a taker must still wait for this placeholder to go.
    pub fn is_in_the_way(&self, placeholder: &ObjectKey, now: Instant) -> bool {
        (self.get(placeholder))
            .is_some_and(|it| it.pod.stage != Stage::Ended || now - it.since < LINGER)
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Entry> {
        let from_first = self.pods.range(ObjectKey::new(namespace, "")..);
        (from_first.map(|(_, entry)| entry)).take_while(move |it| it.pod.key.namespace == namespace)
    }

    /// The node's takers and kept rooms. A node that has none is forgotten.
    pub fn moving_on(&mut self, node: &str) -> Vec<ObjectKey> {
        let keys = Vec::from_iter(self.by_node.get(node).into_iter().flatten().cloned());
        if keys.is_empty() {
            self.by_node.remove(node);
            self.stirred.remove(node);
        }
        keys
    }

    pub fn calm_on(&self, node: &str, now: Instant) -> Duration {
        self.stirred.get(node).map_or(Duration::MAX, |at| now - *at)
    }

    pub fn note_vacated(&mut self, kept: &ObjectKey, now: Instant) {
        if let Some(entry) = self.pods.get_mut(kept) {
            entry.vacated = Some(now);
            self.stirred.insert(entry.pod.node.clone(), now);
        }
    }

    /// Returns its uid, if it is a placeholder.
    pub fn mark_released(&mut self, placeholder: &ObjectKey) -> Option<String> {
        let entry = self.pods.get_mut(placeholder);
        let entry = entry.filter(|it| it.pod.taken().is_none())?;
        entry.released = true;
        Some(entry.pod.uid.clone())
    }

    /// Adds what a status has recorded. What other reservations of that name had is dropped.
    pub fn matched(&mut self, reservation: &ObjectKey, uid: &str, recorded: Slots) -> Slots {
        let by_uid = self.matched.entry(reservation.clone()).or_default();
        by_uid.retain(|other, _| other == uid);
        let slots = by_uid.entry(uid.to_owned()).or_default();
        slots.extend(recorded);
        slots.clone()
    }

    pub fn forget_reservation(&mut self, reservation: &ObjectKey) {
        self.matched.remove(reservation);
    }

    fn is_matched(&self, pod: &RoomPod) -> bool {
        let found = || {
            let slot = pod.slot.as_ref()?;
            let slots = self.matched.get(&pod.reservation()?)?.get(&slot.uid)?;
            slots.get(&slot.number)
        };
        found().is_some()
    }

    pub fn claims(&self, now: Instant) -> impl Iterator<Item = &Claim> {
        (self.claims.values()).filter(move |claim| now - claim.renewed < CLAIM_LIFE)
    }

    /// The placeholders that a claim or a taker names.
    pub fn spoken_for(&self, now: Instant) -> HashSet<ObjectKey> {
        let moving = self.by_node.values().flatten();
        let taken = moving.filter_map(|key| self.get(key)?.pod.taken());
        taken
            .chain(self.claims(now).map(|it| it.placeholder.clone()))
            .collect()
    }

    /// A quick test that spares most servers the rest.
    pub fn may_serve(&self, server: &ServerKey, fleet: &FleetKey) -> bool {
        self.claims.contains_key(server)
            || (self.in_namespace(&fleet.namespace)).any(|it| it.holds_room_for(&fleet.name))
    }

    /// A server that asks again gets the same one.
    pub fn claim(
        &mut self,
        server: &ServerKey,
        fleet: &FleetKey,
        wanted_shape: &str,
        is_usable_node: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Option<Claim> {
        self.claims.retain(|_, it| now - it.renewed < CLAIM_LIFE);
        self.last_taker.retain(|_, at| now - *at < QUOTA_PATIENCE);
        if let Some(claim) = self.claims.get_mut(server) {
            let placeholder = self.pods.get(&claim.placeholder);
            if claim.vacated
                || placeholder.is_some_and(|it| it.pod.uid == claim.uid && !it.released)
            {
                claim.renewed = now;
                return Some(claim.clone());
            }
        }
        let own_pod = self.get(server);
        if own_pod.is_some_and(|it| !matches!(it.pod.stage, Stage::Unschedulable(_))) {
            return None;
        }
        let spoken_for = self.spoken_for(now);
        let is_free = |entry: &&Entry| {
            entry.holds_room_for(&fleet.name)
                && matches!(&entry.pod.role, Role::Placeholder { shape, .. } if shape == wanted_shape)
                && !spoken_for.contains(&entry.pod.key)
                && !self.is_matched(&entry.pod)
                && is_usable_node(&entry.pod.node)
        };
        let all = || self.in_namespace(&fleet.namespace);
        // Kept rooms last seconds, so they go first.
        let kept = all().filter(|it| it.pod.kept().is_some());
        let pod = kept.chain(all()).find(is_free)?.pod.clone();
        let claim = Claim {
            placeholder: pod.key,
            node: pod.node,
            slot: pod.slot,
            uid: pod.uid,
            ports: Vec::new(),
            renewed: now,
            first_refused: None,
            vacated: false,
        };
        self.claims.insert(server.clone(), claim.clone());
        Some(claim)
    }

    pub fn give_back(&mut self, server: &ServerKey) {
        self.claims.remove(server);
    }

    /// `in_use` is what the node's bound pods have. Other claims on the node add to it.
    pub fn book_ports(
        &mut self,
        server: &ServerKey,
        numbers: Vec<u16>,
        mut in_use: Vec<u16>,
    ) -> Result<(), Vec<u16>> {
        let node = self.claims.get(server).map(|claim| &claim.node);
        for (other, claim) in &self.claims {
            if other != server && Some(&claim.node) == node {
                in_use.extend(&claim.ports);
            }
        }
        if numbers.iter().any(|number| in_use.contains(number)) {
            return Err(in_use);
        }
        if let Some(claim) = self.claims.get_mut(server) {
            claim.ports = numbers;
        }
        Ok(())
    }

    /// The quota refused a server's pod. Each hand-over that ends frees as much as it took.
    pub fn note_refusal(&mut self, server: &ServerKey, now: Instant) -> Refused {
        let Some(claim) = self.claims.get_mut(server) else {
            return Refused::Wait;
        };
        let first = *claim.first_refused.get_or_insert(now);
        let progress = self.last_taker.get(&server.namespace);
        if now - progress.map_or(first, |at| first.max(*at)) < QUOTA_PATIENCE {
            return Refused::Wait;
        }
        claim.vacated = true;
        Refused::Release(claim.placeholder.clone())
    }
}

#[cfg(test)]
mod tests;
