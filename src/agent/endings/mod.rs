//! Keeps each match's ending until a hub has stored it.
//!
//! ```text
//! stored servers ──► ended claims ──► verdict ──► outbox ──► hub
//!                    pods ─────────────┘            ▲▼
//!                                                Secrets, only if no hub takes it in a second
//! ```
//!
//! Every replica does the first part, so a new leader has what the last one had not yet saved. An
//! ending may therefore reach a hub more than once.

mod outbox;
mod outcome;
mod record;
mod secret;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use kube::Api;
use parking_lot::Mutex;
use roadstead_api::member::{Ending, Error, LiveMatches, TakeEndingsRequest};
use roadstead_model::resources::game_server::{EndedClaim, GameServer, State};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};

use self::outbox::{Outbox, SECRETS};
pub use self::outcome::{outcome_of, true_cause};
pub use self::record::claims_ended_with;
use self::secret::EndingsSecret;
use crate::keys::ServerKey;
use crate::store::Store;
use crate::trust::Membership;
use crate::watched::pods::Pods;

const LONG_POLL: Duration = Duration::from_secs(5);
/// An ending that no hub has stored after this long is saved, within as long again.
const SAVE_AFTER: Duration = Duration::from_secs(1);
const SAVE_RETRY: Duration = Duration::from_secs(3);
/// A server is not held back for longer than this when its endings cannot be saved.
const MAX_SAVE_WAIT: Duration = Duration::from_secs(10);
/// A failure waits this long for its pod to stop, which is more than the usual grace period.
const MAX_POD_WAIT: Duration = Duration::from_secs(35);
const POD_POLL: Duration = Duration::from_millis(100);
/// A follower hears of no hub's receipt, so it forgets by age. This outlasts an election.
const FOLLOWER_MEMORY: Duration = Duration::from_secs(30);
const PAGE_MATCHES: usize = 2000;

#[derive(Clone, Default)]
pub struct Endings(Arc<Shared>);

#[derive(Default)]
struct Shared {
    pods: Pods,
    /// This lock may be taken under the store's, but never before it.
    state: Mutex<EndingsState>,
    added: Notify,
    awaiting_pod: Notify,
}

#[derive(Default)]
struct EndingsState {
    outbox: Outbox,
    awaiting_pods: Vec<EndedServer>,
    /// This term has read every Secret.
    is_loaded: bool,
}

/// The claims that ended together with their server.
struct EndedServer {
    server: Arc<GameServer>,
    claims: Vec<EndedClaim>,
    seen: Instant,
}

impl Endings {
    pub fn new(pods: Pods) -> Self {
        Self(Arc::new(Shared {
            pods,
            ..Shared::default()
        }))
    }

    /// This must come before the store's first list.
    pub fn listen_to(&self, store: &Store, membership: watch::Receiver<Membership>) {
        let endings = self.clone();
        store.set_listener(Box::new(move |before, after| {
            if !membership.borrow().name.is_empty() {
                endings.note(before, after);
            }
        }));
    }

    /// A follower runs this until it is dropped.
    pub async fn follow(&self) {
        let forget = async {
            loop {
                sleep(FOLLOWER_MEMORY / 3).await;
                (self.0.state.lock().outbox).remove_older_than(FOLLOWER_MEMORY);
            }
        };
        tokio::join!(forget, self.await_pods());
    }

    /// The leader runs this until it is dropped.
    pub async fn lead(
        &self,
        client: &kube::Client,
        namespace: &str,
        membership: &watch::Receiver<Membership>,
    ) {
        {
            let mut state = self.0.state.lock();
            state.is_loaded = false;
            state.outbox.forget_secrets();
        }
        let api = Api::namespaced(client.clone(), namespace);
        let mut secrets =
            Vec::from_iter((0..SECRETS).map(|it| EndingsSecret::new(api.clone(), it)));
        let save = async {
            loop {
                let has_joined = !membership.borrow().name.is_empty();
                match self.sync(&mut secrets, has_joined).await {
                    Ok(()) => sleep(SAVE_AFTER).await,
                    Err(error) => {
                        tracing::warn!(cause = %error, "cannot save the endings that no hub has stored");
                        sleep(SAVE_RETRY).await;
                    }
                }
            }
        };
        tokio::join!(save, self.await_pods());
    }

    /// See `TakeEndings` in `member.proto`.
    pub async fn take(&self, request: TakeEndingsRequest) -> Result<Vec<Ending>, Error> {
        let give_up = Instant::now() + LONG_POLL;
        {
            let outbox = &mut self.0.state.lock().outbox;
            request.stored.iter().for_each(|id| outbox.remove(id));
        }
        loop {
            let added = self.0.added.notified();
            let (page, is_loaded) = {
                let state = self.0.state.lock();
                (state.outbox.page(), state.is_loaded)
            };
            match page.is_empty() {
                false => return Ok(page),
                // The hub would conclude that there are no more.
                true if request.without_waiting && !is_loaded => return Err(not_loaded()),
                true if request.without_waiting || timeout_at(give_up, added).await.is_err() => {
                    return Ok(page);
                }
                true => {}
            }
        }
    }

