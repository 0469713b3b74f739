use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use futures::StreamExt;
use futures::channel::mpsc;
use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_model::allocation::{
    self, Address, Counter, Earlier, List, Port, Reason, Request, State,
};
use roadstead_platform::transport::Peer;

use super::*;
use crate::tests::serve_grpc;

/// Gives one answer to every call, and notes the attempts that it sees.
struct Scripted {
    answer: Result<Allocation, Error>,
    attempts: Mutex<Vec<Attempt>>,
    serving: watch::Sender<bool>,
}

#[tonic::async_trait]
impl Member for Scripted {
    async fn perform(&self, operation: Operation, attempt: Attempt) -> Result<Allocation, Error> {
        let (key, mut sent) = (operation.key().into_owned(), attempt_time());
        match &operation {
            Operation::Allocate(request) => {
                assert!(request.behind_others);
                assert_eq!(request.other_namespaces, ["studio"]);
            }
            Operation::Commit { game_server, .. } => assert_eq!(game_server, "arena-x7k2p"),
            Operation::Get(_) => {}
            Operation::Release { sent: received, .. } => sent = *received,
        }
        if matches!(operation, Operation::Release { .. }) {
            assert_eq!(attempt.repeats, super::tests::attempt().repeats);
        } else {
            self.attempts.lock().push(attempt);
        }
        assert_eq!((key, sent), (request().key(), attempt_time()));
        self.answer.clone()
    }

    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        assert_eq!(attempt_id, attempt().id);
        assert_eq!(key, request().key());
        self.answer.clone().map(drop)
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.subscribe()
    }
}

