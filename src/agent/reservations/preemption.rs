//! Keeps placeholders from preempting game servers, which no disruption budget prevents.
//!
//! A placeholder needs its fleet's priority class, and admission refuses a `preemptionPolicy` other
//! than the class's. So one that could preempt a server is not made.

use std::sync::OnceLock;

use kube::api::PostParams;
use serde_json::{Value, json};

use super::submit;
use crate::agent::pods::Cause;
use crate::agent::term::Term;

/// The lowest priority of any server's pod in the cluster. Finding it scans them all, so that waits
/// until a placeholder could preempt.
pub struct Weakest<'a> {
    term: &'a Term,
    lowest: OnceLock<Option<i32>>,
}

impl<'a> Weakest<'a> {
    pub fn new(term: &'a Term) -> Self {
        let lowest = OnceLock::new();
        Self { term, lowest }
    }

    fn find(&self) -> Option<i32> {
        let mut lowest = None;
        self.term.pods.for_each(|pod| {
            if pod.ending.is_none() && lowest.is_none_or(|it| pod.priority < it) {
                lowest = Some(pod.priority);
            }
        });
        lowest
    }

    /// Why a placeholder that preempts pods below this priority must not wait for a node.
    pub fn objection(&self, preempts_below: Option<i32>) -> Option<Cause> {
        objection(preempts_below, || *self.lowest.get_or_init(|| self.find()))
    }

    /// Only admission knows what a class, or the lack of one, comes to. A dry run asks it.
    pub async fn vet(&self, namespace: &str, placeholder: &Value) -> Option<Cause> {
        let mut trial = placeholder.clone();
        // The cache may lag behind a placeholder of the real name.
        let name = placeholder["metadata"]["name"].as_str().unwrap_or_default();
        trial["metadata"]["name"] = json!(format!("{name}-trial"));
        let dry_run = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        match submit(self.term, namespace, &trial, &dry_run).await {
            Ok(admitted) => self.objection(admitted.preempts_below()),
            Err(failure) => Some(Cause::new("PodRefused", failure.message)),
        }
    }
}

fn objection(preempts_below: Option<i32>, lowest: impl FnOnce() -> Option<i32>) -> Option<Cause> {
    let (priority, lowest) = (preempts_below?, lowest()?);
    (lowest < priority).then(|| {
        let message = format!(
            "placeholders of priority {priority} could end the matches of servers of priority \
             {lowest}; give the fleet a PriorityClass with preemptionPolicy: Never"
        );
        Cause::new("WouldPreempt", message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::reservations::marks::MarkedPod;

    #[test]
    fn only_a_placeholder_that_outranks_a_server_and_may_preempt_is_refused() {
        for (lowest, priority, policy, is_refused) in [
            (Some(0), 9, "PreemptLowerPriority", true),
            (Some(-1), 0, "PreemptLowerPriority", true),
            (Some(0), 9, "Never", false),
            (Some(9), 9, "PreemptLowerPriority", false),
            (None, 9, "PreemptLowerPriority", false),
        ] {
            let spec = json!({"priority": priority, "preemptionPolicy": policy});
            let pod = json!({"metadata": {}, "spec": spec});
            let pod: MarkedPod = serde_json::from_value(pod).unwrap();
            let objection = objection(pod.preempts_below(), || lowest);
            assert_eq!(objection.is_some(), is_refused, "{lowest:?} {spec}");
        }
    }
}
