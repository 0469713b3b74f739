//! What only a running hub would clean up, for when there will be none.

use anyhow::anyhow;
use backon::{ConstantBuilder, Retryable};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::registration::estimator::{self, Kind};
use crate::cluster::{describe, status_code, unless_gone};
use crate::resources::federated_fleet::{self, FederatedFleet};
use crate::resources::member_cluster::{self, MemberCluster};

/// Removes the estimators and the hub's finalizers. Members stay registered, and keep their
/// Fleets, for a hub to come.
pub async fn run(client: &Client, namespace: &str) -> anyhow::Result<()> {
    let release = || async {
        release_members(client, namespace).await?;
        release_fleets(client).await
    };
    release
        .retry(ConstantBuilder::new().with_max_times(10))
        .when(|error| status_code(error) == Some(409))
        .await
        .map_err(|error| anyhow!("cannot clean up after the hub: {}", describe(&error)))
}

async fn release_members(client: &Client, namespace: &str) -> kube::Result<()> {
    let resource = ApiResource::erase::<MemberCluster>(&());
    for member in list(client, &resource).await? {
        let name = member.name_any();
        for kind in Kind::ALL.into_iter().rev() {
            let api =
                Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind.resource());
            let object = estimator::name(&name);
            unless_gone(api.delete(&object, &DeleteParams::background()).await)?;
        }
        let members = Api::all_with(client.clone(), &resource);
        remove_finalizer(&members, member, member_cluster::FINALIZER).await?;
        tracing::info!(member = name, "removed the estimator and its finalizer");
    }
    Ok(())
}

async fn release_fleets(client: &Client) -> kube::Result<()> {
    let resource = ApiResource::erase::<FederatedFleet>(&());
    for fleet in list(client, &resource).await? {
        let namespace = fleet.namespace().unwrap_or_default();
        let fleets = Api::namespaced_with(client.clone(), &namespace, &resource);
        remove_finalizer(&fleets, fleet, federated_fleet::FINALIZER).await?;
    }
    Ok(())
}

/// A kind that is not installed has no objects.
async fn list(client: &Client, resource: &ApiResource) -> kube::Result<Vec<DynamicObject>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), resource);
    match api.list(&ListParams::default()).await {
        Err(error) if status_code(&error) == Some(404) => Ok(Vec::new()),
        listed => Ok(listed?.items),
    }
}

async fn remove_finalizer(
    api: &Api<DynamicObject>,
    mut object: DynamicObject,
    finalizer: &str,
) -> kube::Result<()> {
    object.finalizers_mut().retain(|it| it != finalizer);
    let patch = Patch::Merge(json!({"metadata": {
        "resourceVersion": object.resource_version(),
        "finalizers": object.finalizers(),
    }}));
    unless_gone(
        api.patch(&object.name_any(), &PatchParams::default(), &patch)
            .await,
    )
}
