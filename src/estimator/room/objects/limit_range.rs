//! What a LimitRange adds to a pod, and which pods it refuses.

use serde::Deserialize;

use super::amounts::{Amounts, ONE};
use super::pod_spec::PodSpec;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    spec: LimitRangeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LimitRangeSpec {
    limits: Vec<LimitRangeItem>,
}

/// The API server has already derived any missing defaults from `max` and `min`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct LimitRangeItem {
    r#type: String,
    min: Amounts,
    max: Amounts,
    default: Amounts,
    default_request: Amounts,
    max_limit_request_ratio: Amounts,
}

impl LimitRange {
    fn limits_of(&self, kind: &'static str) -> impl Iterator<Item = &LimitRangeItem> {
        self.spec.limits.iter().filter(move |it| it.r#type == kind)
    }

    pub fn fill_in(&self, pod: &mut PodSpec) {
        for container in pod.all_containers_mut() {
            for limit in self.limits_of("Container") {
                container.resources.limits.fill_from(&limit.default);
                container
                    .resources
                    .requests
                    .fill_from(&limit.default_request);
            }
        }
    }

    /// Completes the sentence "the LimitRange refuses …".
    pub fn violation(&self, pod: &PodSpec) -> Option<String> {
        let to_container = pod.all_containers().find_map(|container| {
            let own = &container.resources;
            let mut limits = self.limits_of("Container");
            let broken = limits.find_map(|it| it.violated_by(&own.requests, &own.limits))?;
            Some(format!("the container {}: it {broken}", container.name))
        });
        to_container.or_else(|| {
            let (requests, limits) = (pod.total(|it| &it.requests), pod.total(|it| &it.limits));
            let broken = self
                .limits_of("Pod")
                .find_map(|it| it.violated_by(&requests, &limits))?;
            Some(format!("the pod: it {broken}"))
        })
    }
}

impl LimitRangeItem {
    fn violated_by(&self, requests: &Amounts, limits: &Amounts) -> Option<String> {
        type LimitCheck = fn(Option<i64>, Option<i64>, i64) -> bool;
        let rules: [(&str, &Amounts, LimitCheck); 3] = [
            ("min", &self.min, |request, limit, min| {
                request.is_some_and(|it| it >= min) && limit.is_none_or(|it| it >= min)
            }),
            ("max", &self.max, |request, limit, max| {
                limit.is_some_and(|it| it <= max) && request.is_none_or(|it| it <= max)
            }),
            (
                "maxLimitRequestRatio",
                &self.max_limit_request_ratio,
                |request, limit, ratio| {
                    let [request, limit] = [request, limit].map(|it| i128::from(it.unwrap_or(0)));
                    limit > 0 && limit * i128::from(ONE) <= request * i128::from(ratio)
                },
            ),
        ];
        rules.into_iter().find_map(|(rule, bounds, holds)| {
            let mut bounds = bounds.iter();
            let (name, _) =
                bounds.find(|(name, it)| !holds(requests.get(name), limits.get(name), *it))?;
            Some(format!("does not meet the {rule} for {name}"))
        })
    }
}
