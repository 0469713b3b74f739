//! Requests to a member's API server, whose failures become a problem in the member's status.

use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use roadstead_platform::cluster::{status_code, with_deadline};

use super::status::{Problem, Reason};

/// Each request of a probe gets this long.
pub const DEADLINE: Duration = Duration::from_secs(5);

/// Makes the same request that the estimator will. Returns false if the member has no such
/// resource.
pub async fn can_list(client: &Client, group: &str, kind: &str) -> Result<bool, Problem> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let list = async {
        match api.list_metadata(&ListParams::default().limit(1)).await {
            Err(error) if status_code(&error) == Some(404) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    };
    ask(&format!("list {}", resource.plural), list).await
}

pub async fn ask<T>(
    action: &str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Problem> {
    with_deadline(DEADLINE, call).await.map_err(|error| {
        let reason = match error.code {
            Some(401 | 403) => Reason::MemberUnauthorized,
            _ => Reason::MemberUnreachable,
        };
        reason.because(format!("cannot {action}: {error}"))
    })
}
