//! The leader writes into each AllocationPolicy which members it admits.

use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::admission::admit;
use super::directory::{Directory, Profile};
use crate::cluster;
use crate::resources::allocation_policy::{
    AdmittedMember, AllocationPolicy, AllocationPolicyStatus, ExcludedMember,
};

/// Gathers a burst of changes, our own writes among them, into one pass.
const PAUSE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
const WRITE_DEADLINE: Duration = Duration::from_secs(10);
const CONCURRENT_WRITES: usize = 8;

/// Never returns.
pub async fn keep_current(client: &Client, mut directory: Directory) {
    loop {
        let federation = directory.borrow_and_update().clone();
        let mut writes = Vec::new();
        for policy in federation.policies.values() {
            let members = federation.members.values().map(|site| &site.profile);
            let status = status(policy, members, Timestamp::now());
            if policy.status.as_ref() != Some(&status) {
                writes.push(write(client, policy, status));
            }
        }
        let writes = futures::stream::iter(writes).buffer_unordered(CONCURRENT_WRITES);
        let written: Vec<bool> = writes.collect().await;
        sleep(PAUSE).await;
        tokio::select! {
            Ok(()) = directory.changed() => {}
            () = sleep(RETRY), if written.contains(&false) => {}
            else => return std::future::pending().await,
        }
    }
}

/// Returns false if it should be tried again.
async fn write(client: &Client, policy: &AllocationPolicy, status: AllocationPolicyStatus) -> bool {
    let (namespace, name) = (policy.namespace().unwrap_or_default(), policy.name_any());
    let policies = Api::<AllocationPolicy>::namespaced(client.clone(), &namespace);
    let version = policy.resource_version();
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
    let params = PatchParams::default();
    let error = match timeout(
        WRITE_DEADLINE,
        policies.patch_status(&name, &params, &patch),
    )
    .await
    {
        Ok(Ok(_)) => return true,
        // The watch is about to bring the newer version.
        Ok(Err(error)) if matches!(cluster::status_code(&error), Some(404 | 409)) => return true,
        Ok(Err(error)) => cluster::describe(&error),
        Err(elapsed) => elapsed.to_string(),
    };
    tracing::warn!(namespace, name, error, "cannot write a policy's status");
    false
}

fn status<'a>(
    policy: &'a AllocationPolicy,
    members: impl Iterator<Item = &'a Profile> + Clone,
    now: Timestamp,
) -> AllocationPolicyStatus {
    let mut admission = admit(
        &policy.spec,
        &policy.namespace().unwrap_or_default(),
        members,
    );
    (admission.admitted).sort_by_key(|(name, share)| (share.priority, *name));
    let members: Vec<_> = (admission.admitted.iter())
        .map(|(name, share)| AdmittedMember {
            name: (*name).into(),
            priority: share.priority,
            weight: share.weight,
        })
        .collect();
    let excluded: Vec<_> = (admission.excluded.iter())
        .map(|(name, why)| ExcludedMember {
            name: (*name).into(),
            reason: why.as_str().into(),
        })
        .collect();
    let (ready, reason, message) = readiness(&members, &excluded);
    let mut conditions = policy.status.clone().unwrap_or_default().conditions;
    let condition = Condition {
        type_: "Ready".into(),
        status: ready.into(),
        reason: reason.into(),
        message,
        observed_generation: policy.metadata.generation,
        last_transition_time: Time(now),
    };
    cluster::set_condition(&mut conditions, condition);
    AllocationPolicyStatus {
        summary: summary(&members),
        members,
        excluded,
        conditions,
    }
}

fn readiness(
    members: &[AdmittedMember],
    excluded: &[ExcludedMember],
) -> (&'static str, &'static str, String) {
    if !members.is_empty() {
        let message = format!("requests go to {}", summary(members));
        return ("True", "MembersAdmitted", message);
    }
    if excluded.is_empty() {
        let message = "no MemberCluster has the labels that a target selects";
        return ("False", "NoMemberMatches", message.into());
    }
    let causes = excluded.iter().map(|m| format!("{}: {}", m.name, m.reason));
    let message = causes.collect::<Vec<_>>().join(", ");
    ("False", "AllMembersExcluded", message)
}

fn summary(members: &[AdmittedMember]) -> String {
    let names = |equals: &[AdmittedMember]| {
        let names = equals.iter().map(|member| member.name.as_str());
        names.collect::<Vec<_>>().join(", ")
    };
    let priorities = members.chunk_by(|a, b| a.priority == b.priority);
    priorities.map(names).collect::<Vec<_>>().join(" > ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members() -> Vec<Profile> {
        let member = |name: &str, site: &str| Profile {
            name: name.into(),
            labels: [("site".into(), site.into())].into(),
            ..Default::default()
        };
        let mut odd = ["cordoned", "leaving", "unmapped"].map(|name| member(name, "odd"));
        odd[0].spec.cordoned = true;
        odd[1].leaving = true;
        odd[2].spec.namespaces = Some([("other".into(), "games".into())].into());
        let usable = [("aws", "cloud"), ("eu", "metal"), ("gcp", "cloud")];
        [usable.map(|(name, site)| member(name, site)), odd].concat()
    }

    fn policy(targets: &str) -> AllocationPolicy {
        let spec = serde_saphyr::from_str(&format!("targets: [{targets}]")).unwrap();
        let mut policy = AllocationPolicy::new("default", spec);
        policy.metadata.namespace = Some("games".into());
        policy
    }

    #[test]
    fn the_status_says_who_is_admitted_or_why_nobody_is() {
        for (targets, expected) in [
            (
                "{clusterSelector: {matchLabels: {site: cloud}}, priority: 2}, {cluster: eu}",
                "True MembersAdmitted: requests go to eu > aws, gcp",
            ),
            (
                "{cluster: aws, weight: 0}, {clusterSelector: {}}",
                "True MembersAdmitted: requests go to eu, gcp",
            ),
            (
                "{clusterSelector: {matchExpressions: [{key: site, operator: DoesNotExist}]}}",
                "False NoMemberMatches: no MemberCluster has the labels that a target selects",
            ),
            (
                "{cluster: eu, weight: 0}, {cluster: ue}",
                "False AllMembersExcluded: eu: WEIGHT_ZERO, ue: NOT_REGISTERED",
            ),
            (
                "{clusterSelector: {matchLabels: {site: odd}}}",
                "False AllMembersExcluded: cordoned: CORDONED, leaving: LEAVING, \
                 unmapped: NAMESPACE_NOT_MAPPED",
            ),
        ] {
            let status = status(&policy(targets), members().iter(), Timestamp::UNIX_EPOCH);
            let ready = &status.conditions[0];
            let said = format!("{} {}: {}", ready.status, ready.reason, ready.message);
            assert_eq!(said, expected, "{targets}");
        }
    }

    #[test]
    fn a_written_status_needs_no_second_write() {
        let mut policy = policy("{cluster: eu}");
        policy.status = Some(status(&policy, members().iter(), Timestamp::UNIX_EPOCH));
        let later = status(&policy, members().iter(), Timestamp::now());
        assert_eq!(Some(later), policy.status);
    }
}
