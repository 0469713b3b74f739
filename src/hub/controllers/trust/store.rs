//! Keeps the Secret from which the store's members read their certificate and CAs, and checks
//! whether they have loaded it.

use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use roadstead_platform::cluster::{self, secret_text, watch_secret};
use roadstead_platform::transport;
use roadstead_platform::transport::pki::{self, Credentials, Identity, Keyring, STORE_SECRET};
use roadstead_proto::etcd::StatusRequest;
use roadstead_proto::etcd::maintenance_client::MaintenanceClient;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::members::dialer::Dialer;

const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const PROBE_DEADLINE: Duration = Duration::from_secs(2);
const RENEWAL_CHECK: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(1);
/// This key of the Secret lists the hosts that the certificate was issued for.
const HOSTS: &str = "hosts";

/// Issues the certificate, and replaces it when it is old or another CA signs. It returns only if
/// there are no `endpoints`.
pub async fn keep_certificate(
    secrets: &Api<Secret>,
    mut dialer: watch::Receiver<Dialer>,
    endpoints: &[String],
) {
    if endpoints.is_empty() {
        return;
    }
    let hosts = hosts(endpoints);
    let mut changes = watch_secret(secrets, STORE_SECRET);
    let mut stored = changes.next().await.flatten();
    loop {
        let keyring = dialer.borrow_and_update().keyring.clone();
        let pass = async {
            match replacement(stored.as_ref(), &keyring, &hosts, Timestamp::now())? {
                Some(secret) => timeout(REQUEST_DEADLINE, write(secrets, &secret)).await?,
                None => Ok(()),
            }
        };
        let pause = match pass.await {
            Ok(()) => RENEWAL_CHECK,
            Err(error) => {
                let cause = format!("{error:#}");
                tracing::warn!(cause, "cannot write the store's certificate");
                RETRY
            }
        };
        tokio::select! {
            Some(new) = changes.next() => stored = new,
            Ok(()) = dialer.changed() => {}
            () = sleep(pause) => {}
        }
    }
}

/// Issues the certificate if there is none. Every replica does this as it starts, since the leader
/// may be of a release that has no store.
pub async fn create_certificate(
    secrets: &Api<Secret>,
    keyring: &Keyring,
    endpoints: &[String],
) -> anyhow::Result<()> {
    if !endpoints.is_empty()
        && secrets.get_opt(STORE_SECRET).await?.is_none()
        && let Some(secret) = replacement(None, keyring, &hosts(endpoints), Timestamp::now())?
    {
        write(secrets, &secret).await?;
    }
    Ok(())
}

/// Whether a hub with this keyring could use every member.
pub async fn is_ready_for(keyring: &Keyring, endpoints: &[String]) -> bool {
    let probe = async |endpoint: &String| {
        let (name, ca) = (Identity::Store.server_name(), keyring.bundle());
        let credentials = keyring.signer.issue(Identity::Hub, &[])?;
        let channel = transport::connect(endpoint, &name, &ca, Some(&credentials))?;
        let status = MaintenanceClient::new(channel)
            .status(StatusRequest {})
            .await?;
        anyhow::ensure!(status.get_ref().leader != 0, "it has no leader");
        Ok(())
    };
    let outcome = timeout(PROBE_DEADLINE, try_join_all(endpoints.iter().map(probe))).await;
    matches!(outcome, Ok(Ok(_)))
}

/// A member checks another's certificate against the host that it dialled.
fn hosts(endpoints: &[String]) -> Vec<String> {
    let mut hosts: Vec<String> = (endpoints.iter())
        .filter_map(|endpoint| endpoint.rsplit_once(':'))
        .map(|(host, _)| host.trim_matches(['[', ']']).to_owned())
        .collect();
    hosts.sort();
    hosts.dedup();
    hosts
}

