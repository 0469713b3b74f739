//! Stands in for a member's fleets, games and estimator, and records each version of its servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use parking_lot::Mutex;
use rand::{random_bool, random_range};
use roadstead_model::resources::game_server::{FLEET_LABEL, GameServer, State};
use roadstead_model::resources::server_spec::Sdk;
use roadstead_model::{claims, fixtures};
use roadstead_proto::estimator;
use serde_json::json;

use crate::api_server::{ApiServer, Event, EventKind, Target};
use crate::history::{Claim, Version};
use crate::runtime::clock::{self, Time};
use crate::runtime::network::Name;

pub const NAMESPACE: &str = "default";
pub const SYSTEM_NAMESPACE: &str = "roadstead-system";
/// A request takes a whole server of the first fleet, or a seat in the second.
pub const FLEETS: [&str; 2] = ["arena", "lobby"];
const SEATS: i64 = 4;
const REFILL_PERIOD: Time = 100;

#[derive(Clone)]
pub struct Member {
    pub name: Name,
    pub api: ApiServer,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    events: usize,
    servers: BTreeMap<String, GameServer>,
    versions: Vec<Version>,
    /// Each claim that began or ended, as an estimator tells it.
    claims: Vec<estimator::Claim>,
    created: u64,
}

pub fn lease() -> Target {
    Target::new("leases", SYSTEM_NAMESPACE, "roadstead-agent")
}

fn server(name: &str) -> Target {
    Target::new("gameservers", NAMESPACE, name)
}

impl Member {
    pub fn new(name: Name) -> anyhow::Result<Self> {
        let api = ApiServer::default();
        // Without a Lease, the agents would wait 6 s for an earlier leader.
        let mut free = Lease::default();
        free.metadata.name = lease().name;
        api.with(|it| anyhow::Ok(it.create(&lease(), &serde_json::to_vec(&free)?)?))?;
        for fleet in FLEETS {
            let template = json!({"spec": {"template": {"spec": {"containers": []}}}});
            let object = json!({
                "apiVersion": "roadstead.dev/v1",
                "kind": "Fleet",
                "metadata": {"name": fleet},
                "spec": {"buffer": 1, "maxReplicas": 1, "template": template},
            });
            let target = Target::new("fleets", NAMESPACE, fleet);
            api.with(|it| it.create(&target, object.to_string().as_bytes()))?;
        }
        let seen = Arc::default();
        Ok(Self { name, api, seen })
    }

    /// Keeps `buffer` servers of each fleet Ready, and deletes those that have ended.
    pub async fn run_fleets(self, buffer: usize) -> anyhow::Result<()> {
        let templates = FLEETS.map(template);
        loop {
            self.refill(&templates, buffer)?;
            clock::sleep(REFILL_PERIOD).await;
        }
    }

    fn refill(&self, templates: &[GameServer], buffer: usize) -> anyhow::Result<()> {
        let mut seen = self.catch_up()?;
        for ended in seen.servers.values().filter(|it| it.state().is_final()) {
            self.api.with(|it| it.delete(&server(&ended.name_any())))?;
        }
        for (fleet, template) in FLEETS.iter().zip(templates) {
            for _ in seen.count(fleet, GameServer::is_available)..buffer {
                seen.created += 1;
                let (mut new, name) = (template.clone(), format!("{}-{}", self.name, seen.created));
                new.metadata.name = Some(name.clone());
                let body = serde_json::to_vec(&new)?;
                self.api.with(|it| it.create(&server(&name), &body))?;
            }
        }
        Ok(())
    }

    /// Players come to the server. Its game ends the match after a while, unless it is over by then.
    pub async fn play(self, name: String, id: String) -> anyhow::Result<()> {
        let since = |seen: &Seen| {
            let mut claims = seen.servers.get(&name)?.live_claims().iter();
            claims
                .find(|it| it.request_id == id && it.hold.is_none())?
                .since
        };
        let began = since(&*self.catch_up()?);
        let longest = if random_bool(0.05) { 40_000 } else { 1500 };
        clock::sleep(random_range(0..longest)).await;
        let seen = self.catch_up()?;
        if began.is_some() && since(&seen) == began {
            let mut ended = seen.servers[&name].clone();
            match ended.status().counters.is_empty() && random_bool(0.3) {
                true => ended.enter(State::Ready),
                false => ended.end(State::Shutdown, "GameEnded", None),
            }
            ended.status_mut().sdk_sequence += 1;
            let body = serde_json::to_vec(&ended)?;
            self.api.with(|it| it.replace(&server(&name), &body))?;
        }
        Ok(())
    }

