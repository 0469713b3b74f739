//! Members that have no cluster: their agents answer from memory, and their estimators stream
//! each claim as a real one would. All share one port, and the name in the handshake tells them
//! apart.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::{Stream, StreamExt, future, stream};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use roadstead_proto::estimator::{Claim, Fleet, Pool, Update, WatchRequest};
use roadstead_proto::{member, v1};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::server::Grpc;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::endings::Endings;

/// The estimator's own pace.
const HEARTBEAT: Duration = Duration::from_secs(1);
const BATCH: Duration = Duration::from_millis(20);
/// Of all members together. With each new match beyond these, the oldest ends.
const LIVE_MATCHES: usize = 20_000;
const READY: u32 = 1_000_000;
const MOST_STREAMS: u32 = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Members {
    listen: SocketAddr,
    names: Vec<String>,
    /// The hub's CA, in PEM.
    ca_cert: String,
    ca_key: String,
    namespace: String,
    fleet: String,
    /// Each member reports the endings of the matches with these numbers.
    #[serde(default)]
    ended: Range<u64>,
}

struct Member {
    pool: Pool,
    claims: broadcast::Sender<Claim>,
    live_matches: usize,
    endings: Endings,
}

type Roster = HashMap<String, Arc<Member>>;

impl Members {
    /// Prints a line once it listens, and returns when standard input closes.
    pub async fn serve(self) -> anyhow::Result<()> {
        let (tls, roster) = (self.acceptor()?, Arc::new(self.roster()));
        let listener = TcpListener::bind(self.listen).await?;
        println!("{{}}");
        let closed = async { tokio::io::stdin().read_u8().await };
        tokio::pin!(closed);
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    tokio::spawn(converse(accepted?.0, tls.clone(), roster.clone()));
                }
                _ = &mut closed => return Ok(()),
            }
        }
    }

    fn roster(&self) -> Roster {
        let live_matches = LIVE_MATCHES / self.names.len().max(1);
        let member = || Member {
            pool: Pool {
                namespace: self.namespace.clone(),
                fleet: self.fleet.clone(),
                ready: READY,
                ..Pool::default()
            },
            claims: broadcast::Sender::new(live_matches.max(1)),
            live_matches,
            endings: Endings::new(self.ended.clone()),
        };
        (self.names.iter())
            .map(|name| (name.clone(), Arc::new(member())))
            .collect()
    }

    fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let hosts = self.names.iter().flat_map(|name| {
            ["agent", "estimator"].map(|role| format!("{name}.{role}.roadstead.internal"))
        });
        let mut params = CertificateParams::new(Vec::from_iter(hosts))?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let issuer = Issuer::from_ca_cert_pem(&self.ca_cert, KeyPair::from_pem(&self.ca_key)?)?;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &issuer)?.der().clone()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

async fn converse(tcp: TcpStream, tls: TlsAcceptor, roster: Arc<Roster>) -> anyhow::Result<()> {
    tcp.set_nodelay(true)?;
    let stream = tls.accept(tcp).await?;
    let name = stream.get_ref().1.server_name();
    let member = name.and_then(|name| roster.get(name.split('.').next()?));
    let member = member.context("there is no such member")?.clone();
    let service = hyper::service::service_fn(move |request| member.clone().answer(request));
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.max_concurrent_streams(MOST_STREAMS);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}

fn reply<T>(message: T) -> future::Ready<Result<Response<T>, Status>> {
    future::ok(Response::new(message))
}

