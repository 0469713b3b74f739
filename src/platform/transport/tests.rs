use axum::Extension;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Channel;
use tower::ServiceExt;

use super::pki::{Authority, Credentials, Identity, needs_renewal};
use super::*;

/// An agent's port, which answers with who it thinks is asking.
struct Agent {
    federation: Authority,
    local: Authority,
    tls: ServerTls,
    address: String,
    _stop: DropGuard,
}

fn eu() -> Identity {
    Identity::Agent("eu".into())
}

fn issue(authority: &Authority, identity: Identity) -> Credentials {
    authority.issue(identity, &[]).unwrap()
}

impl Agent {
    async fn start(extra_hosts: &[String]) -> Self {
        let federation = Authority::generate("federation").unwrap();
        let local = Authority::generate("local").unwrap();
        let tls = ServerTls::default();
        let credentials = federation.issue(eu(), extra_hosts).unwrap();
        tls.set_federation(credentials, federation.cert_pem())
            .unwrap();
        tls.set_local(issue(&local, Identity::Local), local.cert_pem())
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let routes = axum::Router::new()
            .fallback(async |Extension(peer): Extension<Peer>| [("peer", format!("{peer:?}"))]);
        let stop = CancellationToken::new();
        tokio::spawn(serve(listener, tls.clone(), routes, stop.clone()));
        Self {
            federation,
            local,
            tls,
            address,
            _stop: stop.drop_guard(),
        }
    }

    fn dial(&self, name: &str, credentials: Option<&Credentials>) -> Channel {
        connect(&self.address, name, self.federation.cert_pem(), credentials).unwrap()
    }
}

async fn who(channel: &Channel) -> Option<String> {
    let request = http::Request::new(tonic::body::Body::empty());
    let response = channel.clone().oneshot(request).await.ok()?;
    Some(response.headers()["peer"].to_str().unwrap().into())
}

#[tokio::test]
async fn a_peer_is_what_its_root_vouches_for() {
    let agent = Agent::start(&[]).await;
    let (federation, local) = (&agent.federation, &agent.local);
    let stranger = Authority::generate("federation").unwrap();
    let user = |name: &str| {
        let (name, groups) = (name.to_owned(), Vec::new());
        Peer::Caller { name, groups }
    };
    let hub = Identity::Hub.server_name();
    for (authority, identity, expected) in [
        (federation, Identity::Hub, Peer::Hub),
        (local, Identity::Local, Peer::Replica),
        (federation, Identity::Caller("mm".into()), user("mm")),
        (federation, Identity::Caller(hub.clone()), user(&hub)),
        (federation, Identity::Agent("us".into()), Peer::Untrusted),
        (
            federation,
            Identity::Estimator("us".into()),
            Peer::Untrusted,
        ),
        (local, Identity::Hub, user(&hub)),
        (&stranger, Identity::Hub, Peer::Untrusted),
    ] {
        let credentials = issue(authority, identity.clone());
        let channel = agent.dial(&eu().server_name(), Some(&credentials));
        let expected = format!("{expected:?}");
        assert_eq!(who(&channel).await, Some(expected), "{identity:?}");
    }
    let nameless = agent.dial(&eu().server_name(), None);
    assert_eq!(who(&nameless).await.unwrap(), "Anonymous");
}

#[tokio::test]
async fn an_agent_answers_to_its_own_names_only() {
    let extra = [
        "eu.example",
        "HUB.roadstead.internal",
        "*.agent.roadstead.internal",
    ];
    let agent = Agent::start(&extra.map(String::from)).await;
    for (name, accepted) in [
        ("eu.agent.roadstead.internal", true),
        ("eu.example", true),
        ("us.agent.roadstead.internal", false),
        ("hub.roadstead.internal", false),
    ] {
        let answer = who(&agent.dial(name, None)).await;
        assert_eq!(answer.is_some(), accepted, "{name}");
    }
    let name = Identity::Local.server_name();
    let sidecar = connect(&agent.address, &name, agent.local.cert_pem(), None).unwrap();
    assert_eq!(who(&sidecar).await.unwrap(), "Anonymous");
}

#[tokio::test]
async fn trust_changes_in_place_and_a_broken_pair_changes_nothing() {
    let agent = Agent::start(&[]).await;
    let hub = issue(&agent.federation, Identity::Hub);
    let half_written = Credentials {
        cert: issue(&agent.federation, eu()).cert,
        key: hub.key.clone(),
    };
    let ca = agent.federation.cert_pem();
    assert!(agent.tls.set_federation(half_written, ca).is_err());
    let channel = agent.dial(&eu().server_name(), Some(&hub));
    assert_eq!(who(&channel).await.unwrap(), "Hub");

    agent.tls.clear_federation();
    assert_eq!(who(&channel).await.unwrap(), "Untrusted");
}

