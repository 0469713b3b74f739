//! Hub replicas in front of members in memory.

use std::sync::Arc;
use std::time::Duration;

use roadstead_api::Allocator;
use roadstead_model::allocation::{self, Allocation, Key, Operation, Request};
use roadstead_model::resources::allocation_policy::AllocationPolicy;
use roadstead_model::routing::MemberProfile;
use roadstead_platform::telemetry::Ops;
use roadstead_proto::estimator as wire;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::fake::Fake;
use super::fake_pages::FakePages;
use crate::allocate::HubAllocator;
use crate::members::connection::MemberConnection;
use crate::members::directory::{Federation, RegisteredMember};
use crate::members::estimate::Estimate;
use crate::metrics::Metrics;
use crate::request_ids::hints::Hints;
use crate::request_ids::journal::Journal;
use crate::request_ids::journal_reader::JournalReader;
use crate::request_ids::revocations::Revocations;
use crate::request_ids::sweep::Sweep;

pub const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Replica {
    pub allocator: HubAllocator,
    pub metrics: Metrics,
    members: Vec<Fake>,
    pub federation: watch::Sender<Arc<Federation>>,
    pub journal: Journal,
    pub fake_pages: FakePages,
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
            let mut profile = MemberProfile {
                name: member.name.into(),
                endpoints: vec!["in-memory".into()],
                ..Default::default()
            };
            profile.spec.region = member.name.to_uppercase();
            let connection = Arc::new(MemberConnection::new(Arc::new((*member).clone())));
            (federation.members).insert(
                member.name.into(),
                Arc::new(RegisteredMember {
                    profile,
                    connection,
                }),
            );
            targets.push(serde_json::json!({"cluster": member.name, "priority": priority}));
        }
        let spec = serde_json::from_value(serde_json::json!({"targets": targets})).unwrap();
        let policy = Arc::new(AllocationPolicy::new("default", spec));
        (federation.policies).insert(("games".into(), "default".into()), policy);

        let (federation, directory) = watch::channel(Arc::new(federation));
        let metrics = Metrics::new(&Ops::new());
        let (journal, fake_pages) = (
            Journal::new(metrics.revocations_unstored.clone()),
            FakePages::default(),
        );
        let writer = {
            let (journal, fake_pages) = (journal.clone(), fake_pages.clone());
            async move { journal.write(|page| fake_pages.clone().create(page)).await }
        };
        let revocations = Revocations::new(journal.clone(), metrics.clone());
        let hints = Hints::new(revocations.clone());
        let sweep = Sweep::new(hints.clone(), revocations.clone(), metrics.clone());
        let replica = Self {
            _sweep: AbortOnDropHandle::new(tokio::spawn(sweep.run(directory.clone()))),
            _writer: AbortOnDropHandle::new(tokio::spawn(writer)),
            allocator: HubAllocator::new(directory, hints, revocations.clone(), metrics.clone()),
            members: members.iter().copied().cloned().collect(),
            metrics,
            federation,
            journal,
            fake_pages,
            revocations,
        };
        replica.catch_up();
        replica
    }

    /// It sees only the pages that a test shows it.
    pub fn reader(&self) -> JournalReader {
        JournalReader::new(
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
        let connection = &self.federation.borrow().members[member.name].connection;
        *connection.estimate.write() = estimate;
        connection.gains.send_replace(());
    }

    /// The member's stream shows these claims come and go, between two sweeps.
    pub fn glimpse(&self, member: &str, mut update: wire::Update) {
        let connection = &self.federation.borrow().members[member].connection;
        connection.estimate.write().apply(update.clone());
        update.claims.iter_mut().for_each(|it| it.removed = true);
        connection.estimate.write().apply(update);
    }

    pub fn set_policy(&self, namespace: &str, spec: Value) {
        let policy = AllocationPolicy::new("default", serde_json::from_value(spec).unwrap());
        self.federation.send_modify(|federation| {
            let policies = &mut Arc::make_mut(federation).policies;
            policies.insert((namespace.into(), "default".into()), Arc::new(policy));
        });
    }

    pub fn lose_estimators(&self) {
        for registered in self.federation.borrow().members.values() {
            registered.connection.estimate.write().mark_stale();
        }
    }

    pub fn edit(&self, member: &str, edit: impl FnOnce(&mut MemberProfile)) {
        self.federation.send_modify(|federation| {
            let registered = Arc::make_mut(federation).members.get_mut(member).unwrap();
            let (mut profile, connection) =
                (registered.profile.clone(), registered.connection.clone());
            edit(&mut profile);
            *registered = Arc::new(RegisteredMember {
                profile,
                connection,
            });
        });
    }

    pub async fn perform(&self, operation: Operation, timeout: Duration) -> Outcome {
        self.allocator
            .perform(operation, Instant::now() + timeout)
            .await
    }

    pub async fn send(&self, request: Request, timeout: Duration) -> String {
        told(self.perform(Operation::Allocate(request), timeout).await)
    }

    pub async fn allocate(&self, id: &str) -> String {
        self.send(request(id), TIMEOUT).await
    }

    pub async fn get(&self, id: &str) -> String {
        told(self.perform(Operation::Get(key(id)), TIMEOUT).await)
    }

    /// The fakes' servers are named after their member.
    pub async fn commit(&self, id: &str, server: &str) -> String {
        let (cluster, _) = server.split_once('-').unwrap();
        let commit = Operation::Commit {
            key: key(id),
            cluster: cluster.into(),
            game_server: server.into(),
        };
        told(self.perform(commit, TIMEOUT).await)
    }

    pub async fn release(&self, id: &str) -> String {
        told(self.perform(Operation::release(key(id)), TIMEOUT).await)
    }
}

/// `eu` is preferred to `us`.
pub fn world(eu_ready: u32, us_ready: u32) -> (Fake, Fake, Replica) {
    let (eu, us) = (Fake::new("eu", eu_ready), Fake::new("us", us_ready));
    let hub = Replica::new(&[&eu, &us]);
    (eu, us, hub)
}
