//! What only a running hub would clean up, for when there will be none.

use anyhow::anyhow;
use backon::{ConstantBuilder, Retryable};
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::registration::estimator::{self, Kind};
use crate::cluster::{describe, status_code, unless_gone};
use crate::resources::member_cluster::{FINALIZER, MemberCluster};

/// Removes the estimators and their finalizers. Members stay registered, for a hub to come.
pub async fn run(client: &Client, namespace: &str) -> anyhow::Result<()> {
    (|| release_members(client, namespace))
        .retry(ConstantBuilder::new().with_max_times(10))
        .when(|error| status_code(error) == Some(409))
        .await
        .map_err(|error| anyhow!("cannot remove the estimators: {}", describe(&error)))
}

async fn release_members(client: &Client, namespace: &str) -> kube::Result<()> {
    let members = Api::<MemberCluster>::all(client.clone());
    let all = match members.list_metadata(&ListParams::default()).await {
        Err(error) if status_code(&error) == Some(404) => return Ok(()),
        listed => listed?,
    };
    for mut member in all {
        let name = member.name_any();
        for kind in Kind::ALL.into_iter().rev() {
            let api =
                Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind.resource());
            let object = estimator::name(&name);
            unless_gone(api.delete(&object, &DeleteParams::background()).await)?;
        }
        member.finalizers_mut().retain(|it| it != FINALIZER);
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": member.resource_version(),
            "finalizers": member.finalizers(),
        }}));
        unless_gone(members.patch(&name, &PatchParams::default(), &patch).await)?;
        tracing::info!(member = name, "removed the estimator and its finalizer");
    }
    Ok(())
}
