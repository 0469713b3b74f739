//! Members in memory, and hub replicas in front of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::allocation::{self, Allocation, Attempt, Key, Reason, Request, State, Superseded};
use crate::api::Allocator;
use crate::api::member::{Error, Member};
use crate::hub::contact::Contact;
use crate::hub::directory::{Federation, Profile, Site};
use crate::hub::estimate::Estimate;
use crate::hub::forward::Forwarder;
use crate::hub::hints::Hints;
use crate::hub::metrics::Metrics;
use crate::hub::revocations::Revocations;
use crate::hub::sweep::Sweep;
use crate::proto::estimator as wire;
use crate::resources::allocation_policy::AllocationPolicy;
use crate::telemetry::Ops;

pub const ROUND_TRIP: Duration = Duration::from_millis(10);
pub const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    /// Calls vanish.
    Swallow,
    /// Calls take effect, and their replies vanish.
    LoseReplies,
    /// Calls take effect, and fail at once.
    BreakReplies,
    Refuse(Reason),
    /// Replies take this long.
    Slow(Duration),
    /// Allocations take effect this late, even if the hub has stopped waiting.
    Delay(Duration),
}

pub struct Claim {
    server: String,
    fingerprint: String,
    attempts: Vec<String>,
    supersedes: Vec<Superseded>,
}

#[derive(Default)]
pub struct Books {
    pub ready: u32,
    pub claims: BTreeMap<Key, Claim>,
    pub fault: Fault,
    /// How many attempts to allocate were sent here.
    pub asked: usize,
    given: usize,
}

/// A member with one fleet, `arena`.
#[derive(Clone)]
pub struct Fake {
    name: &'static str,
    pub books: Arc<Mutex<Books>>,
    serving: watch::Sender<bool>,
}

fn refusal(reason: Reason) -> Error {
    allocation::Error::new(reason, "refused").into()
}

fn given(key: &Key, claim: &Claim, state: State) -> Allocation {
    Allocation {
        request_id: key.request_id.clone(),
        game_server: claim.server.clone(),
        state,
        ..Default::default()
    }
}

impl Fake {
    pub fn new(name: &'static str, ready: u32) -> Self {
        let books = Books {
            ready,
            ..Default::default()
        };
        Self {
            name,
            books: Arc::new(Mutex::new(books)),
            serving: watch::Sender::new(true),
        }
    }

    pub fn matches(&self) -> usize {
        self.books.lock().claims.len()
    }

    pub fn asked(&self) -> usize {
        self.books.lock().asked
    }

    pub fn set_fault(&self, fault: Fault) {
        self.books.lock().fault = fault;
    }

    pub fn set_up(&self, up: bool) {
        (self.serving).send_if_modified(|was| std::mem::replace(was, up) != up);
    }

    /// The link dies as the pulse would have it: after 750 ms.
    pub fn cut(&self, fault: Fault) {
        self.set_fault(fault);
        let this = self.clone();
        tokio::spawn(async move {
            sleep(Duration::from_millis(750)).await;
            this.set_up(false);
        });
    }

    pub fn heal(&self) {
        self.set_fault(Fault::None);
        self.set_up(true);
    }

    async fn exchange<T>(
        &self,
        act: impl FnOnce(&mut Books) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let fault = self.books.lock().fault;
        let reply = match fault {
            Fault::Swallow => None,
            Fault::Refuse(reason) => Some(Err(refusal(reason))),
            _ => Some(act(&mut self.books.lock())),
        };
        sleep(ROUND_TRIP).await;
        if let Fault::Slow(delay) = fault {
            sleep(delay).await;
        }
        match (fault, reply) {
            (Fault::LoseReplies, _) | (_, None) => std::future::pending().await,
            (Fault::BreakReplies, _) => Err(Error::Unknown("reset".into())),
            (_, Some(reply)) => reply,
        }
    }

    fn snapshot(&self) -> wire::Update {
        let books = self.books.lock();
        let superseded = |earlier: &Superseded| wire::Superseded {
            member: earlier.member.clone(),
            attempt: earlier.attempt.clone(),
            expires_unix_ms: earlier.expires.as_millisecond(),
        };
        let claims = books.claims.iter().map(|(key, claim)| wire::Claim {
            namespace: key.namespace.clone(),
            request_id: key.request_id.clone(),
            game_server: claim.server.clone(),
            attempts: claim.attempts.clone(),
            supersedes: claim.supersedes.iter().map(superseded).collect(),
            removed: false,
        });
        wire::Update {
            fresh: true,
            claims: claims.collect(),
            fleets: vec![wire::Fleet {
                namespace: "games".into(),
                name: "arena".into(),
                removed: false,
            }],
            pools: vec![wire::Pool {
                namespace: "games".into(),
                fleet: "arena".into(),
                ready: books.ready,
                ..Default::default()
            }],
            ..Default::default()
        }
    }
}

