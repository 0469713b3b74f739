//! How many more pods a ResourceQuota admits.

use serde::Deserialize;

use super::amounts::{Amounts, CPU, MEMORY, ONE, PODS, STORAGE, copies_that_fit};
use super::pod_spec::PodSpec;
use super::selection::Requirement;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Quota {
    spec: QuotaSpec,
    status: QuotaStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct QuotaSpec {
    hard: Amounts,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ScopeSelector {
    match_expressions: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    used: Amounts,
}

/// What one pod uses of a quota, and the facts that decide which quotas cover it.
#[derive(Debug, PartialEq)]
pub struct QuotaUsage {
    /// The amounts are named as a quota names them.
    amounts: Amounts,
    scopes: Vec<&'static str>,
    priority_class: String,
}

impl QuotaUsage {
    pub fn of(pod: &PodSpec) -> Self {
        let mut amounts = Amounts::default();
        amounts.set(PODS, ONE);
        amounts.set("count/pods", ONE);
        let mut requests = pod.total(|it| &it.requests);
        requests.add(&pod.overhead);
        for (name, amount) in requests.iter() {
            amounts.set(&format!("requests.{name}"), amount);
            if [CPU, MEMORY, STORAGE].contains(&name) || name.starts_with("hugepages-") {
                amounts.set(name, amount);
            }
        }
        for (name, amount) in pod.total(|it| &it.limits).iter() {
            if amount > 0 && [CPU, MEMORY, STORAGE].contains(&name) {
                let overhead = pod.overhead.get(name).unwrap_or(0);
                amounts.set(&format!("limits.{name}"), amount.saturating_add(overhead));
            }
        }
        let mut scopes = vec![
            if pod.is_best_effort() {
                "BestEffort"
            } else {
                "NotBestEffort"
            },
            match pod.active_deadline_seconds {
                Some(_) => "Terminating",
                None => "NotTerminating",
            },
        ];
        scopes.extend(
            pod.has_cross_namespace_affinity()
                .then_some("CrossNamespacePodAffinity"),
        );
        Self {
            amounts,
            scopes,
            priority_class: pod.priority_class_name.clone(),
        }
    }

    pub fn add_objects(&mut self, counts: &[&str]) {
        counts.iter().for_each(|name| self.amounts.set(name, ONE));
    }
}

impl Quota {
    pub fn covers(&self, usage: &QuotaUsage) -> bool {
        let holds = |scope: &Requirement| match &*scope.key {
            "PriorityClass" => {
                scope.is_met_by_value(Some(&*usage.priority_class).filter(|it| !it.is_empty()))
            }
            other => usage.scopes.contains(&other),
        };
        let mut plain = self.spec.scopes.iter().cloned().map(Requirement::exists);
        plain.all(|it| holds(&it)) && self.spec.scope_selector.match_expressions.iter().all(holds)
    }

    /// A quota of CPU or memory refuses a pod unless every container states its share. Returns the
    /// quota's name for what is missing, and the container that lacks it.
    pub fn missing_resource<'a>(&'a self, pod: &'a PodSpec) -> Option<(&'a str, &'a str)> {
        if !pod.resources.requests.is_empty() || !pod.resources.limits.is_empty() {
            return None;
        }
        self.spec.hard.iter().find_map(|(name, _)| {
            let (kind, resource) = name.split_once('.').unwrap_or(("requests", name));
            let mut containers = pod
                .all_containers()
                .filter(|_| [CPU, MEMORY].contains(&resource));
            let silent = containers.find(|it| match kind {
                "limits" => it.resources.limits.get(resource).is_none(),
                _ => it.resources.requests.get(resource).is_none(),
            });
            silent.map(|container| (name, &*container.name))
        })
    }

    /// Returns how many more pods it admits once those of `freed` are gone, and what runs out
    /// first. Returns `None` if it limits nothing that the pod uses.
    pub fn admits(&self, usage: &QuotaUsage, freed: &[&QuotaUsage]) -> Option<(u32, &str)> {
        let mut used = self.status.used.clone();
        for other in freed.iter().filter(|it| self.covers(it)) {
            used.subtract(&other.amounts);
        }
        let bounds = self.spec.hard.iter().filter_map(|(name, hard)| {
            let each = usage.amounts.get(name).filter(|each| *each > 0)?;
            Some((
                copies_that_fit(hard - used.get(name).unwrap_or(0).max(0), each),
                name,
            ))
        });
        bounds.min()
    }
}