    /// `cursor` says how many changes of claims the hub has had.
    pub fn estimate(&self, cursor: &mut usize) -> anyhow::Result<estimator::Update> {
        let (seen, mut update) = (self.catch_up()?, estimator::Update::default());
        update.fresh = true;
        update.claims = seen.claims[std::mem::replace(cursor, seen.claims.len())..].to_vec();
        for name in FLEETS {
            let (namespace, fleet) = (|| NAMESPACE.to_owned(), || name.to_owned());
            let playing = seen.count(name, GameServer::is_joinable) as u32;
            update.pools.push(estimator::Pool {
                namespace: namespace(),
                fleet: fleet(),
                ready: seen.count(name, GameServer::is_available) as u32,
                ..Default::default()
            });
            update.occupancies.push(estimator::Occupancy {
                namespace: namespace(),
                fleet: fleet(),
                servers: playing,
                with_seats: playing,
            });
            update.fleets.push(estimator::Fleet {
                namespace: namespace(),
                name: fleet(),
                ..Default::default()
            });
        }
        Ok(update)
    }

    pub fn take_versions(&self) -> anyhow::Result<Vec<Version>> {
        Ok(std::mem::take(&mut self.catch_up()?.versions))
    }

    fn catch_up(&self) -> anyhow::Result<parking_lot::MutexGuard<'_, Seen>> {
        let mut seen = self.seen.lock();
        let events = self.api.with(|it| it.events[seen.events..].to_vec());
        seen.events += events.len();
        for event in events.iter().filter(|it| it.resource() == "gameservers") {
            seen.note(self.name, event)?;
        }
        Ok(seen)
    }
}

impl Seen {
    fn count(&self, fleet: &str, counts: fn(&GameServer) -> bool) -> usize {
        let servers = self.servers.values();
        servers
            .filter(|it| counts(it) && it.fleet() == Some(fleet))
            .count()
    }

    fn note(&mut self, member: Name, event: &Event) -> anyhow::Result<()> {
        let server: GameServer = serde_json::from_slice(&event.json)?;
        let (name, status) = (server.name_any(), server.status());
        let before = self.servers.remove(&name);
        for (has, lacks, removed) in [
            (before.as_ref(), Some(&server), true),
            (Some(&server), before.as_ref(), false),
        ] {
            for claim in has.iter().flat_map(|it| it.live_claims()) {
                if lacks.is_none_or(|it| claims::of_request(it, &claim.request_id).is_none()) {
                    self.claims.push(estimator::Claim {
                        namespace: NAMESPACE.into(),
                        request_id: claim.request_id.clone(),
                        game_server: name.clone(),
                        removed,
                    });
                }
            }
        }
        let claims = server.live_claims().iter().map(|claim| Claim {
            id: claim.request_id.clone(),
            fingerprint: claim.fingerprint.clone(),
            since: claim.since.unwrap_or_default().as_nanosecond(),
            attempts: claim.attempts.iter().map(|it| it.id.clone()).collect(),
            held_until: claim.hold.as_ref().map(|it| clock::time_of(it.expires)),
        });
        let exists = event.kind != EventKind::Deleted;
        self.versions.push(Version {
            time: event.time,
            member,
            server: name.clone(),
            is_by_game: before.is_some_and(|it| it.status().sdk_sequence < status.sdk_sequence),
            seats: status
                .counters
                .get("seats")
                .map(|it| (it.count, it.capacity)),
            claims: claims.filter(|_| exists).collect(),
        });
        if exists {
            self.servers.insert(name, server);
        }
        Ok(())
    }
}

/// The servers have no sidecar, so they need no lease and their seats no confirmation.
pub fn template(fleet: &str) -> GameServer {
    let mut server = match fleet == FLEETS[0] {
        true => fixtures::server("", State::Ready),
        false => fixtures::shared_server("", SEATS),
    };
    server.labels_mut().insert(FLEET_LABEL.into(), fleet.into());
    server.spec.own.sdk = Some(Sdk::None);
    (server.metadata.uid, server.metadata.resource_version) = (None, None);
    server
}
