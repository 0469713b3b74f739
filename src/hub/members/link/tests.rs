use std::sync::atomic::{AtomicBool, Ordering};

use roadstead_api::member::routes_until;
use roadstead_model::allocation::Request;
use roadstead_platform::transport::pki::{Authority, Keyring};
use roadstead_platform::transport::{ServerTls, serve};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::*;
use crate::members::dialer::Dialer;

/// Refuses every call with its own name.
struct Replica {
    name: &'static str,
    follows: AtomicBool,
    serving: watch::Sender<bool>,
}

impl Replica {
    async fn start(name: &'static str, keyring: &Keyring) -> (Arc<Self>, LinkAddress, DropGuard) {
        let replica = Arc::new(Self {
            name,
            follows: true.into(),
            serving: watch::Sender::new(true),
        });
        let (tls, stop) = (ServerTls::default(), CancellationToken::new());
        let credentials = keyring.signer.issue(Identity::Agent("eu".into()), &[]);
        tls.set_federation(credentials.unwrap(), &keyring.bundle())
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = LinkAddress::Direct(listener.local_addr().unwrap().to_string());
        let routes = routes_until(replica.clone(), stop.clone());
        tokio::spawn(serve(listener, tls, routes, stop.clone()));
        (replica, address, stop.drop_guard())
    }

    fn lead(&self) {
        self.follows.store(false, Ordering::Relaxed);
    }

    fn refuse<T>(&self) -> Result<T, Error> {
        Err(allocation::Error::new(Reason::NotFound, self.name).into())
    }
}

#[tonic::async_trait]
impl Member for Replica {
    async fn perform(&self, _: Operation, _: Attempt) -> Result<Allocation, Error> {
        self.refuse()
    }

    async fn revoke(&self, _: Key, _: String) -> Result<(), Error> {
        self.refuse()
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.subscribe()
    }

    fn follows(&self) -> bool {
        self.follows.load(Ordering::Relaxed)
    }
}

fn request() -> Request {
    Request {
        namespace: "games".into(),
        request_id: "match-81".into(),
        ..Request::default()
    }
}

async fn calls_reach(link: &Link, replica: &Replica) {
    let reached = async {
        while link.revoke(request().key(), "attempt".into()).await != replica.refuse() {
            sleep(PING / 10).await;
        }
    };
    let outcome = timeout(Duration::from_secs(60), reached).await;
    assert!(outcome.is_ok(), "no call reached {}", replica.name);
}

#[tokio::test]
async fn a_link_moves_to_the_leader_and_on_to_its_successor_without_going_down() {
    let keyring = Arc::new(Keyring::new(Authority::generate("ca").unwrap()));
    let (first, to_first, _running) = Replica::start("first", &keyring).await;
    let (second, to_second, stop_second) = Replica::start("second", &keyring).await;
    let addresses = watch::Sender::new(vec![to_first]);
    let dialer = watch::Sender::new(Dialer::new(keyring, &[]).unwrap());
    let connector = LinkConnector::new("eu".into(), Gauge::default());
    let link = connector.link();
    tokio::spawn(connector.run(addresses.subscribe(), dialer.subscribe()));
    let mut serving = link.serving();
    serving.wait_for(|up| *up).await.unwrap();
    calls_reach(&link, &first).await;

    let (_, first_answers) = link.current().unwrap();
    second.lead();
    addresses.send_modify(|all| all.push(to_second));
    calls_reach(&link, &second).await;
    assert!(!Arc::ptr_eq(&first_answers, &link.current().unwrap().1));
    let pulses_end = timeout(Duration::from_secs(60), first.serving.closed());
    assert!(pulses_end.await.is_ok(), "the old connection stays open");

    first.lead();
    drop(stop_second);
    calls_reach(&link, &first).await;
    assert!(!serving.has_changed().unwrap());
}

#[tokio::test]
async fn every_kind_of_call_gives_its_connection_a_sign_of_life() {
    let keyring = Arc::new(Keyring::new(Authority::generate("ca").unwrap()));
    let (replica, address, _running) = Replica::start("only", &keyring).await;
    let connector = LinkConnector::new("eu".into(), Gauge::default());
    let dialer = Dialer::new(keyring, &[]).unwrap();
    let connection = connector.open(address, &dialer).await.unwrap();
    let (link, answers) = (connector.link(), Arc::new(AnswerFlag::default()));
    *link.current.write() = Some((connection.channel, answers.clone()));
    connector.set_serving(true);

    let (request, now) = (request(), jiff::Timestamp::now());
    let attempt = || Attempt {
        deadline: None,
        id: "attempt".into(),
        expires: now,
        repeats: None,
        prefers: None,
        lapses: false,
    };
    for operation in [
        Operation::Allocate(request.clone()),
        Operation::Get(request.key()),
        Operation::Commit {
            key: request.key(),
            cluster: "eu".into(),
            game_server: "server".into(),
        },
        Operation::release(request.key()),
    ] {
        let call = link.perform(operation, attempt());
        assert!(!answers.take());
        assert!(matches!(call.await, Err(Error::Refused(_))));
        assert!(answers.take());
    }
    connector.set_serving(false);
    assert!(link.channel().is_err());
    calls_reach(&link, &replica).await;
    assert!(answers.take());
}