/// Returns the Secret to write, or `None` if `stored` is as it should be.
fn replacement(
    stored: Option<&Secret>,
    keyring: &Keyring,
    hosts: &[String],
    now: Timestamp,
) -> anyhow::Result<Option<Secret>> {
    let listed = hosts.join(",");
    let still_good = stored
        .filter(|secret| secret_text(secret, HOSTS).is_ok_and(|it| it == listed))
        .and_then(|secret| Credentials::from_secret(secret).ok())
        .filter(|it| !pki::needs_renewal(&it.cert, now))
        .filter(|it| (it.verify(keyring.signer.cert_pem(), &Identity::Store)).is_ok());
    let Credentials { cert, key } = match still_good {
        Some(credentials) => credentials,
        None => keyring.signer.issue(Identity::Store, hosts)?,
    };
    // Members restart when the bundle changes, so its order must not depend on which CA signs.
    let mut trusted = Vec::from_iter(keyring.trusted());
    trusted.sort_unstable();
    let data = [
        ("ca.crt", trusted.concat()),
        ("tls.crt", cert),
        ("tls.key", key),
        (HOSTS, listed),
    ];
    let data = data.map(|(key, text)| (key.to_owned(), ByteString(text.into())));
    let mut secret = stored.cloned().unwrap_or_else(|| Secret {
        type_: Some("kubernetes.io/tls".into()),
        ..Default::default()
    });
    secret.metadata.name = Some(STORE_SECRET.into());
    secret.data = Some(data.into());
    Ok((Some(&secret) != stored).then_some(secret))
}

async fn write(secrets: &Api<Secret>, secret: &Secret) -> anyhow::Result<()> {
    let params = PostParams::default();
    let written = match secret.resource_version() {
        Some(_) => secrets.replace(STORE_SECRET, &params, secret).await,
        None => secrets.create(&params, secret).await,
    };
    match written {
        // After a conflict the watch brings the newer Secret.
        Err(error) if cluster::status_code(&error) != Some(409) => {
            anyhow::bail!("{}", cluster::describe(&error))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use roadstead_platform::transport::pki::Authority;

    use super::*;

    #[test]
    fn each_host_is_named_once() {
        let endpoints = ["b.svc:2379", "[::1]:1", "[::1]:2"].map(String::from);
        assert_eq!(hosts(&endpoints), ["::1", "b.svc"]);
    }

    #[test]
    fn only_what_is_out_of_date_is_replaced() {
        let [old, new] = ["old", "new"].map(|it| Keyring::new(Authority::generate(it).unwrap()));
        let trusting = |signer: &Keyring, other: &Keyring| Keyring {
            next: Some(other.bundle()),
            ..signer.clone()
        };
        let (both, swapped) = (trusting(&old, &new), trusting(&new, &old));
        let now = Timestamp::now();
        let later = now + SignedDuration::from_hours(61 * 24);
        let stored = replacement(None, &both, &["a".into()], now).unwrap();
        for (case, keyring, host, at, expected) in [
            ("at rest", &both, "a", now, &[][..]),
            ("old", &both, "a", later, &["tls.crt"]),
            ("another host", &both, "b", now, &["tls.crt"]),
            ("another signer", &swapped, "a", now, &["tls.crt"]),
            ("a CA is dropped", &old, "a", now, &["ca.crt"]),
            ("no overlap", &new, "a", now, &["ca.crt", "tls.crt"]),
        ] {
            let written = replacement(stored.as_ref(), keyring, &[host.into()], at).unwrap();
            assert_eq!(written.is_none(), expected.is_empty(), "{case}");
            let before = stored.as_ref().unwrap();
            let after = written.as_ref().unwrap_or(before);
            let differs =
                |key: &&str| secret_text(before, key).unwrap() != secret_text(after, key).unwrap();
            let changed = Vec::from_iter(["ca.crt", "tls.crt"].into_iter().filter(differs));
            assert_eq!(changed, expected, "{case}");
        }
    }
}
