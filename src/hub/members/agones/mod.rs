//! A cluster that runs Agones, as a [`Member`].
//!
//! ```text
//! a new server ───────────────────► Agones's allocator, which writes our claim with the metadata
//! a retry, get, release, revoke ──► the member's API server, which finds the claim by a label
//! ```
//!
//! Agones knows nothing of request ids, so the hub does here what an agent does for itself.

mod claims;
mod servers;
mod settings;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use moka::sync::Cache;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use roadstead_api::member::{Error, Member};
use roadstead_model::allocation::{Allocation, Attempt, Key, Operation, Reason, Request, State};
use roadstead_model::resources::agones::{Claim, Server};
use roadstead_model::routing::agones_lacks;
use roadstead_proto::agones_allocation::AllocationResponse;
use roadstead_proto::agones_allocation::allocation_service_client::AllocationServiceClient;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use tonic::{Code, Status};

use self::claims::Edit;
use self::servers::{Servers, refuse};
pub use self::settings::Settings;
use super::connection::MemberConnection;
use super::estimate::Freshness;
use super::link::Link;

/// This is below the number of streams that servers and proxies allow on a connection. Otherwise
/// the health checks would queue behind a burst, and the member would seem dead.
const CONCURRENT_ALLOCATIONS: usize = 96;
/// Each lookup makes the API server search its cache of a namespace's servers.
const CONCURRENT_LOOKUPS: usize = 16;
const CONCURRENT_REVOCATIONS: usize = 4;
/// A call tries this many times when the server changes between our read and our write.
const MAX_TRIES: usize = 8;
/// The stream shows an answer within moments, so these bounds matter only in an outage.
const MAX_REMEMBERED: u64 = 50_000;
const MEMORY: Duration = Duration::from_secs(600);
/// While the estimate is stale, every request may need a lookup. So these lookups are brief, and
/// stop for a while after a failure.
const FALLBACK_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const FALLBACK_LOOKUP_COOLDOWN: Duration = Duration::from_secs(10);
/// Finding out again whether the allocator knows `matchExpressions` can cost a server.
const EXPRESSIONS_COOLDOWN: Duration = Duration::from_secs(600);
/// We match this message, because the status code that goes with it is a setting of Agones.
const NO_MATCH: &str = "there is no available GameServer to allocate";

pub struct AgonesMember {
    name: String,
    link: Arc<Link>,
    servers: Servers,
    /// The connection owns this member, and holds the estimate that it reads.
    connection: Weak<MemberConnection>,
    reclaim: Arc<AtomicBool>,
    abandoned: Counter,
    /// These are the ids for which this replica may have been given a server, with the server's
    /// name once it is known.
    asked: Cache<Key, Option<String>>,
    allocations: Semaphore,
    lookups: Semaphore,
    revocations: Semaphore,
    fallback_lookups: Cooldown,
    expressions: Cooldown,
}

/// What is known of a request id before its server is read.
#[derive(PartialEq)]
enum Presence {
    Seen,
    /// The estimate is fresh and lacks the id, though it may lag a little.
    NotInStream,
    Absent,
    /// Neither the estimator nor the API server can say.
    Unknown,
}

#[derive(Default)]
struct Cooldown(Mutex<Option<Instant>>);

impl Cooldown {
    fn begin(&self, length: Duration) {
        *self.0.lock() = Some(Instant::now() + length);
    }

    fn is_on(&self) -> bool {
        self.0.lock().is_some_and(|end| Instant::now() < end)
    }
}

#[tonic::async_trait]
impl Member for AgonesMember {
    async fn perform(&self, operation: Operation, attempt: Attempt) -> Result<Allocation, Error> {
        match operation {
            Operation::Allocate(request) => self.find_or_take(request, attempt).await,
            Operation::Get(key) => {
                let found = match self.presence(&key).await {
                    Presence::Seen | Presence::NotInStream => {
                        self.disclose(&key, None, &attempt).await?
                    }
                    Presence::Absent => None,
                    Presence::Unknown => {
                        return Err(refuse(Reason::Unreachable, "the API server is away"));
                    }
                };
                found.ok_or_else(not_found)
            }
            Operation::Commit { .. } => Err(refuse(Reason::NotFound, "Agones has no holds")),
            Operation::Release { key, .. } => self.delete_servers(key).await,
        }
    }

    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        let _permit = self.revocations.acquire().await;
        let reclaim = self.reclaim.load(Ordering::Relaxed);
        for _ in 0..MAX_TRIES {
            let mut settled = true;
            for server in self.find(&key).await? {
                let Some(edit) = claims::revoke(&server, &attempt_id, reclaim) else {
                    continue;
                };
                match self.servers.edit(&server, &edit).await? {
                    true => self.report(&key, &server, &edit),
                    false => settled = false,
                }
            }
            if settled {
                return Ok(());
            }
        }
        Err(contended())
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.link.serving()
    }
}

