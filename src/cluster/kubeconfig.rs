//! A member's kubeconfig is untrusted input: it could run a program here, or send a local file
//! to a server of its choosing. No error repeats its text, which may hold a credential.

use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};
use secrecy::ExposeSecret;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the kubeconfig {0}")]
    Malformed(&'static str),
    #[error(
        "the kubeconfig uses {0}, which would run a program or read a local file; \
         embed the credential, or start the hub with --allow-unsafe-kubeconfig"
    )]
    Unsafe(&'static str),
    #[error(
        "the kubeconfig uses {0}, which would show its credential and the agent's key to anyone \
         on the way; verify the server, or start the hub with --allow-unsafe-kubeconfig"
    )]
    Exposed(&'static str),
}

/// Keeps the current context, its cluster and its user, and drops the rest. Reads and runs nothing.
pub fn parse(text: &[u8], allow_unsafe: bool) -> Result<Kubeconfig, Error> {
    let file: Kubeconfig = serde_saphyr::from_slice(text)
        .map_err(|_| Error::Malformed("is not YAML or JSON of kind Config"))?;
    let current = file.current_context;
    let current = current.ok_or(Error::Malformed("has no current-context"))?;
    let named_context = file.contexts.into_iter().find(|c| c.name == current);
    let context = named_context.as_ref().and_then(|c| c.context.as_ref());
    let context = context.ok_or(Error::Malformed("lacks its current context"))?;

    let named_cluster = file
        .clusters
        .into_iter()
        .find(|c| c.name == context.cluster);
    let cluster = named_cluster.as_ref().and_then(|c| c.cluster.as_ref());
    let cluster = cluster.ok_or(Error::Malformed("lacks its current context's cluster"))?;
    let mut users = file.auth_infos.into_iter();
    let named_user = users.find(|user| Some(&user.name) == context.user.as_ref());
    let user = named_user.as_ref().and_then(|user| user.auth_info.as_ref());
    let user = user.ok_or(Error::Malformed("lacks its current context's user"))?;

    if let Some(field) = unsafe_field(cluster, user).filter(|_| !allow_unsafe) {
        return Err(Error::Unsafe(field));
    }
    if !cluster.server.as_deref().is_some_and(is_server_url) {
        return Err(Error::Malformed(
            "has no server of the form https://HOST:PORT",
        ));
    }
    if let Some(setting) = exposure(cluster).filter(|_| !allow_unsafe) {
        return Err(Error::Exposed(setting));
    }
    // The HTTP client panics on a token that cannot be a header.
    let token = user.token.as_ref().map_or("", ExposeSecret::expose_secret);
    if http::HeaderValue::from_str(token).is_err() {
        return Err(Error::Malformed(
            "has a line break or the like in its token",
        ));
    }
    Ok(Kubeconfig {
        api_version: Some("v1".into()),
        kind: Some("Config".into()),
        current_context: Some(current),
        contexts: named_context.into_iter().collect(),
        clusters: named_cluster.into_iter().collect(),
        auth_infos: named_user.into_iter().collect(),
        ..Default::default()
    })
}

/// Whether the text can be a cluster's `server`.
pub fn is_server_url(text: &str) -> bool {
    text.parse::<http::Uri>().is_ok_and(|url| {
        matches!(url.scheme_str(), Some("https" | "http"))
            && url.host().is_some_and(|host| !host.is_empty())
    })
}

fn exposure(cluster: &Cluster) -> Option<&'static str> {
    let server = cluster.server.as_deref().unwrap_or_default();
    if !server.to_ascii_lowercase().starts_with("https:") {
        return Some("a server without https");
    }
    (cluster.insecure_skip_tls_verify == Some(true)).then_some("insecure-skip-tls-verify")
}

fn unsafe_field(cluster: &Cluster, user: &AuthInfo) -> Option<&'static str> {
    [
        ("exec", user.exec.is_some()),
        ("auth-provider", user.auth_provider.is_some()),
        ("tokenFile", user.token_file.is_some()),
        ("client-certificate", user.client_certificate.is_some()),
        ("client-key", user.client_key.is_some()),
        (
            "certificate-authority",
            cluster.certificate_authority.is_some(),
        ),
    ]
    .into_iter()
    .find_map(|(field, used)| used.then_some(field))
}

/// A client for what `parse` returned. It does not retry by itself, so failures show at once.
pub async fn connect(file: Kubeconfig) -> Result<kube::Client, Error> {
    const UNUSABLE: Error =
        Error::Malformed("has a certificate, key, proxy or credential plugin that does not work");
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .map_err(|_| UNUSABLE)?;
    config.default_retry = false;
    // Where credential plugins are allowed, this runs one and waits for it.
    let built = tokio::task::spawn_blocking(|| kube::Client::try_from(config)).await;
    built.ok().and_then(Result::ok).ok_or(UNUSABLE)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn file(pointer: &str, value: Value) -> Vec<u8> {
        let mut file = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [
                {"name": "a", "user": {"token": "hush"}},
                {"name": "unused", "user": {"exec": {"command": "plugin"}}},
            ],
        });
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        file.pointer_mut(parent).unwrap()[key] = value;
        file.to_string().into_bytes()
    }

    #[test]
    fn only_the_current_context_is_kept() {
        let parsed = parse(&file("/kind", json!("Config")), false).unwrap();
        let users: Vec<_> = parsed.auth_infos.iter().map(|user| &user.name).collect();
        assert_eq!(users, ["a"]);
    }

    #[test]
    fn programs_and_files_need_the_operators_consent() {
        for (parent, field, value) in [
            ("/users/0/user", "exec", json!({"command": "plugin"})),
            ("/users/0/user", "auth-provider", json!({"name": "oidc"})),
            ("/users/0/user", "tokenFile", json!("file")),
            ("/users/0/user", "client-certificate", json!("file")),
            ("/users/0/user", "client-key", json!("file")),
            (
                "/clusters/0/cluster",
                "certificate-authority",
                json!("file"),
            ),
        ] {
            let text = file(&format!("{parent}/{field}"), value);
            assert_eq!(parse(&text, false).err(), Some(Error::Unsafe(field)));
            assert!(parse(&text, true).is_ok(), "{field}");
        }
    }

    #[test]
    fn an_unverified_server_needs_the_operators_consent() {
        for (field, value) in [
            ("server", json!("http://127.0.0.1:1")),
            ("insecure-skip-tls-verify", json!(true)),
        ] {
            let text = file(&format!("/clusters/0/cluster/{field}"), value);
            assert!(matches!(parse(&text, false), Err(Error::Exposed(it)) if it.contains(field)));
            assert!(parse(&text, true).is_ok(), "{field}");
        }
    }

    #[test]
    fn a_mistake_is_named_and_never_quoted() {
        for (text, expected) in [
            (b"users: [hush".to_vec(), "not YAML"),
            (b"hush\xff".to_vec(), "not YAML"),
            (file("/users", json!("hush")), "not YAML"),
            (file("/current-context", Value::Null), "no current-context"),
            (
                file("/current-context", json!("hush")),
                "lacks its current context",
            ),
            (file("/clusters", json!([])), "context's cluster"),
            (file("/users", json!([])), "context's user"),
            (
                file("/clusters/0/cluster/server", json!("hush")),
                "no server",
            ),
            (file("/users/0/user/token", json!("hush\n")), "line break"),
        ] {
            let message = parse(&text, false).unwrap_err().to_string();
            assert!(
                message.contains(expected) && !message.contains("hush"),
                "{message}"
            );
        }
    }
}
