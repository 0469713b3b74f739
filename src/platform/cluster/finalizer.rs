//! Adds and removes a finalizer.
//!
//! kube's helper also wraps the reconciler, so `leave --force` and the uninstaller could not use
//! it.

use std::fmt::Debug;

use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

pub fn has_finalizer(object: &impl ResourceExt, finalizer: &str) -> bool {
    object.finalizers().iter().any(|it| it == finalizer)
}

/// Fails with 409 if `object` is not the latest version, so that nobody else's finalizer is lost.
pub async fn set_finalizer<K>(
    api: &Api<K>,
    object: &impl ResourceExt,
    finalizer: &str,
    is_present: bool,
) -> kube::Result<()>
where
    K: Clone + DeserializeOwned + Debug,
{
    let all = object.finalizers().iter().map(String::as_str);
    let others = all.filter(|it| *it != finalizer);
    let patch = Patch::Merge(json!({"metadata": {
        "resourceVersion": object.resource_version(),
        "finalizers": Vec::from_iter(others.chain(is_present.then_some(finalizer))),
    }}));
    let (name, params) = (object.name_any(), PatchParams::default());
    api.patch(&name, &params, &patch).await.map(drop)
}
