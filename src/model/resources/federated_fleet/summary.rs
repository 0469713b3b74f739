//! A FederatedFleet's rollout, as the API and the commands show it.

use kube::ResourceExt;
use roadstead_proto::v1;

use super::FederatedFleet;
use crate::resources::fleet::RevisionStatus;

impl From<&FederatedFleet> for v1::Rollout {
    fn from(federated: &FederatedFleet) -> Self {
        let unseen = Default::default();
        let status = federated.status.as_ref().unwrap_or(&unseen);
        let (rollout, mut conditions) = (&status.rollout, status.conditions.iter());
        let halt = conditions.find(|it| it.type_ == "Updated" && it.reason == "RolloutHalted");
        let revision = |it: &RevisionStatus| v1::Revision {
            name: it.name.clone(),
            stable: (rollout.stable.as_ref()).is_some_and(|stable| stable.name == it.name),
            ready: Some(it.ready),
            allocated: Some(it.allocated),
            ended: Some(it.ended),
            failed: Some(it.failed),
            failing: it.failing,
        };
        Self {
            namespace: federated.namespace().unwrap_or_default(),
            fleet: federated.name_any(),
            phase: halt.map_or(rollout.phase.as_str(), |it| &it.reason).into(),
            message: halt.map_or(&rollout.message, |it| &it.message).clone(),
            revisions: rollout.revisions.iter().map(revision).collect(),
        }
    }
}