impl Member {
    async fn answer(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<tonic::body::Body>, Infallible> {
        Ok(match request.uri().path() {
            "/roadstead.member.v1.MemberService/Allocate" => {
                let allocate = service_fn(move |call: Request<member::AllocateRequest>| {
                    reply(self.allocate(call.into_inner()))
                });
                Grpc::new(ProstCodec::default())
                    .unary(allocate, request)
                    .await
            }
            "/roadstead.member.v1.MemberService/TakeEndings" => {
                let take = service_fn(move |_: Request<member::TakeEndingsRequest>| {
                    reply(self.endings.take(&self.pool))
                });
                Grpc::new(ProstCodec::default()).unary(take, request).await
            }
            "/roadstead.member.v1.MemberService/Pulse" => {
                let pulse = service_fn(|pings: Request<Streaming<member::Ping>>| {
                    reply(pongs(pings.into_inner()).boxed())
                });
                Grpc::new(ProstCodec::default())
                    .streaming(pulse, request)
                    .await
            }
            "/roadstead.estimator.v1.Estimator/Watch" => {
                let watch = service_fn(move |_: Request<WatchRequest>| {
                    reply(self.clone().updates().boxed())
                });
                Grpc::new(ProstCodec::default())
                    .server_streaming(watch, request)
                    .await
            }
            other => Status::unimplemented(other).into_http(),
        })
    }

    fn allocate(&self, call: member::AllocateRequest) -> member::Outcome {
        let request = call.request.unwrap_or_default();
        let attempt = call.attempt.unwrap_or_default().id;
        let game_server = format!("{}-{attempt}", self.pool.fleet);
        // It fails only when no hub reads.
        let _ = self.claims.send(Claim {
            namespace: request.namespace,
            request_id: request.request_id.clone(),
            game_server: game_server.clone(),
            removed: false,
        });
        let allocation = v1::Allocation {
            request_id: request.request_id,
            state: v1::allocation::State::Allocated.into(),
            game_server,
            address: "203.0.113.7".into(),
            ports: vec![v1::Port {
                name: "game".into(),
                port: 7031,
                ..v1::Port::default()
            }],
            node_name: "node".into(),
            ..v1::Allocation::default()
        };
        member::Outcome {
            result: Some(member::outcome::Result::Allocation(allocation)),
        }
    }

    fn updates(self: Arc<Self>) -> impl Stream<Item = Result<Update, Status>> + Send {
        let snapshot = Update {
            fresh: true,
            pools: vec![self.pool.clone()],
            fleets: vec![Fleet {
                namespace: self.pool.namespace.clone(),
                name: self.pool.fleet.clone(),
                ..Fleet::default()
            }],
            ..Update::default()
        };
        let feed = Feed {
            news: self.claims.subscribe(),
            member: self,
            live: VecDeque::new(),
            generation: 0,
        };
        let deltas = stream::unfold(
            feed,
            |mut feed| async move { Some((feed.next().await, feed)) },
        );
        stream::iter([snapshot]).chain(deltas).map(Ok)
    }
}

fn pongs(
    pings: Streaming<member::Ping>,
) -> impl Stream<Item = Result<member::Pong, Status>> + Send {
    let first = stream::iter([Ok(member::Ping::default())]);
    first.chain(pings).map(|ping| {
        ping.map(|_| member::Pong {
            serving: true,
            follows: false,
        })
    })
}

/// What one hub has been told.
struct Feed {
    member: Arc<Member>,
    news: broadcast::Receiver<Claim>,
    live: VecDeque<Claim>,
    generation: u64,
}

impl Feed {
    async fn next(&mut self) -> Update {
        sleep(BATCH).await;
        let first = timeout(HEARTBEAT, self.news.recv()).await;
        let mut claims = Vec::from_iter(first.ok().and_then(Result::ok));
        claims.extend(std::iter::from_fn(|| self.news.try_recv().ok()));
        self.live.extend(claims.iter().cloned());
        let ended = self.live.len().saturating_sub(self.member.live_matches);
        claims.extend(self.live.drain(..ended).map(|claim| Claim {
            removed: true,
            ..claim
        }));
        self.generation += u64::from(!claims.is_empty());
        Update {
            generation: self.generation,
            fresh: true,
            pools: Vec::from_iter(claims.first().map(|_| self.member.pool.clone())),
            claims,
            ..Update::default()
        }
    }
}
