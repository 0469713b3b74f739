use axum::Extension;
use jiff::{SignedDuration, Timestamp};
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
        let error = Authority::from_pem(cert, key).err().unwrap().to_string();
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