impl AgonesMember {
    pub fn connect(
        name: &str,
        link: Arc<Link>,
        settings: &Settings,
        allow_unsafe: bool,
        abandoned: Counter,
    ) -> Arc<MemberConnection> {
        Arc::new_cyclic(|connection| {
            MemberConnection::new(Arc::new(Self {
                name: name.to_owned(),
                link,
                servers: Servers::new(settings.kubeconfig.subscribe(), allow_unsafe),
                connection: connection.clone(),
                reclaim: settings.reclaim.clone(),
                abandoned,
                asked: Cache::builder()
                    .max_capacity(MAX_REMEMBERED)
                    .eviction_policy(moka::policy::EvictionPolicy::lru())
                    .time_to_live(MEMORY)
                    .build(),
                allocations: Semaphore::new(CONCURRENT_ALLOCATIONS),
                lookups: Semaphore::new(CONCURRENT_LOOKUPS),
                revocations: Semaphore::new(CONCURRENT_REVOCATIONS),
                fallback_lookups: Cooldown::default(),
                expressions: Cooldown::default(),
            }))
        })
    }

    async fn find_or_take(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error> {
        let key = request.key();
        // A new id costs no lookup, and a silent API server does not shut out the allocator.
        if self.presence(&key).await == Presence::Seen
            && let Some(allocation) = self.disclose(&key, Some(&request), &attempt).await?
        {
            return Ok(allocation);
        }
        let outcome = self.take(&request, &attempt).await;
        if let Err(Error::Refused(_)) = outcome {
            self.asked.invalidate(&key);
        }
        outcome
    }

    async fn delete_servers(&self, key: Key) -> Result<Allocation, Error> {
        let _permit = self.lookups.acquire().await;
        let mut released = None;
        for _ in 0..MAX_TRIES {
            let servers = self.find(&key).await?;
            let Some((server, claim)) = claims::holder(&servers, &key.request_id) else {
                return released.ok_or_else(not_found);
            };
            if self.servers.edit(server, &claims::release(&claim)?).await? {
                let ended = released.take().unwrap_or_else(|| Allocation {
                    state: State::Released,
                    ..wire::read_server(&key.request_id, server)
                });
                if servers.len() == 1 {
                    return Ok(ended);
                }
                released = Some(ended);
            }
        }
        Err(contended())
    }

    async fn find(&self, key: &Key) -> Result<Vec<Server>, Error> {
        let known = self.asked.get(key).flatten();
        self.servers.find(key, known).await
    }

    async fn presence(&self, key: &Key) -> Presence {
        let (shown, fresh) = self
            .connection
            .upgrade()
            .map_or((false, false), |connection| {
                let estimate = connection.estimate.read();
                let shown = estimate.claims(key).next().is_some();
                (shown, estimate.freshness() == Freshness::Fresh)
            });
        if shown || self.asked.contains_key(key) {
            return Presence::Seen;
        }
        if fresh {
            return Presence::NotInStream;
        }
        if self.fallback_lookups.is_on() {
            return Presence::Unknown;
        }
        let lookup = async {
            let _permit = self.lookups.acquire().await;
            self.find(key).await
        };
        match timeout(FALLBACK_LOOKUP_TIMEOUT, lookup).await {
            Ok(Ok(servers)) if servers.is_empty() => Presence::Absent,
            Ok(Ok(_)) => Presence::Seen,
            _ => {
                self.fallback_lookups.begin(FALLBACK_LOOKUP_COOLDOWN);
                Presence::Unknown
            }
        }
    }

    /// Returns the server that the id has. The attempt is recorded first, so that revoking an
    /// earlier one spares it.
    async fn disclose(
        &self,
        key: &Key,
        request: Option<&Request>,
        attempt: &Attempt,
    ) -> Result<Option<Allocation>, Error> {
        let _permit = self.lookups.acquire().await;
        for _ in 0..MAX_TRIES {
            let servers = self.find(key).await?;
            let Some((server, claim)) = claims::holder(&servers, &key.request_id) else {
                return Ok(None);
            };
            if request.is_some_and(|it| it.fingerprint() != claim.fingerprint) {
                let message = "this request id has a server that was asked for in another way";
                return Err(refuse(Reason::RequestIdReused, message));
            }
            if claim.kept || {
                let edit = Edit::Store(claims::with_attempt(claim, attempt));
                self.servers.edit(server, &edit).await?
            } {
                self.asked.insert(key.clone(), Some(server.name_any()));
                return Ok(Some(wire::read_server(&key.request_id, server)));
            }
        }
        Err(contended())
    }

    async fn take(&self, request: &Request, attempt: &Attempt) -> Result<Allocation, Error> {
        let claim = claims::new(request, attempt);
        let is_unsupported = agones_lacks(request).is_some()
            || (wire::has_expressions(request) && self.expressions.is_on());
        let message = wire::request(request, &claim);
        let Some(message) = message.filter(|_| !request.behind_others && !is_unsupported) else {
            return Err(self.no_match(request));
        };
        let _permit = self.allocations.acquire().await;
        let life = Duration::try_from(Timestamp::now().duration_until(attempt.expires));
        let life = life.map_err(|_| refuse(Reason::Overloaded, "the allocator is too slow"))?;
        let mut call = tonic::Request::new(message);
        call.set_timeout(life);
        let mut client = AllocationServiceClient::new(self.link.channel()?);
        self.asked.insert(request.key(), None);
        match client.allocate(call).await {
            Ok(reply) => self.accept(request, &claim, reply.into_inner()),
            Err(status) => Err(self.read_failure(request, status)),
        }
    }

    fn accept(
        &self,
        request: &Request,
        claim: &Claim,
        reply: AllocationResponse,
    ) -> Result<Allocation, Error> {
        let described = reply.metadata.is_some();
        let allocation = wire::read_reply(&request.request_id, reply);
        if allocation.game_server.is_empty() {
            return Err(Error::Unknown("the allocator named no server".into()));
        }
        if described && wire::ignores_expressions(request, &allocation.labels) {
            self.expressions.begin(EXPRESSIONS_COOLDOWN);
            let cause = "the allocator ignores matchExpressions, so such requests skip it for now";
            return Err(Error::Unknown(cause.into()));
        }
        if described && !claim.is_latest_allocation(&allocation.annotations) {
            let (member, server) = (&self.name, &allocation.game_server);
            tracing::warn!(
                member,
                server,
                "a retry will not find this server; is the member's clock ahead?"
            );
        }
        (self.asked).insert(request.key(), Some(allocation.game_server.clone()));
        Ok(allocation)
    }

    fn read_failure(&self, request: &Request, status: Status) -> Error {
        match status.code() {
            _ if status.message() == NO_MATCH => self.no_match(request),
            Code::ResourceExhausted => self.no_match(request),
            Code::Aborted => refuse(Reason::Overloaded, "the allocator's replicas contend"),
            _ => status.into(),
        }
    }

    /// Agones does not tell a missing fleet from a full one.
    fn no_match(&self, request: &Request) -> Error {
        let is_missing = |fleet: &String| {
            self.connection.upgrade().is_some_and(|connection| {
                let estimate = connection.estimate.read();
                estimate.freshness() == Freshness::Fresh
                    && !estimate.has_fleet(&request.namespace, fleet)
            })
        };
        match request.fleet.as_ref().is_some_and(is_missing) {
            true => refuse(Reason::NotFound, "there is no such fleet"),
            false => refuse(Reason::NoCapacity, NO_MATCH),
        }
    }

    fn report(&self, key: &Key, server: &Server, edit: &Edit) {
        let outcome = match edit {
            Edit::Store(_) => return,
            Edit::Disown(_) => "left alone, since others may be playing on it",
            Edit::Abandon(_) => "labelled",
            Edit::Delete => "deleted",
        };
        self.abandoned.inc();
        let (member, server) = (&self.name, server.name_any());
        tracing::warn!(member, request = %key, server, outcome, "Agones gave a server that no caller got");
    }
}

fn not_found() -> Error {
    refuse(Reason::NotFound, "no server has this request id")
}

fn contended() -> Error {
    Error::Unknown("the server keeps changing".into())
}
