//! Hub replicas in front of members in memory.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::fake::Fake;
use super::shelf::Shelf;
use crate::allocation::{self, Allocation, Key, Request};
use crate::api::Allocator;
use crate::hub::contact::Contact;
use crate::hub::directory::{Federation, Profile, Site};
use crate::hub::estimate::Estimate;
use crate::hub::forward::Forwarder;
use crate::hub::hints::Hints;
use crate::hub::journal::{Journal, Reader};
use crate::hub::metrics::Metrics;
use crate::hub::revocations::Revocations;
use crate::hub::sweep::Sweep;
use crate::proto::estimator as wire;
use crate::resources::allocation_policy::AllocationPolicy;
use crate::telemetry::Ops;

pub const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Replica {
    pub forwarder: Forwarder,
    pub metrics: Metrics,
    members: Vec<Fake>,
    pub federation: watch::Sender<Arc<Federation>>,
    pub journal: Journal,
    pub shelf: Shelf,
    pub revocations: Revocations,
    _sweep: AbortOnDropHandle<()>,
    _writer: AbortOnDropHandle<()>,
}

pub fn key(request_id: &str) -> Key {
    request(request_id).key()
}

pub fn request(request_id: &str) -> Request {
    Request {
        namespace: "games".into(),
        request_id: request_id.into(),
        fleet: Some("arena".into()),
        policy: "default".into(),
        ..Default::default()
    }
}

pub type Outcome = Result<Allocation, allocation::Error>;

/// The server's name, or the error's reason and each member's.
pub fn told(outcome: Outcome) -> String {
    match outcome {
        Ok(held) if held.state == allocation::State::Held => held.game_server + " held",
        Ok(allocation) => allocation.game_server,
        Err(error) => {
            let members = error
                .members
                .iter()
                .map(|(name, why)| format!(" {name}={why}"));
            error.reason.to_string() + &members.collect::<String>()
        }
    }
}

impl Replica {
    /// Its policy prefers the members in the order given. It starts with fresh estimates.
    pub fn new(members: &[&Fake]) -> Self {
        let mut federation = Federation::default();
        let mut targets = Vec::new();
        for (priority, member) in members.iter().enumerate() {
            let mut profile = Profile {
                name: member.name.into(),
                endpoints: vec!["in-memory".into()],
                ..Default::default()
            };
            profile.spec.region = member.name.to_uppercase();
            let contact = Arc::new(Contact::new(Arc::new((*member).clone())));
            (federation.members).insert(member.name.into(), Arc::new(Site { profile, contact }));
            targets.push(serde_json::json!({"cluster": member.name, "priority": priority}));
        }
        let spec = serde_json::from_value(serde_json::json!({"targets": targets})).unwrap();
        let policy = Arc::new(AllocationPolicy::new("default", spec));
        (federation.policies).insert(("games".into(), "default".into()), policy);

        let (federation, directory) = watch::channel(Arc::new(federation));
        let metrics = Metrics::new(&Ops::new());
        let (journal, shelf) = (
            Journal::new(metrics.revocations_unstored.clone()),
            Shelf::default(),
        );
        let writer = {
            let (journal, shelf) = (journal.clone(), shelf.clone());
            async move { journal.write(|page| shelf.clone().create(page)).await }
        };
        let revocations = Revocations::new(journal.clone(), metrics.clone());
        let hints = Hints::new(revocations.clone());
        let sweep = Sweep::new(hints.clone(), revocations.clone(), metrics.clone());
        let replica = Self {
            _sweep: AbortOnDropHandle::new(tokio::spawn(sweep.run(directory.clone()))),
            _writer: AbortOnDropHandle::new(tokio::spawn(writer)),
            forwarder: Forwarder::new(directory, hints, revocations.clone(), metrics.clone()),
            members: members.iter().copied().cloned().collect(),
            metrics,
            federation,
            journal,
            shelf,
            revocations,
        };
        replica.catch_up();
        replica
    }

    /// It sees only the pages that a test shows it.
    pub fn reader(&self) -> Reader {
        Reader::new(
            self.journal.clone(),
            self.revocations.clone(),
            self.metrics.clone(),
        )
    }

    /// Streams lag until a test calls this.
    pub fn catch_up(&self) {
        for member in &self.members {
            self.catch_up_with(member);
        }
    }

    pub fn catch_up_with(&self, member: &Fake) {
        let mut estimate = Estimate::default();
        estimate.apply(member.snapshot());
        let contact = &self.federation.borrow().members[member.name].contact;
        *contact.estimate.write() = estimate;
        contact.gains.send_replace(());
    }

    /// The member's stream shows these claims come and go, between two sweeps.
    pub fn glimpse(&self, member: &str, mut update: wire::Update) {
        let contact = &self.federation.borrow().members[member].contact;
        contact.estimate.write().apply(update.clone());
        update.claims.iter_mut().for_each(|it| it.removed = true);
        contact.estimate.write().apply(update);
    }

    pub fn set_policy(&self, namespace: &str, spec: Value) {
        let policy = AllocationPolicy::new("default", serde_json::from_value(spec).unwrap());
        self.federation.send_modify(|federation| {
            let policies = &mut Arc::make_mut(federation).policies;
            policies.insert((namespace.into(), "default".into()), Arc::new(policy));
        });
    }

    pub fn lose_estimators(&self) {
        for site in self.federation.borrow().members.values() {
            site.contact.estimate.write().lose_touch();
        }
    }

    pub fn edit(&self, member: &str, edit: impl FnOnce(&mut Profile)) {
        self.federation.send_modify(|federation| {
            let site = Arc::make_mut(federation).members.get_mut(member).unwrap();
            let (mut profile, contact) = (site.profile.clone(), site.contact.clone());
            edit(&mut profile);
            *site = Arc::new(Site { profile, contact });
        });
    }

    pub async fn send(&self, request: Request, timeout: Duration) -> String {
        told(
            self.forwarder
                .allocate(request, Instant::now() + timeout)
                .await,
        )
    }

    pub async fn allocate(&self, id: &str) -> String {
        self.send(request(id), TIMEOUT).await
    }

    pub async fn get(&self, id: &str) -> String {
        told(self.forwarder.get(key(id), Instant::now() + TIMEOUT).await)
    }

    /// The fakes' servers are named after their member.
    pub async fn commit(&self, id: &str, server: &str) -> String {
        let (cluster, _) = server.split_once('-').unwrap();
        let deadline = Instant::now() + TIMEOUT;
        told(
            (self
                .forwarder
                .commit(key(id), cluster.into(), server.into(), deadline))
            .await,
        )
    }

    pub async fn release(&self, id: &str) -> String {
        told(
            self.forwarder
                .release(key(id), Instant::now() + TIMEOUT)
                .await,
        )
    }
}

/// `eu` is preferred to `us`.
pub fn world(eu_ready: u32, us_ready: u32) -> (Fake, Fake, Replica) {
    let (eu, us) = (Fake::new("eu", eu_ready), Fake::new("us", us_ready));
    let hub = Replica::new(&[&eu, &us]);
    (eu, us, hub)
}
