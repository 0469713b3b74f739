//! What the API server does to a new pod before the scheduler sees it.

use roadstead_platform::cluster::{Cache, ObjectKey};
use serde::Deserialize;

use super::objects::amounts::{Amounts, CPU, MEMORY};
use super::objects::common::Labels;
use super::objects::limit_range::LimitRange;
use super::objects::pod_spec::PodSpec;
use super::objects::quota::{Quota, QuotaUsage};
use super::objects::selection::Toleration;

/// A number of pods, and what allows no more.
#[derive(Clone, Debug, PartialEq)]
pub struct PodLimit {
    pub pods: u32,
    pub limited_by: &'static str,
    pub message: String,
}

impl PodLimit {
    pub fn refusal(limited_by: &'static str, message: String) -> Self {
        Self {
            pods: 0,
            limited_by,
            message,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RuntimeClass {
    overhead: Overhead,
    scheduling: Scheduling,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Overhead {
    pod_fixed: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Scheduling {
    node_selector: Labels,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PriorityClass {
    value: i32,
    global_default: bool,
}

#[derive(Default)]
pub struct Admission {
    pub quotas: Cache<Quota>,
    pub limit_ranges: Cache<LimitRange>,
    pub runtime_classes: Cache<RuntimeClass>,
    pub priority_classes: Cache<PriorityClass>,
}

impl Admission {
    /// Completes the pod, or says why no such pod can be made.
    pub fn admit(&self, namespace: &str, pod: &mut PodSpec) -> Result<(), PodLimit> {
        default_requests_to_limits(pod);
        for (_, range) in self.limit_ranges.in_namespace(namespace) {
            range.fill_in(pod);
        }
        for (name, range) in self.limit_ranges.in_namespace(namespace) {
            if let Some(violation) = range.violation(pod) {
                let message = format!("the LimitRange {name} refuses {violation}");
                return Err(PodLimit::refusal("limitRange", message));
            }
        }
        if let Some(excess) = request_above_limit(pod) {
            let message = format!("{excess}, which a LimitRange has set");
            return Err(PodLimit::refusal("limitRange", message));
        }
        if let Some(excess) = exceeds_pod_resources(pod) {
            return Err(PodLimit::refusal("podResources", excess));
        }
        self.add_priority_class(pod)?;
        self.add_runtime_class(pod)
    }

    fn add_priority_class(&self, pod: &mut PodSpec) -> Result<(), PodLimit> {
        let name = &mut pod.priority_class_name;
        if name.is_empty() {
            let defaults = self
                .priority_classes
                .in_namespace("")
                .filter(|it| it.1.global_default);
            name.extend(defaults.min_by_key(|it| it.1.value).map(|it| it.0));
        } else if self
            .priority_classes
            .get(&ObjectKey::new("", name))
            .is_none()
        {
            let message = format!("there is no PriorityClass {name}");
            return Err(PodLimit::refusal("priorityClass", message));
        }
        Ok(())
    }

    fn add_runtime_class(&self, pod: &mut PodSpec) -> Result<(), PodLimit> {
        let name = &pod.runtime_class_name;
        if name.is_empty() {
            return Ok(());
        }
        let refusal = |message| PodLimit::refusal("runtimeClass", message);
        let class = (self.runtime_classes.get(&ObjectKey::new("", name)))
            .ok_or_else(|| refusal(format!("there is no RuntimeClass {name}")))?;
        for (key, value) in &class.scheduling.node_selector {
            if pod
                .node_selector
                .insert(key.clone(), value.clone())
                .is_some_and(|own| own != *value)
            {
                return Err(refusal(format!(
                    "the RuntimeClass {name} selects another {key}"
                )));
            }
        }
        pod.tolerations
            .extend_from_slice(&class.scheduling.tolerations);
        pod.overhead = class.overhead.pod_fixed.clone();
        Ok(())
    }

    /// Returns the tightest quota's limit once the pods of `freed` are gone, or `None` if no quota
    /// limits the pod.
    pub fn quota(
        &self,
        namespace: &str,
        pod: &PodSpec,
        usage: &QuotaUsage,
        freed: &[&QuotaUsage],
    ) -> Option<PodLimit> {
        let covering = self
            .quotas
            .in_namespace(namespace)
            .filter(|it| it.1.covers(usage));
        let bounds = covering.filter_map(|(name, quota)| {
            let (pods, problem) = match quota.missing_resource(pod) {
                Some((what, container)) => {
                    (0, format!("needs {what} of the container {container}"))
                }
                None => (quota.admits(usage, freed))
                    .map(|(pods, what)| (pods, format!("has {what} for {pods} more")))?,
            };
            Some(PodLimit {
                pods,
                limited_by: "quota",
                message: format!("the ResourceQuota {name} {problem}"),
            })
        });
        bounds.min_by_key(|it| it.pods)
    }
}

/// A missing request defaults to the limit. At pod level, the sum of the containers' requests is
/// used first, if there is one.
fn default_requests_to_limits(pod: &mut PodSpec) {
    for container in pod.all_containers_mut() {
        let own = &mut container.resources;
        own.requests.fill_from(&own.limits);
    }
    if pod.resources.limits.is_empty() {
        return;
    }
    let of_containers = pod.peak(|it| &it.requests);
    let own = &mut pod.resources;
    for name in [CPU, MEMORY] {
        if let (None, Some(amount)) = (own.requests.get(name), of_containers.get(name)) {
            own.requests.set(name, amount);
        }
    }
    own.requests.fill_from(&own.limits);
}

/// A sidecar or a LimitRange's defaults can outgrow pod-level resources that the template alone
/// fits.
fn exceeds_pod_resources(pod: &PodSpec) -> Option<String> {
    let own = &pod.resources;
    if let Some(name) = pod.peak(|it| &it.requests).first_above(&own.requests) {
        return Some(format!("the containers request more {name} than the pod"));
    }
    if let Some(name) = own.requests.first_above(&own.limits) {
        return Some(format!("the pod requests more {name} than its limit"));
    }
    pod.containers.iter().find_map(|container| {
        let name = container.resources.limits.first_above(&own.limits)?;
        Some(format!(
            "the container {} has a higher limit of {name} than the pod",
            container.name
        ))
    })
}

pub fn request_above_limit(pod: &PodSpec) -> Option<String> {
    pod.all_containers().find_map(|container| {
        let own = &container.resources;
        let name = own.requests.first_above(&own.limits)?;
        Some(format!(
            "the container {} requests more {name} than its limit",
            container.name
        ))
    })
}
