//! The kubeconfig that the hub gets for a member, and the token in it.

use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use roadstead_platform::cluster::kubeconfig::is_proxy_url;
use roadstead_platform::globals::{Output, SYSTEM_NAMESPACE};
use roadstead_platform::transport::pki;
use serde_json::{Value, json};

use super::args::Args;
use super::manifest::ACCOUNT;
use crate::kubernetes::failed;

/// The member's controller manager fills in the token, usually at once.
const TOKEN_DEADLINE: Duration = Duration::from_secs(60);
const TOKEN_POLL: Duration = Duration::from_millis(100);

/// What the member's token controller puts in the account's Secret.
pub struct Token {
    bearer: String,
    cluster_ca: Option<Vec<u8>>,
}

pub async fn wait_for_token(member: &Client, account: &str) -> anyhow::Result<Token> {
    let waiting = async {
        loop {
            match read_token(member, account).await? {
                Some(token) => return anyhow::Ok(token),
                None => tokio::time::sleep(TOKEN_POLL).await,
            }
        }
    };
    let token = tokio::time::timeout(TOKEN_DEADLINE, waiting).await.ok();
    token.with_context(|| {
        format!("the member put no token in Secret {SYSTEM_NAMESPACE}/{account}")
    })?
}

pub async fn read_token(member: &Client, account: &str) -> anyhow::Result<Option<Token>> {
    let secrets = Api::<Secret>::namespaced(member.clone(), SYSTEM_NAMESPACE);
    let secret = secrets.get_opt(account).await;
    let secret = secret.map_err(failed("read the account's token"))?;
    let mut data = secret.and_then(|secret| secret.data).unwrap_or_default();
    let bearer = data
        .remove("token")
        .and_then(|bytes| String::from_utf8(bytes.0).ok());
    Ok(bearer
        .filter(|bearer| !bearer.is_empty())
        .map(|bearer| Token {
            bearer,
            cluster_ca: data.remove("ca.crt").map(|bytes| bytes.0),
        }))
}

pub fn render(args: &Args, config: &kube::Config, token: &Token) -> anyhow::Result<String> {
    let server = args.member_server.as_deref();
    Output::Yaml.render(&kubeconfig(
        &args.member.name,
        config,
        server,
        proxy(args, config)?.as_deref(),
        token,
    ))
}

/// Returns the proxy that the hub should use. A proxy from the operator's environment is not passed
/// on, since it belongs to the operator's network.
pub fn proxy(args: &Args, config: &kube::Config) -> anyhow::Result<Option<String>> {
    if let Some(url) = &args.member_proxy {
        // We check this ourselves, because clap would repeat a password in its error.
        let is_valid = url.is_empty() || is_proxy_url(url);
        ensure!(
            is_valid,
            "--member-proxy: expected an http, https or socks5 URL"
        );
        return Ok(Some(url.clone()).filter(|url| !url.is_empty()));
    }
    let from_environment = ["HTTPS_PROXY", "https_proxy"]
        .map(|name| std::env::var(name).ok()?.parse::<http::Uri>().ok());
    let inherited = args.member_server.is_none() && !from_environment.contains(&config.proxy_url);
    let url = config.proxy_url.as_ref().filter(|_| inherited);
    let url = url.map(|url| url.to_string().trim_end_matches('/').to_owned());
    ensure!(
        url.as_ref().is_none_or(|url| !url.contains('@')),
        "the member's proxy-url holds your password; give the hub its own with --member-proxy"
    );
    Ok(url)
}

/// The kubeconfig reaches the member as the operator does, but has none of the operator's
/// credentials.
fn kubeconfig(
    name: &str,
    operator: &kube::Config,
    server: Option<&str>,
    proxy: Option<&str>,
    token: &Token,
) -> Value {
    let operators_server = operator.cluster_url.to_string();
    let mut cluster = json!({"server": server.unwrap_or(operators_server.trim_end_matches('/'))});
    let ca = match &operator.root_cert {
        Some(roots) => Some(
            roots
                .iter()
                .flat_map(|der| pki::to_pem(der).into_bytes())
                .collect(),
        ),
        // The hub always verifies, even if the operator does not.
        None if operator.accept_invalid_certs || operator.root_cert_file.is_some() => {
            token.cluster_ca.clone()
        }
        None => None,
    };
    if let Some(ca) = ca {
        cluster["certificate-authority-data"] = STANDARD.encode(ca).into();
    }
    if let Some(proxy) = proxy {
        cluster["proxy-url"] = proxy.into();
    }
    if let Some(server_name) = &operator.tls_server_name {
        cluster["tls-server-name"] = server_name.as_str().into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": ACCOUNT}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": ACCOUNT, "user": {"token": token.bearer}}],
    })
}

#[cfg(test)]
mod tests {
    use roadstead_platform::cluster;

    use super::*;

    #[test]
    fn the_hubs_kubeconfig_is_safe_verifies_and_has_only_the_token() {
        let mut operator = kube::Config::new("https://127.0.0.1:1/".parse().unwrap());
        operator.accept_invalid_certs = true;
        operator.auth_info.token = Some("operators-own".into());
        operator.auth_info.token_file = Some("token".into());
        let token = Token {
            bearer: "minted".into(),
            cluster_ca: Some(b"ca".into()),
        };
        let file = kubeconfig("eu", &operator, None, None, &token);
        cluster::kubeconfig::parse(file.to_string().as_bytes(), false).unwrap();
        assert_eq!(file["users"][0]["user"], json!({"token": "minted"}));
        let cluster =
            json!({"server": "https://127.0.0.1:1", "certificate-authority-data": "Y2E="});
        assert_eq!(file["clusters"][0]["cluster"], cluster);

        let file = kubeconfig("eu", &operator, Some("https://127.0.0.2:2"), None, &token);
        assert_eq!(
            file["clusters"][0]["cluster"]["server"],
            "https://127.0.0.2:2"
        );
    }
}
