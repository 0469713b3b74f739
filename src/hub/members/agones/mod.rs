//! A cluster that runs Agones, as a [`Member`].
//!
//! ```text
//! a new server ───────────────────► Agones's allocator, which writes our claim with the metadata
//! a retry, get, release, revoke ──► the member's API server, by the server's name or a label
//! endings, the live matches ──────► the member's estimator, which watches its servers
//! ```
//!
//! Agones knows nothing of request ids, so the hub does here what an agent does for itself.

mod claims;
mod existing;
mod servers;
mod settings;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use roadstead_api::member::{Ending, Error, LiveMatches, Member, TakeEndingsRequest};
use roadstead_model::allocation::{Allocation, Attempt, Key, Operation, Reason, Request};
use roadstead_model::resources::agones::Claim;
use roadstead_model::routing::agones_lacks;
use roadstead_proto::agones_allocation::AllocationResponse;
use roadstead_proto::agones_allocation::allocation_service_client::AllocationServiceClient;
use roadstead_proto::estimator::estimator_client::EstimatorClient;
use roadstead_proto::member::ListLiveMatchesRequest;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use tonic::transport::Channel;
use tonic::{Code, Status};

use self::existing::ExistingClaims;
use self::servers::{Servers, refuse};
pub use self::settings::Settings;
use super::connection::MemberConnection;
use super::estimate::Freshness;
use super::link::Link;

/// This is below the number of streams that servers and proxies allow on a connection. Otherwise
/// the health checks would queue behind a burst, and the member would seem dead.
const CONCURRENT_ALLOCATIONS: usize = 96;
/// Finding out again whether the allocator knows `matchExpressions` can cost a server.
const EXPRESSIONS_COOLDOWN: Duration = Duration::from_secs(600);
/// The estimator waits up to 5 s for an ending.
const ESTIMATOR_DEADLINE: Duration = Duration::from_secs(8);
/// We match this message, because the status code that goes with it is a setting of Agones.
const NO_MATCH: &str = "there is no available GameServer to allocate";

pub struct AgonesMember {
    name: String,
    link: Arc<Link>,
    existing: ExistingClaims,
    /// The connection owns this member, and holds the estimate that it reads.
    connection: Weak<MemberConnection>,
    allocations: Semaphore,
    expressions: Cooldown,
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
            Operation::Allocate(request) => match &attempt.repeats {
                Some(earlier) => (self.existing.retry(&request, earlier).await?)
                    .ok_or_else(|| self.no_match(&request)),
                None => self.take(&request, &attempt).await,
            },
            Operation::Get(key) => self.existing.get(&key, &attempt).await,
            Operation::Commit {
                key, game_server, ..
            } => self.existing.commit(&key, &game_server, &attempt).await,
            Operation::Release { key, .. } => {
                let earlier = attempt.repeats.unwrap_or_default();
                self.existing.release(&key, &earlier).await
            }
        }
    }

    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        self.existing.revoke(&key, &attempt_id).await
    }

    async fn take_endings(&self, request: TakeEndingsRequest) -> Result<Vec<Ending>, Error> {
        Ok(in_time(self.estimator()?.take_endings(request))
            .await?
            .endings)
    }

    async fn live_matches(&self, page_token: String) -> Result<LiveMatches, Error> {
        let request = ListLiveMatchesRequest { page_token };
        in_time(self.estimator()?.list_live_matches(request)).await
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
        let servers = Servers::new(settings.kubeconfig.subscribe(), allow_unsafe);
        Arc::new_cyclic(|connection| {
            MemberConnection::new(Arc::new(Self {
                name: name.to_owned(),
                link,
                existing: ExistingClaims::new(name, servers, settings.reclaim.clone(), abandoned),
                connection: connection.clone(),
                allocations: Semaphore::new(CONCURRENT_ALLOCATIONS),
                expressions: Cooldown::default(),
            }))
        })
    }

    fn estimator(&self) -> Result<EstimatorClient<Channel>, Error> {
        let client = (self.connection.upgrade()).and_then(|it| it.estimator.client());
        client.ok_or_else(|| Error::Unknown("the estimator is not connected".into()))
    }

    async fn take(&self, request: &Request, attempt: &Attempt) -> Result<Allocation, Error> {
        let claim = Claim {
            since: Some(Timestamp::now()),
            ..claims::new(request, attempt)
        };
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
        let allocation = wire::read_reply(claim, reply);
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
}

async fn in_time<T>(
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T, Error> {
    let reply = timeout(ESTIMATOR_DEADLINE, call).await;
    let reply = reply.map_err(|_| Error::Unknown("the estimator did not answer".into()))?;
    Ok(reply?.into_inner())
}
