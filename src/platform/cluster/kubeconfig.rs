//! A member's kubeconfig is untrusted input: it could run a program here, or send a local file
//! to a server of its choosing. No error repeats its text, which may hold a credential.

use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the kubeconfig {0}")]
    Malformed(&'static str),
    #[error("the kubeconfig is not YAML or JSON of kind Config; see line {0}")]
    Syntax(u64),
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
    reduce(read(text)?, allow_unsafe)
}

/// Returns what `parse` would keep as a kubeconfig of its own. `context` overrides the current one.
pub fn extract(text: &[u8], context: Option<&str>, allow_unsafe: bool) -> Result<Vec<u8>, Error> {
    let mut file = read(text)?;
    if let Some(name) = context {
        if file.contexts.iter().all(|named| named.name != name) {
            return Err(Error::Malformed(
                "lacks the context that kubeconfigSecretRef names",
            ));
        }
        file.current_context = Some(name.to_owned());
    }
    serde_json::to_vec(&reduce(file, allow_unsafe)?).map_err(|_| NOT_A_CONFIG)
}

const NOT_A_CONFIG: Error = Error::Malformed("is not YAML or JSON of kind Config");

/// Windows PowerShell's `>` writes UTF-16.
fn read(bytes: &[u8]) -> Result<Kubeconfig, Error> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    Kubeconfig::from_yaml(&text.ok_or(NOT_A_CONFIG)?).map_err(|error| match error {
        KubeconfigError::Parse(error) => error
            .location()
            .map_or(NOT_A_CONFIG, |at| Error::Syntax(at.line())),
        _ => NOT_A_CONFIG,
    })
}

fn reduce(file: Kubeconfig, allow_unsafe: bool) -> Result<Kubeconfig, Error> {
    let current = match (file.current_context, &file.contexts[..]) {
        (Some(name), _) if !name.is_empty() => name,
        (_, [only]) => only.name.clone(),
        _ => return Err(Error::Malformed("has no current-context")),
    };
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
    let proxy = cluster.proxy_url.as_deref().filter(|url| !url.is_empty());
    if proxy.is_some_and(|url| !is_proxy_url(url)) {
        return Err(Error::Malformed(
            "has a proxy-url that is not http, https or socks5",
        ));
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

/// Whether the text can be a cluster's `proxy-url`.
pub fn is_proxy_url(text: &str) -> bool {
    text.parse::<http::Uri>().is_ok_and(|url| {
        matches!(
            url.scheme_str(),
            Some("https" | "http" | "socks5" | "socks5h")
        )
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

/// Builds a client from what `parse` returned. It does not retry by itself, so failures show at
/// once.
pub async fn connect(file: Kubeconfig) -> Result<kube::Client, Error> {
    const UNUSABLE: Error =
        Error::Malformed("has a certificate, key, proxy or credential plugin that does not work");
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .map_err(|_| UNUSABLE)?;
    config.default_retry = false;
    // Where credential plugins are allowed, this runs one and waits for it.
    let built = tokio::task::spawn_blocking(|| client(config)).await;
    built.ok().and_then(Result::ok).ok_or(UNUSABLE)
}

/// kube's own client leaves Nagle's algorithm on, which holds up a tunnel's small writes.
fn client(config: kube::Config) -> kube::Result<kube::Client> {
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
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
    fn every_spelling_of_a_kubeconfig_means_the_same() {
        let plain = file("/kind", json!("Config"));
        let expected = extract(&plain, None, false).unwrap();
        let value: Value = serde_json::from_slice(&plain).unwrap();
        let yaml = serde_saphyr::to_string(&value).unwrap();
        let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
        let tabbed = format!("{value:#}").replace("  ", "\t");
        for (spelling, text) in [
            ("YAML", format!("---\n# eu\n{yaml}").into_bytes()),
            ("JSON with tabs", tabbed.into_bytes()),
            ("CRLF and a BOM", windows.clone().into_bytes()),
            (
                "UTF-16LE",
                windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            ),
            (
                "UTF-16BE",
                windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            ),
            (
                "one context, none current",
                file("/current-context", json!("")),
            ),
            ("extracted already", expected.clone()),
        ] {
            assert_eq!(
                extract(&text, None, false),
                Ok(expected.clone()),
                "{spelling}"
            );
        }
        let elsewhere = file("/current-context", json!("b"));
        assert_eq!(extract(&elsewhere, Some("a"), false), Ok(expected));
        assert!(extract(&plain, Some("b"), false).is_err());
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
            (b"kind: Config\nusers: hush".to_vec(), "see line 2"),
            (b"hush\xff".to_vec(), "not YAML"),
            (file("/users", json!("hush")), "not YAML"),
            (b"kind: Config".to_vec(), "no current-context"),
            (
                file("/clusters/0/cluster/proxy-url", json!("ftp://hush")),
                "proxy-url",
            ),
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
