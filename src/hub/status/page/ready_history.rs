//! Records how many servers were Ready in each step of the last minutes, by namespace and member.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use roadstead_api::Scope;
use roadstead_proto::v1::{FederationStatus, member_status::Estimate};

use crate::status::requests::series::STEPS;

/// Each pair of a namespace and a member takes 8 KiB. Pairs beyond this many are not plotted.
const MAX_SERIES: usize = 4096;

/// Each series holds steps and their counts, oldest first.
#[derive(Default)]
pub struct ReadyHistory(BTreeMap<(String, String), VecDeque<(i64, u32)>>);

impl ReadyHistory {
    /// A member whose estimate is not current leaves a gap, because an unknown count is not zero.
    pub fn note(&mut self, step: i64, status: FederationStatus) {
        // The page is a step behind, so it needs one more.
        self.0.retain(|_, series| {
            series.retain(|(earlier, _)| (step - STEPS - 1..step).contains(earlier));
            !series.is_empty()
        });
        let current = (status.members.iter()).filter(|it| it.estimate() == Estimate::Fresh);
        let current: BTreeSet<_> = current.map(|it| &it.name).collect();
        for fleet in status.fleets {
            let (ready, key) = (fleet.ready(), (fleet.namespace, fleet.cluster));
            let fits = self.0.len() < MAX_SERIES || self.0.contains_key(&key);
            if !current.contains(&key.1) || !fits {
                continue;
            }
            let series = self.0.entry(key).or_default();
            match series.back_mut() {
                Some((last, total)) if *last == step => *total = total.saturating_add(ready),
                _ => series.push_back((step, ready)),
            }
        }
    }

    /// Returns each member's total for each of `steps`.
    pub fn by_member(
        &self,
        steps: Range<i64>,
        scope: &Scope,
    ) -> BTreeMap<String, Vec<Option<u64>>> {
        let mut members: BTreeMap<_, Vec<Option<u64>>> = BTreeMap::new();
        for ((_, member), series) in self.0.iter().filter(|(key, _)| scope.includes(&key.0)) {
            let totals = members.entry(member.clone()).or_default();
            totals.resize(steps.clone().count(), None);
            for (step, ready) in series.iter().filter(|(step, _)| steps.contains(step)) {
                *totals[(step - steps.start) as usize].get_or_insert(0) += u64::from(*ready);
            }
        }
        members
    }
}

#[cfg(test)]
mod tests {
    use roadstead_proto::v1::{FleetStatus, MemberStatus};
    use serde_json::json;

    use super::*;

    fn status(eu: Estimate) -> FederationStatus {
        let member = |(name, estimate): (&str, Estimate)| MemberStatus {
            name: name.into(),
            estimate: estimate.into(),
            ..Default::default()
        };
        let fleet = |(namespace, cluster, ready): (&str, &str, u32)| FleetStatus {
            namespace: namespace.into(),
            cluster: cluster.into(),
            ready: Some(ready),
            ..Default::default()
        };
        let fleets = [
            ("a", "eu", 1),
            ("a", "eu", 2),
            ("b", "eu", 4),
            ("b", "us", 0),
        ];
        FederationStatus {
            members: [("eu", eu), ("us", Estimate::Fresh)].map(member).into(),
            fleets: fleets.map(fleet).into(),
            ..Default::default()
        }
    }

    #[test]
    fn totals_keep_to_the_scope_and_tell_unknown_from_zero() {
        let mut ready_history = ReadyHistory::default();
        ready_history.note(1, status(Estimate::Fresh));
        ready_history.note(2, status(Estimate::Stale));
        let seen = |scope| json!(ready_history.by_member(0..3, &scope));
        let all = json!({"eu": [null, 7, null], "us": [null, 0, 0]});
        assert_eq!(seen(Scope::All), all);
        let only_a = Scope::Only(["a".to_owned()].into());
        assert_eq!(seen(only_a), json!({"eu": [null, 3, null]}));

        ready_history.note(4 + STEPS, FederationStatus::default());
        assert!(ready_history.0.is_empty());
    }
}
