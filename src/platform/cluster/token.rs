//! Tokens of service accounts.

use anyhow::Context;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Api, PostParams};

/// Without audiences, the token is for the API server.
pub async fn account_token(
    accounts: &Api<ServiceAccount>,
    name: &str,
    audiences: &[&str],
    seconds: i64,
) -> anyhow::Result<String> {
    let request = TokenRequest {
        spec: TokenRequestSpec {
            audiences: audiences.iter().copied().map(String::from).collect(),
            expiration_seconds: Some(seconds),
            bound_object_ref: None,
        },
        ..TokenRequest::default()
    };
    let granted = (accounts.create_token_request(name, &PostParams::default(), &request)).await?;
    (granted.status.map(|status| status.token)).context("the API server sent no token")
}
