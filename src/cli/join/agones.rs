//! The hub's account in a cluster that runs Agones. It has a name of its own, since the same
//! cluster may also be a member through our agent.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::manifest::{account, grant_to};
use crate::cli::kubernetes::failed;
use crate::resources::SYSTEM_NAMESPACE;
use crate::resources::agones::{ALLOCATOR_SERVICE, GROUP};
use crate::resources::member_cluster::MEMBER_ANNOTATION;

pub const ACCOUNT: &str = "roadstead-hub-agones";

/// In the order of creation. A member with `endpoints` does not need its allocator found.
pub fn member_objects(member: &str, may_find_allocator: bool) -> Vec<Value> {
    let mut rules = vec![
        json!({"apiGroups": [GROUP], "resources": ["fleets"], "verbs": ["list", "watch"]}),
        // A retry is recorded on its server, and a release deletes it.
        json!({
            "apiGroups": [GROUP],
            "resources": ["gameservers"],
            "verbs": ["get", "list", "watch", "patch", "delete"],
        }),
    ];
    if may_find_allocator {
        rules.push(json!({
            "apiGroups": [""],
            "resources": ["services"],
            "resourceNames": [ALLOCATOR_SERVICE],
            "verbs": ["get"],
        }));
    }
    let [account, mut token] = account(ACCOUNT);
    token["metadata"]["annotations"][MEMBER_ANNOTATION] = member.into();
    let mut objects = vec![account, token];
    objects.extend(grant_to(ACCOUNT, "ClusterRole", None, rules.into()));
    objects
}

/// The name under which this cluster's Agones has joined, if it has.
pub async fn joined_as(member: &Client) -> anyhow::Result<Option<String>> {
    let secrets = Api::<Secret>::namespaced(member.clone(), SYSTEM_NAMESPACE);
    let token = secrets.get_metadata_opt(ACCOUNT).await;
    let token = token.map_err(failed("reach the member"))?;
    Ok(token.and_then(|it| it.annotations().get(MEMBER_ANNOTATION).cloned()))
}
