//! Server-side apply, for objects of any kind.

use anyhow::{Context, anyhow};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};

use super::{FIELD_MANAGER, describe};

/// Applies each document in order. A namespaced object must name its namespace.
pub async fn apply_all(client: &Client, yaml: &str) -> anyhow::Result<()> {
    let objects: Vec<DynamicObject> =
        serde_saphyr::from_multiple(yaml).context("cannot parse the manifest")?;
    for object in &objects {
        apply(client, object).await?;
    }
    Ok(())
}

/// Takes over the fields that the object sets, and leaves the others to their managers.
pub async fn apply(client: &Client, object: &DynamicObject) -> anyhow::Result<()> {
    let (api, name) = (api_for(client, object)?, object.name_any());
    let kind = object.types.as_ref().map_or("", |types| &types.kind);
    let params = PatchParams::apply(FIELD_MANAGER).force();
    api.patch(&name, &params, &Patch::Apply(object))
        .await
        .map_err(|error| anyhow!("cannot apply {kind} {name}: {}", describe(&error)))?;
    Ok(())
}

/// Returns the API for the object's kind and namespace.
pub fn api_for(client: &Client, object: &DynamicObject) -> anyhow::Result<Api<DynamicObject>> {
    let types = object.types.as_ref();
    let types = types.with_context(|| format!("{} lacks apiVersion or kind", object.name_any()))?;
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types)?);
    Ok(match &object.metadata.namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    })
}