impl Client {
    async fn allocate(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error> {
        self.perform(Operation::Allocate(request), attempt).await
    }

    async fn get(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
        self.perform(Operation::Get(key), attempt).await
    }

    async fn commit(
        &self,
        key: Key,
        game_server: String,
        attempt: Attempt,
    ) -> Result<Allocation, Error> {
        let commit = Operation::Commit {
            key,
            cluster: "eu".into(),
            game_server,
        };
        self.perform(commit, attempt).await
    }

    async fn release(&self, key: Key, sent: jiff::Timestamp) -> Result<Allocation, Error> {
        let attempt = Attempt {
            repeats: attempt().repeats,
            ..Attempt::unrecorded()
        };
        self.perform(Operation::Release { key, sent }, attempt)
            .await
    }
}

fn attempt_time() -> jiff::Timestamp {
    attempt().expires
}

async fn start(peer: Peer, answer: Result<Allocation, Error>) -> (Client, Arc<Scripted>) {
    let serving = watch::Sender::new(false);
    let member = Arc::new(Scripted {
        answer,
        attempts: Mutex::default(),
        serving,
    });
    let routes = routes_until(member.clone(), tokio_util::sync::CancellationToken::new());
    let channel = serve_grpc(routes.layer(Extension(peer))).await;
    (Client::new(channel), member)
}

fn request() -> Request {
    Request {
        namespace: "games".into(),
        request_id: "match-81".into(),
        fleet: Some("arena".into()),
        behind_others: true,
        other_namespaces: vec!["studio".into()],
        ..Request::default()
    }
}

fn attempt() -> Attempt {
    let expires = Timestamp::new(1_800_000_000, 123).unwrap();
    let earlier = Earlier {
        attempt: Some("first".into()),
        game_server: Some("arena-x7k2p".into()),
    };
    Attempt {
        id: "second".into(),
        expires,
        deadline: None,
        repeats: Some(earlier),
        prefers: None,
        lapses: false,
    }
}

#[tokio::test]
async fn every_outcome_arrives_as_it_was_sent() {
    let ports = vec![Port {
        name: "game".into(),
        port: 7031,
        container_port: Some(7654),
    }];
    let refusal = allocation::Error::invalid("fleet", "is wrong");
    for answer in [
        Ok(Allocation {
            game_server: "arena-x7k2p".into(),
            ports,
            state: State::Held,
            expire_time: Some(attempt_time()),
            url: Some("wss://play.example.com".into()),
            addresses: vec![Address {
                type_: "ExternalIP".into(),
                address: "203.0.113.7".into(),
            }],
            labels: [("map".into(), "dust".into())].into(),
            counters: [(
                "seats".into(),
                Counter {
                    count: 0,
                    capacity: 8,
                },
            )]
            .into(),
            lists: [(
                "players".into(),
                List {
                    capacity: 2,
                    values: vec!["a".into()],
                },
            )]
            .into(),
            ..Allocation::default()
        }),
        Err(refusal
            .with_retry_after(std::time::Duration::from_millis(1500))
            .into()),
        Err(allocation::Error::new(Reason::Unreachable, "no leader").into()),
        Err(Error::Unknown("the write timed out".into())),
    ] {
        let (client, member) = start(Peer::Hub, answer.clone()).await;
        assert_eq!(client.allocate(request(), attempt()).await, answer);
        assert_eq!(client.get(request().key(), attempt()).await, answer);
        let commit = client.commit(request().key(), "arena-x7k2p".into(), attempt());
        assert_eq!(commit.await, answer);
        assert_eq!(
            client.release(request().key(), attempt_time()).await,
            answer
        );
        assert_eq!(
            client.revoke(request().key(), attempt().id).await,
            answer.map(drop)
        );
        assert_eq!(*member.attempts.lock(), [attempt(), attempt(), attempt()]);
    }
}

#[tokio::test]
async fn only_hubs_and_replicas_are_admitted() {
    let caller = Peer::Caller {
        name: "hub".into(),
        groups: vec!["system:masters".into()],
    };
    for (peer, admitted) in [
        (Peer::Hub, true),
        (Peer::Replica, true),
        (caller, false),
        (Peer::Anonymous, false),
        (Peer::Untrusted, false),
    ] {
        let (client, member) = start(peer, Ok(Allocation::default())).await;
        assert_eq!(
            client.allocate(request(), attempt()).await.is_ok(),
            admitted
        );
        assert_eq!(member.attempts.lock().len(), usize::from(admitted));
    }
}

#[tokio::test]
async fn an_attempt_without_an_id_is_refused() {
    let (client, member) = start(Peer::Hub, Ok(Allocation::default())).await;
    let answer = client
        .allocate(
            request(),
            Attempt {
                id: String::new(),
                ..attempt()
            },
        )
        .await;
    let Err(Error::Refused(refusal)) = answer else {
        panic!("{answer:?}")
    };
    assert_eq!(refusal.field.as_deref(), Some("attempt.id"));
    assert_eq!(*member.attempts.lock(), []);
}

#[tokio::test]
async fn a_pulse_answers_at_once_on_a_ping_and_on_a_change() {
    let (client, member) = start(Peer::Hub, Ok(Allocation::default())).await;
    let (ping, pings) = mpsc::unbounded();
    let opened = tokio::spawn(async move { client.pulse(pings).await });
    let pongs = opened.await.unwrap().unwrap();
    let mut pongs = pongs.map(|pong| pong.map(|it| it.serving));
    assert_eq!(pongs.next().await, Some(Ok(false)));
    member.serving.send_replace(true);
    assert_eq!(pongs.next().await, Some(Ok(true)));
    ping.unbounded_send(()).unwrap();
    assert_eq!(pongs.next().await, Some(Ok(true)));
    drop(ping);
    assert_eq!(pongs.next().await, None);
}

#[tokio::test]
async fn a_pulse_that_nobody_listens_to_ends_at_the_agent() {
    let (client, member) = start(Peer::Hub, Ok(Allocation::default())).await;
    let pongs = client.pulse(futures::stream::pending::<()>()).await;
    assert_eq!(member.serving.receiver_count(), 1);
    drop((pongs, client));
    let ended = tokio::time::timeout(Duration::from_secs(60), member.serving.closed());
    assert!(ended.await.is_ok());
}