    /// See `ListLiveMatches` there. A match counts as live until its ending can be taken.
    pub fn live_matches(&self, store: &Store, page_token: &str) -> Result<LiveMatches, Error> {
        let (namespace, name) = page_token.split_once('/').unwrap_or_default();
        let last = ServerKey::new(namespace, name);
        // A match moves from the store to the list below, so reading in this order misses none.
        let servers = store.transact(|table| {
            let stored =
                (table.keys().filter(|key| **key > last)).filter_map(|it| table.stored(it));
            Vec::from_iter(stored.filter(|it| !it.live_claims().is_empty()).cloned())
        });
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for server in servers {
            (by_key.entry(ServerKey::of(&*server)).or_default()).push((server, Vec::new()));
        }
        let state = self.0.state.lock();
        if !state.is_loaded {
            return Err(not_loaded());
        }
        for EndedServer { server, claims, .. } in &state.awaiting_pods {
            let of_key = by_key.entry(ServerKey::of(&**server)).or_default();
            of_key.push((server.clone(), claims.clone()));
        }
        drop(state);
        let mut page = LiveMatches::default();
        for (key, servers) in by_key.iter().filter(|(key, _)| **key > last) {
            for (server, ended) in servers {
                let live = (server.live_claims().iter()).map(|it| record::live(server, it));
                let ended = ended.iter().map(|it| record::before_ending(server, it));
                page.matches.extend(live.chain(ended));
            }
            if page.matches.len() >= PAGE_MATCHES {
                page.next_page_token = format!("{}/{}", key.namespace, key.name);
                break;
            }
        }
        Ok(page)
    }

    /// Whether this replica's memory is all that has an ending of a server that has just ended.
    pub fn are_unsaved(&self, server: &GameServer) -> bool {
        let (state, status) = (self.0.state.lock(), server.status());
        let is_recent = |at| Timestamp::now().duration_since(at).unsigned_abs() < MAX_SAVE_WAIT;
        let is_unsaved = |claim| state.outbox.is_unsaved(&record::ending_id(server, claim));
        let is_awaiting = |it: &EndedServer| it.server.metadata.uid == server.metadata.uid;
        status.end_time.is_some_and(is_recent)
            && (status.ended_claims.iter().any(is_unsaved)
                || state.awaiting_pods.iter().any(is_awaiting))
    }

    fn note(&self, before: Option<&GameServer>, server: &Arc<GameServer>) {
        let ended = record::ended_between(before, server, Timestamp::now());
        if ended.is_empty() {
            return;
        }
        let (alone, claims): (Vec<_>, _) = ended.into_iter().partition(|it| it.reason.is_some());
        let mut state = self.0.state.lock();
        for claim in alone {
            let verdict = outcome::verdict(server, claim.reason.as_deref(), None);
            state.outbox.add(record::ending(server, &claim, &verdict));
            self.0.added.notify_waiters();
        }
        let ended = EndedServer {
            server: server.clone(),
            claims,
            seen: Instant::now(),
        };
        if !ended.claims.is_empty() && !self.conclude(&ended, &mut state.outbox) {
            state.awaiting_pods.push(ended);
            self.0.awaiting_pod.notify_one();
        }
    }

    /// Adds the endings, unless the pod has more to show and there is time to wait for that.
    fn conclude(&self, ended: &EndedServer, outbox: &mut Outbox) -> bool {
        let (server, pods) = (&*ended.server, &self.0.pods);
        let is_unseen = server.state() == State::Unhealthy && !pods.is_listed();
        let uid = server.metadata.uid.as_deref().unwrap_or_default();
        let pod = pods.last_seen(&ServerKey::of(server), uid);
        let verdict = outcome::verdict(server, None, pod.as_deref());
        if (verdict.is_provisional || is_unseen) && ended.seen.elapsed() < MAX_POD_WAIT {
            return false;
        }
        for claim in &ended.claims {
            outbox.add(record::ending(server, claim, &verdict));
        }
        self.0.added.notify_waiters();
        true
    }

    async fn await_pods(&self) {
        loop {
            let is_idle = {
                let state = &mut *self.0.state.lock();
                (state.awaiting_pods).retain(|it| !self.conclude(it, &mut state.outbox));
                state.awaiting_pods.is_empty()
            };
            match is_idle {
                true => self.0.awaiting_pod.notified().await,
                false => sleep(POD_POLL).await,
            }
        }
    }

    /// Reads the Secrets that may hold news, and writes those whose endings have changed.
    async fn sync(&self, secrets: &mut [EndingsSecret], has_joined: bool) -> anyhow::Result<()> {
        let (state, mut failure) = (&self.0.state, None);
        let reads = join_all(secrets.iter_mut().map(EndingsSecret::read_news)).await;
        for (number, read) in reads.into_iter().enumerate() {
            match read {
                Ok(endings) if endings.is_empty() => {}
                Ok(endings) => {
                    state.lock().outbox.load(number, endings);
                    self.0.added.notify_waiters();
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(()), Err)?;
        let dropped = {
            let mut state = state.lock();
            state.is_loaded = true;
            if !has_joined {
                state.outbox.remove_older_than(Duration::ZERO);
            }
            state.outbox.assign(SAVE_AFTER);
            std::mem::take(&mut state.outbox.dropped)
        };
        if dropped > 0 {
            tracing::warn!(
                dropped,
                "gave up the oldest endings, which no hub has stored"
            );
        }
        for (number, secret) in secrets.iter_mut().enumerate() {
            let Some(endings) = state.lock().outbox.take_changed(number) else {
                continue;
            };
            let written = secret.write(endings).await;
            written.inspect_err(|_| state.lock().outbox.note_failed(number))?;
            state.lock().outbox.note_saved(number);
        }
        Ok(())
    }
}

fn not_loaded() -> Error {
    Error::Unknown("the agent has yet to read its saved endings".into())
}
