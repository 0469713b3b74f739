//! Which placeholders there are, and which server each is meant for. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use roadstead_platform::cluster::ObjectKey;
use tokio::time::Instant;

use super::pod_metadata::{PodStage, Role, Slot, TrackedPod, mark_incoming};
use super::slots::Slots;
use crate::keys::{FleetKey, ServerKey};

/// An assignment lapses if no pod follows it within this time, which outlasts a request to the API
/// server.
const ASSIGNMENT_LIFE: Duration = Duration::from_secs(20);
/// If a namespace has admitted no incoming pod for this long, it has no quota to spare for one.
const QUOTA_WAIT: Duration = Duration::from_secs(3);
/// A placeholder has no grace period, so one that stays this long after its deletion has a
/// finalizer.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct PlaceholderTracker {
    /// The placeholders, and the incoming pods until they are bound.
    pods: BTreeMap<ObjectKey, TrackerEntry>,
    /// The incoming pods and kept placeholders among those.
    by_node: HashMap<String, BTreeSet<ObjectKey>>,
    /// When the scheduler's picture of a node last had to change.
    last_change: HashMap<String, Instant>,
    assignments: HashMap<ServerKey, PlaceholderAssignment>,
    /// The slots that servers have used, by the reservation's name and then its uid. A status may
    /// lag behind this.
    matched: HashMap<ObjectKey, HashMap<String, Slots>>,
    /// When each namespace last admitted an incoming pod.
    last_incoming: HashMap<String, Instant>,
}

pub struct TrackerEntry {
    pub pod: TrackedPod,
    /// When it was first seen at its stage.
    pub since: Instant,
    /// For a kept placeholder, this is when the finished server's pod was seen to be gone.
    pub vacated: Option<Instant>,
    /// Its deletion has been decided.
    pub released: bool,
}

/// A placeholder that is set aside for one server. Once the server's pod exists, its annotations
/// record this.
#[derive(Clone, Debug)]
pub struct PlaceholderAssignment {
    pub placeholder: ObjectKey,
    pub node: String,
    pub slot: Option<Slot>,
    uid: String,
    ports: Vec<u16>,
    renewed: Instant,
    first_refused: Option<Instant>,
    /// The placeholder was deleted early, to leave its quota to the server.
    vacated: bool,
}

#[derive(Debug, PartialEq)]
pub enum QuotaAction {
    Wait,
    Release(ObjectKey),
}

impl PlaceholderAssignment {
    /// Makes the server's pod wait for the hand-over.
    pub fn mark_pod(&self, pod: &mut serde_json::Value) {
        mark_incoming(pod, &self.placeholder.name, &self.node, self.slot.as_ref());
    }
}

impl TrackerEntry {
    fn is_available_to(&self, name: &str) -> bool {
        let holds = match self.pod.stage {
            PodStage::Bound => true,
            PodStage::Nominated => self.vacated.is_some(),
            _ => false,
        };
        holds
            && !self.released
            && matches!(&self.pod.role, Role::Placeholder { fleet, .. } if fleet == name)
    }
}

impl PlaceholderTracker {
    /// Returns every pod that was or is there.
    pub fn relist(&mut self, all: Vec<TrackedPod>, now: Instant) -> Vec<TrackedPod> {
        let listed: HashSet<&ObjectKey> = all.iter().map(|pod| &pod.key).collect();
        let absent = self.pods.keys().filter(|key| !listed.contains(key));
        let absent: Vec<_> = absent.cloned().collect();
        let mut changed = Vec::from_iter(absent.iter().filter_map(|key| self.forget(key, now)));
        all.iter().for_each(|pod| self.observe(pod.clone(), now));
        changed.extend(all);
        changed
    }

    pub fn observe(&mut self, pod: TrackedPod, now: Instant) {
        if pod.taken().is_some() && pod.stage == PodStage::Bound {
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
            self.last_incoming.insert(pod.key.namespace.clone(), now);
        }
        self.remove(&pod.key);
        if pod.taken().is_some() || pod.kept().is_some() {
            let on_node = self.by_node.entry(pod.node.clone()).or_default();
            on_node.insert(pod.key.clone());
        }
        if pod.kept().is_some() && since.is_none() {
            self.last_change.insert(pod.node.clone(), now);
        }
        let entry = TrackerEntry {
            pod,
            since: since.unwrap_or(now),
            vacated,
            released,
        };
        self.pods.insert(entry.pod.key.clone(), entry);
    }

    /// Takes in the answer to our own write, unless the watch has already seen that pod go.
    pub fn learn(&mut self, pod: TrackedPod, now: Instant) {
        if self.get(&pod.key).is_some_and(|it| it.pod.uid == pod.uid) {
            self.observe(pod, now);
        }
    }

