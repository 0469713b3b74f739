//! Cleans up what only a running hub would, once the hub has been uninstalled.

use anyhow::anyhow;
use backon::{ConstantBuilder, Retryable};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use roadstead_model::resources::federated_fleet::{self, FederatedFleet};
use roadstead_model::resources::member_cluster::{self, MemberCluster};
use roadstead_platform::cluster::{describe, set_finalizer, status_code, unless_gone};

use super::registration::estimator::Kind;
use crate::members::estimator_pods::estimator_name;

/// Removes the estimators and the hub's finalizers. Members stay registered, and keep their
/// Fleets, so that a later hub can take them over.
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
            let object = estimator_name(&name);
            unless_gone(api.delete(&object, &DeleteParams::background()).await)?;
        }
        let members = Api::<DynamicObject>::all_with(client.clone(), &resource);
        unless_gone(set_finalizer(&members, &member, member_cluster::FINALIZER, false).await)?;
        tracing::info!(member = name, "removed the estimator and its finalizer");
    }
    Ok(())
}

async fn release_fleets(client: &Client) -> kube::Result<()> {
    let resource = ApiResource::erase::<FederatedFleet>(&());
    for fleet in list(client, &resource).await? {
        let namespace = fleet.namespace().unwrap_or_default();
        let fleets = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
        unless_gone(set_finalizer(&fleets, &fleet, federated_fleet::FINALIZER, false).await)?;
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