fn take(
    books: &mut Books,
    member: &str,
    request: Request,
    attempt: Attempt,
) -> Result<Allocation, Error> {
    let (key, fingerprint) = (request.key(), request.fingerprint());
    if !books.claims.contains_key(&key) {
        if request.fleet.as_deref() != Some("arena") {
            return Err(refusal(Reason::NotFound));
        }
        books.ready = (books.ready.checked_sub(1)).ok_or(refusal(Reason::NoCapacity))?;
        books.given += 1;
    }
    let claim = books.claims.entry(key.clone()).or_insert(Claim {
        server: format!("{member}-{}", books.given),
        fingerprint: fingerprint.clone(),
        attempts: Vec::new(),
        supersedes: Vec::new(),
    });
    if claim.fingerprint != fingerprint {
        return Err(refusal(Reason::RequestIdReused));
    }
    claim.attempts.push(attempt.id);
    claim.supersedes.extend(attempt.supersedes);
    Ok(given(&key, claim, State::Allocated))
}

#[tonic::async_trait]
impl Member for Fake {
    async fn allocate(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error> {
        self.books.lock().asked += 1;
        let Fault::Delay(delay) = self.books.lock().fault else {
            return (self.exchange(|books| take(books, self.name, request, attempt))).await;
        };
        let this = self.clone();
        let late = tokio::spawn(async move {
            sleep(delay).await;
            take(&mut this.books.lock(), this.name, request, attempt)
        });
        late.await.unwrap()
    }

    async fn get(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
        self.exchange(|books| {
            let claim = books
                .claims
                .get_mut(&key)
                .ok_or(refusal(Reason::NotFound))?;
            claim.attempts.push(attempt.id);
            Ok(given(&key, claim, State::Allocated))
        })
        .await
    }

    async fn release(&self, key: Key, _: jiff::Timestamp) -> Result<Allocation, Error> {
        self.exchange(|books| {
            let claim = books.claims.remove(&key).ok_or(refusal(Reason::NotFound))?;
            Ok(given(&key, &claim, State::Released))
        })
        .await
    }

    /// Keeps no record of the revocation, so a late attempt still lands.
    async fn revoke(&self, _: Key, attempt_id: String) -> Result<(), Error> {
        self.exchange(|books| {
            books.claims.retain(|_, claim| {
                claim.attempts.retain(|id| *id != attempt_id);
                !claim.attempts.is_empty()
            });
            Ok(())
        })
        .await
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.subscribe()
    }
}

pub struct Replica {
    pub forwarder: Forwarder,
    pub metrics: Metrics,
    members: Vec<Fake>,
    federation: watch::Sender<Arc<Federation>>,
    _sweep: AbortOnDropHandle<()>,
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
            let profile = Profile {
                name: member.name.into(),
                endpoints: vec!["in-memory".into()],
                ..Default::default()
            };
            let contact = Arc::new(Contact::new(Arc::new((*member).clone())));
            (federation.members).insert(member.name.into(), Arc::new(Site { profile, contact }));
            targets.push(serde_json::json!({"cluster": member.name, "priority": priority}));
        }
        let spec = serde_json::from_value(serde_json::json!({"targets": targets})).unwrap();
        let policy = Arc::new(AllocationPolicy::new("default", spec));
        (federation.policies).insert(("games".into(), "default".into()), policy);

        let (federation, directory) = watch::channel(Arc::new(federation));
        let metrics = Metrics::new(&Ops::new());
        let revocations = Revocations::new(metrics.clone());
        let hints = Hints::new(revocations.clone());
        let sweep = Sweep::new(hints.clone(), revocations.clone(), metrics.clone());
        let replica = Self {
            _sweep: AbortOnDropHandle::new(tokio::spawn(sweep.run(directory.clone()))),
            forwarder: Forwarder::new(directory, hints, revocations, metrics.clone()),
            members: members.iter().copied().cloned().collect(),
            metrics,
            federation,
        };
        replica.catch_up();
        replica
    }

    /// Streams lag until a test calls this.
    pub fn catch_up(&self) {
        for member in &self.members {
            let mut estimate = Estimate::default();
            estimate.apply(member.snapshot());
            *self.federation.borrow().members[member.name]
                .contact
                .estimate
                .write() = estimate;
        }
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