    pub fn forget(&mut self, key: &ObjectKey, now: Instant) -> Option<TrackedPod> {
        let pod = self.remove(key)?;
        self.last_change.insert(pod.node.clone(), now);
        if self.assignments.get(key).map(|it| &it.placeholder) == pod.taken().as_ref() {
            self.assignments.remove(key);
        }
        Some(pod)
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<TrackedPod> {
        let pod = self.pods.remove(key)?.pod;
        if let Some(on_node) = self.by_node.get_mut(&pod.node) {
            on_node.remove(key);
        }
        Some(pod)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&TrackerEntry> {
        self.pods.get(key)
    }

    /// Says whether an incoming pod must still wait for this placeholder to go.
    pub fn is_in_the_way(&self, placeholder: &ObjectKey, now: Instant) -> bool {
        (self.get(placeholder))
            .is_some_and(|it| it.pod.stage != PodStage::Ended || now - it.since < LINGER)
    }

    pub fn in_namespace<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a TrackerEntry> {
        let from_first = self.pods.range(ObjectKey::new(namespace, "")..);
        (from_first.map(|(_, entry)| entry)).take_while(move |it| it.pod.key.namespace == namespace)
    }

    /// Lists the node's incoming pods and kept placeholders. A node that has none is forgotten.
    pub fn unbound_on(&mut self, node: &str) -> Vec<ObjectKey> {
        let keys = Vec::from_iter(self.by_node.get(node).into_iter().flatten().cloned());
        if keys.is_empty() {
            self.by_node.remove(node);
            self.last_change.remove(node);
        }
        keys
    }

    pub fn quiet_time_on(&self, node: &str, now: Instant) -> Duration {
        self.last_change
            .get(node)
            .map_or(Duration::MAX, |at| now - *at)
    }

    pub fn note_vacated(&mut self, kept: &ObjectKey, now: Instant) {
        if let Some(entry) = self.pods.get_mut(kept) {
            entry.vacated = Some(now);
            self.last_change.insert(entry.pod.node.clone(), now);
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

    fn is_matched(&self, pod: &TrackedPod) -> bool {
        let found = || {
            let slot = pod.slot.as_ref()?;
            let slots = self.matched.get(&pod.reservation()?)?.get(&slot.uid)?;
            slots.get(&slot.number)
        };
        found().is_some()
    }

    pub fn assignments(&self, now: Instant) -> impl Iterator<Item = &PlaceholderAssignment> {
        (self.assignments.values())
            .filter(move |assignment| now - assignment.renewed < ASSIGNMENT_LIFE)
    }

    /// Lists the placeholders that an assignment or an incoming pod names.
    pub fn assigned_placeholders(&self, now: Instant) -> HashSet<ObjectKey> {
        let moving = self.by_node.values().flatten();
        let taken = moving.filter_map(|key| self.get(key)?.pod.taken());
        taken
            .chain(self.assignments(now).map(|it| it.placeholder.clone()))
            .collect()
    }

    /// This quick test saves most servers from building a placeholder template.
    pub fn may_serve(&self, server: &ServerKey, fleet: &FleetKey) -> bool {
        self.assignments.contains_key(server)
            || (self.in_namespace(&fleet.namespace)).any(|it| it.is_available_to(&fleet.name))
    }

    /// A server that asks again gets the same placeholder.
    pub fn assign_placeholder(
        &mut self,
        server: &ServerKey,
        fleet: &FleetKey,
        wanted_shape: &str,
        is_usable_node: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Option<PlaceholderAssignment> {
        self.assignments
            .retain(|_, it| now - it.renewed < ASSIGNMENT_LIFE);
        self.last_incoming.retain(|_, at| now - *at < QUOTA_WAIT);
        if let Some(assignment) = self.assignments.get_mut(server) {
            let placeholder = self.pods.get(&assignment.placeholder);
            if assignment.vacated
                || placeholder.is_some_and(|it| it.pod.uid == assignment.uid && !it.released)
            {
                assignment.renewed = now;
                return Some(assignment.clone());
            }
        }
        let own_pod = self.get(server);
        if own_pod.is_some_and(|it| !matches!(it.pod.stage, PodStage::Unschedulable(_))) {
            return None;
        }
        let assigned_placeholders = self.assigned_placeholders(now);
        let is_free = |entry: &&TrackerEntry| {
            entry.is_available_to(&fleet.name)
                && matches!(&entry.pod.role, Role::Placeholder { shape, .. } if shape == wanted_shape)
                && !assigned_placeholders.contains(&entry.pod.key)
                && !self.is_matched(&entry.pod)
                && is_usable_node(&entry.pod.node)
        };
        let all = || self.in_namespace(&fleet.namespace);
        // Kept placeholders last only seconds, so they are used first.
        let kept = all().filter(|it| it.pod.kept().is_some());
        let pod = kept.chain(all()).find(is_free)?.pod.clone();
        let assignment = PlaceholderAssignment {
            placeholder: pod.key,
            node: pod.node,
            slot: pod.slot,
            uid: pod.uid,
            ports: Vec::new(),
            renewed: now,
            first_refused: None,
            vacated: false,
        };
        self.assignments.insert(server.clone(), assignment.clone());
        Some(assignment)
    }

    pub fn unassign(&mut self, server: &ServerKey) {
        self.assignments.remove(server);
    }

    /// `in_use` is what the node's bound pods have. Other assignments on the node add to it.
    pub fn assign_ports(
        &mut self,
        server: &ServerKey,
        numbers: Vec<u16>,
        mut in_use: Vec<u16>,
    ) -> Result<(), Vec<u16>> {
        let node = self
            .assignments
            .get(server)
            .map(|assignment| &assignment.node);
        for (other, assignment) in &self.assignments {
            if other != server && Some(&assignment.node) == node {
                in_use.extend(&assignment.ports);
            }
        }
        if numbers.iter().any(|number| in_use.contains(number)) {
            return Err(in_use);
        }
        if let Some(assignment) = self.assignments.get_mut(server) {
            assignment.ports = numbers;
        }
        Ok(())
    }

    /// Notes that the quota refused a server's pod. It pays to wait while other hand-overs go on,
    /// since each frees as much quota as it took.
    pub fn note_refusal(&mut self, server: &ServerKey, now: Instant) -> QuotaAction {
        let Some(assignment) = self.assignments.get_mut(server) else {
            return QuotaAction::Wait;
        };
        let first = *assignment.first_refused.get_or_insert(now);
        let progress = self.last_incoming.get(&server.namespace);
        if now - progress.map_or(first, |at| first.max(*at)) < QUOTA_WAIT {
            return QuotaAction::Wait;
        }
        assignment.vacated = true;
        QuotaAction::Release(assignment.placeholder.clone())
    }
}

#[cfg(test)]
mod tests;