#[test]
fn an_authority_needs_a_ca_certificate_and_its_key() {
    let ours = Authority::generate("ours").unwrap();
    let other = Authority::generate("other").unwrap();
    let leaf = issue(&ours, Identity::Hub);
    for (cert, key, complaint) in [
        (ours.cert_pem(), other.key_pem(), "does not belong"),
        (&leaf.cert, &leaf.key, "lacks CA:TRUE"),
        ("", ours.key_pem(), "certificate is not in PEM form"),
        (ours.cert_pem(), "hunter2", "key is not"),
    ] {
        let error = Authority::from_pem(cert, key).err().unwrap();
        let error = format!("{error:#}");
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn renewal_is_due_in_the_last_third() {
    let cert = issue(&Authority::generate("ca").unwrap(), eu()).cert;
    let in_days = |days: i64| Timestamp::now() + SignedDuration::from_hours(24 * days);
    assert!(!needs_renewal(&cert, in_days(59)));
    assert!(needs_renewal(&cert, in_days(61)));
    assert!(needs_renewal("not a certificate", in_days(0)));
}

/// A certificate as another PKI would make it, signed by `issuer` or else by itself.
fn foreign(
    name: &str,
    issuer: Option<&Credentials>,
    edit: impl FnOnce(&mut rcgen::CertificateParams),
) -> Credentials {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    (params.distinguished_name).push(rcgen::DnType::CommonName, name);
    (params.distinguished_name).push(rcgen::DnType::OrganizationName, "system:masters");
    edit(&mut params);
    let cert = match issuer {
        None => params.self_signed(&key),
        Some(ca) => {
            let ca_key = rcgen::KeyPair::from_pem(&ca.key).unwrap();
            params.signed_by(
                &key,
                &rcgen::Issuer::from_ca_cert_pem(&ca.cert, ca_key).unwrap(),
            )
        }
    };
    Credentials {
        cert: cert.unwrap().pem(),
        key: key.serialize_pem(),
    }
}

fn as_ca(params: &mut rcgen::CertificateParams) {
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
}

#[test]
fn new_keys_are_p256_even_under_a_stored_ca_with_another_curve() {
    let algorithm = |pem: &str| rcgen::KeyPair::from_pem(pem).unwrap().algorithm();
    let stored = foreign("ca", None, as_ca);
    assert_eq!(algorithm(&stored.key), &rcgen::PKCS_ECDSA_P384_SHA384);
    let leaf = issue(
        &Authority::from_pem(&stored.cert, &stored.key).unwrap(),
        eu(),
    );
    leaf.verify(&stored.cert, &eu()).unwrap();
    for key in [&leaf.key, Authority::generate("ca").unwrap().key_pem()] {
        assert_eq!(algorithm(key), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}

fn expired(params: &mut rcgen::CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

#[tokio::test]
async fn a_client_ca_vouches_for_callers_of_its_own_and_nobody_else() {
    let agent = Agent::start(&[]).await;
    let (ca, own) = (foreign("ca", None, as_ca), foreign("own", None, as_ca));
    let stale = foreign("stale", None, expired);
    let trust = |keys: &[(&str, &str)]| {
        let entry =
            |(key, pem): &(&str, &str)| (key.to_string(), ByteString(pem.as_bytes().into()));
        agent.tls.set_client_cas(&Secret {
            data: Some(keys.iter().map(entry).collect()),
            ..Default::default()
        });
    };
    trust(&[
        ("a", &ca.cert),
        ("b", &own.cert),
        ("c", &stale.cert),
        ("junk", "?"),
    ]);
    let user = |key: &str, name: &str| Peer::Caller {
        name: format!("client-ca:{key}:{name}"),
        groups: vec![format!("client-ca:{key}")],
    };
    let (hub, local) = (Identity::Hub.server_name(), Identity::Local.server_name());
    let matchmaker = foreign("mm", Some(&ca), |_| {});
    for (credentials, expected) in [
        (&matchmaker, user("a", "mm")),
        (&foreign(&hub, Some(&ca), |_| {}), user("a", &hub)),
        (&foreign(&local, Some(&ca), |_| {}), user("a", &local)),
        (&foreign("mm", Some(&ca), expired), Peer::Untrusted),
        (&own, user("b", "own")),
        (&foreign("own", None, as_ca), Peer::Untrusted),
        (&stale, Peer::Untrusted),
    ] {
        let channel = agent.dial(&eu().server_name(), Some(credentials));
        assert_eq!(who(&channel).await, Some(format!("{expected:?}")));
    }

    let open = agent.dial(&eu().server_name(), Some(&matchmaker));
    trust(&[("a", &ca.cert[..200])]);
    assert_eq!(who(&open).await, Some(format!("{:?}", user("a", "mm"))));
    trust(&[]);
    assert_eq!(who(&open).await.unwrap(), "Untrusted");
}

#[tokio::test]
async fn an_operators_certificate_is_shown_for_its_names_only() {
    let agent = Agent::start(&["192.0.2.1".into()]).await;
    let ca = foreign("ca", None, as_ca);
    let serving = foreign("hub.example", Some(&ca), |_| {});
    agent.tls.set_serving(&serving).unwrap();
    let mismatched = Credentials {
        key: ca.key.clone(),
        ..serving
    };
    assert!(agent.tls.set_serving(&mismatched).is_err());
    let answers = async |name: &str, ca: &str| {
        let channel = connect(&agent.address, name, ca, None).unwrap();
        who(&channel).await.is_some()
    };
    assert!(answers("hub.example", &ca.cert).await);
    assert!(answers(&eu().server_name(), agent.federation.cert_pem()).await);
    assert!(answers("192.0.2.1", agent.federation.cert_pem()).await);

    let by_address = foreign("192.0.2.1", Some(&ca), |_| {});
    agent.tls.set_serving(&by_address).unwrap();
    assert!(answers("192.0.2.1", &ca.cert).await);
}

#[test]
fn an_intermediate_ca_is_trusted_without_its_issuers() {
    let root = foreign("root", None, as_ca);
    let [ours, sibling] = ["ours", "sibling"].map(|name| {
        let ca = foreign(name, Some(&root), as_ca);
        Authority::from_pem(&(ca.cert + &root.cert), &ca.key).unwrap()
    });
    let issued = issue(&ours, eu());
    issued.verify(ours.cert_pem(), &eu()).unwrap();
    issued.verify(&root.cert, &eu()).unwrap();
    let us = Identity::Agent("us".into());
    assert!(issued.verify(ours.cert_pem(), &us).is_err());
    assert!(
        issue(&sibling, eu())
            .verify(ours.cert_pem(), &eu())
            .is_err()
    );
}
