//! Gives every replica the leases of the sidecars that are attached to the others.

use std::sync::Arc;
use std::time::Duration;

use roadstead_platform::transport::Peer;
use roadstead_proto::replica::leases_client::LeasesClient;
use roadstead_proto::replica::leases_server::{Leases, LeasesServer};
use roadstead_proto::replica::{Renewal, Renewals};
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::sidecars::{SidecarLease, SidecarLeases};

/// Replicas exchange leases this often, and at once if a request may be waiting for the changes.
const PERIOD: Duration = Duration::from_millis(200);
const DEADLINE: Duration = Duration::from_secs(2);
/// This fits three seconds of renewals from as many sidecars as can connect to a replica.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Two readings of one moment: on this process's clock, and on the leader's.
#[derive(Clone, Copy)]
struct Clocks(Instant, i64);

impl Clocks {
    fn to_leaders(self, time: Instant) -> i64 {
        let micros = |span: Duration| i64::try_from(span.as_micros()).unwrap_or(i64::MAX);
        (self
            .1
            .saturating_add(micros(time.saturating_duration_since(self.0))))
        .saturating_sub(micros(self.0.saturating_duration_since(time)) + i64::from(time < self.0))
    }

    fn to_own(self, time: i64) -> Option<Instant> {
        let span = Duration::from_micros(time.abs_diff(self.1));
        match time < self.1 {
            true => self.0.checked_sub(span),
            false => self.0.checked_add(span),
        }
    }

    fn write(self, renewals: Vec<(Arc<str>, SidecarLease)>) -> Vec<Renewal> {
        let write = |(server, lease): (Arc<str>, SidecarLease)| Renewal {
            server: server.to_string(),
            heard: self.to_leaders(lease.heard),
            confirmed: lease.confirmed,
            backlog_ms: lease.backlog.as_millis().try_into().unwrap_or(u32::MAX),
        };
        renewals.into_iter().map(write).collect()
    }

    fn read(self, renewals: Vec<Renewal>, leases: &SidecarLeases) {
        for renewal in renewals {
            if let Some(heard) = self.to_own(renewal.heard) {
                let (heard, confirmed) = (heard.min(Instant::now()), renewal.confirmed);
                let backlog = Duration::from_millis(renewal.backlog_ms.into());
                leases.renew(
                    &renewal.server,
                    SidecarLease {
                        heard,
                        confirmed,
                        backlog,
                    },
                );
            }
        }
    }
}

pub fn routes(leases: SidecarLeases) -> axum::Router {
    let service = LeasesServer::new(LeaseExchange::new(leases));
    roadstead_api::mount(service.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .route_layer(axum::middleware::from_fn(require_replica))
}

async fn require_replica(
    request: axum::extract::Request,
    next: axum::middleware::Next,
) -> axum::response::Response {
    match request.extensions().get() {
        Some(Peer::Replica) => next.run(request).await,
        _ => Status::permission_denied("this service is for the agent's replicas").into_http(),
    }
}

struct LeaseExchange {
    leases: SidecarLeases,
    process: u64,
    clocks: Clocks,
}

impl LeaseExchange {
    fn new(leases: SidecarLeases) -> Self {
        Self {
            leases,
            process: rand::random_range(1..u64::MAX),
            clocks: Clocks(Instant::now(), 0),
        }
    }

    fn answer(&self, call: Renewals) -> Renewals {
        let is_ours = call.process == self.process;
        let (renewals, cursor) = self.leases.since(if is_ours { call.cursor } else { 0 });
        if is_ours {
            self.clocks.read(call.renewals, &self.leases);
        }
        Renewals {
            renewals: self.clocks.write(renewals),
            process: self.process,
            cursor,
            clock: self.clocks.to_leaders(Instant::now()),
        }
    }
}

#[tonic::async_trait]
impl Leases for LeaseExchange {
    async fn exchange(&self, call: Request<Renewals>) -> Result<Response<Renewals>, Status> {
        Ok(Response::new(self.answer(call.into_inner())))
    }
}

/// Runs until dropped.
pub async fn with_leader(leases: &SidecarLeases, channel: Channel) {
    let client = LeasesClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let ask = |call| {
        let mut client = client.clone();
        async move { Ok(client.exchange(call).await?.into_inner()) }
    };
    keep_exchanging(leases, ask).await;
}

/// The leader read its clock between our sending and our receiving. Each direction assumes the end
/// of that span which makes a lease look older.
async fn keep_exchanging<F>(leases: &SidecarLeases, ask: impl Fn(Renewals) -> F)
where
    F: Future<Output = Result<Renewals, Status>>,
{
    let mut changes = leases.subscribe();
    let (mut last, mut received, mut passed_on) = (Renewals::default(), Instant::now(), 0);
    loop {
        changes.mark_unchanged();
        let (renewals, cursor) = leases.since(passed_on);
        let call = Renewals {
            renewals: Clocks(received, last.clock).write(renewals),
            ..last
        };
        let sent = Instant::now();
        let Ok(Ok(mut reply)) = timeout(DEADLINE, ask(call)).await else {
            sleep(PERIOD).await;
            continue;
        };
        received = Instant::now();
        // The leader's clock is cut to whole microseconds.
        Clocks(sent, reply.clock + 1).read(std::mem::take(&mut reply.renewals), leases);
        let was_understood = reply.process == last.process;
        (last, passed_on) = (reply, if was_understood { cursor } else { 0 });
        if was_understood {
            let _ = timeout(PERIOD, changes.changed()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::fixtures::server;
    use roadstead_model::resources::game_server::State;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn leases_cross_both_ways_and_never_look_newer_than_they_are() {
        for (there, back) in [(0, 0), (1, 1), (900, 0), (0, 900)] {
            let [there, back] = [there, back].map(Duration::from_millis);
            let [at_leader, at_follower] = [(); 2].map(|()| SidecarLeases::default());
            let (heard, confirmed) = (Instant::now(), 5);
            at_leader.renew("uid-a", SidecarLease::new(heard, confirmed));
            at_follower.renew("uid-b", SidecarLease::new(heard, confirmed));
            sleep(Duration::from_millis(10)).await;
            let leader = LeaseExchange::new(at_leader.clone());
            let ask = async |call| {
                sleep(there).await;
                let reply = leader.answer(call);
                sleep(back).await;
                Ok(reply)
            };
            let _ = timeout(Duration::from_secs(10), keep_exchanging(&at_follower, ask)).await;
            for leases in [&at_leader, &at_follower] {
                for name in ["a", "b"] {
                    let lease = leases.of(&server(name, State::Ready)).unwrap();
                    let earliest = heard - there - back - Duration::from_millis(1);
                    assert!(
                        (earliest..=heard).contains(&lease.heard),
                        "{name} {there:?} {back:?}"
                    );
                    assert_eq!(lease.confirmed, confirmed);
                }
                assert_eq!(leases.since(0).1, 2, "a renewal went round");
            }
        }
    }
}
