//! Fills the store with the matches that a member has, once for each member and store.
//!
//! This is the only time at which a member's word binds an id.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use roadstead_model::allocation::{Key, syntax};
use roadstead_proto::etcd::TxnRequest;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::cluster::{Cluster, JournalEntry, ListedClaim};
use super::identity::REBUILD;
use super::record::{ANSWER_LEASE, Fact, State, StoredAttempt};
use super::records::{Records, Versioned};
use super::view::View;
use crate::members::directory::{Directory, RegisteredMember};
use crate::store::{Urgency, ops};

const INTERVAL: Duration = Duration::from_millis(100);
/// A member is listed again after this long, or after this many times as long as its list took.
const PAUSE: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 5;
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// A rebuild must not wait long for the hub's own API server.
const MAX_UPGRADE_CHECK: Duration = Duration::from_secs(3);
const CONCURRENT_WRITES: usize = 128;
/// A faulty member must not fill the store.
const MAX_CLAIMS: usize = 1_000_000;

pub struct Rebuilder {
    pub records: Arc<Records>,
    pub cluster: Arc<dyn Cluster>,
    pub directory: Directory,
    /// This has the members that have been listed, and not yet for the last time.
    pub progress: Mutex<HashMap<String, Progress>>,
}

#[derive(Default)]
pub struct Progress {
    claims_added: usize,
    failures: u32,
}

impl Rebuilder {
    /// Never returns.
    pub async fn run(self) {
        let (mut listings, mut listing) = (FuturesUnordered::new(), HashSet::new());
        let mut ticks = interval(INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(name) = listings.next() => drop(listing.remove(&name)),
                _ = ticks.tick() => {}
            }
            // Until a lease has passed, an attempt that the old store held may yet take a server.
            let view = self.records.view();
            let Some(view) = view.filter(|it| it.age(it.identity_revision) >= ANSWER_LEASE) else {
                continue;
            };
            let federation = self.directory.borrow().clone();
            for (name, member) in &federation.members {
                let profile = &member.profile;
                let is_adopted =
                    view.rebuild.adopted.get(&self.adoption_key(name)) == Some(&profile.uid);
                let has_joined = !profile.endpoints.is_empty() && !profile.duplicate;
                // After a takeover, a member is up only once it refuses the hub from before.
                let is_ours = self.records.hubs.generation() == 0 || member.connection.is_up();
                let is_due =
                    has_joined && is_ours && (view.rebuild.pending.contains(name) || !is_adopted);
                if is_due && listing.insert(name.clone()) {
                    listings.push(self.list(view.clone(), member.clone()));
                }
            }
        }
    }

    fn adoption_key(&self, member: &str) -> String {
        match self.records.hubs.settings().filter(|it| it.shares_store()) {
            Some(settings) => format!("{}/{member}", settings.name),
            None => member.to_owned(),
        }
    }

    /// Returns the member's name.
    async fn list(&self, view: Arc<View>, member: Arc<RegisteredMember>) -> String {
        let name = member.profile.name.clone();
        if self.records.hubs.generation() > 0 {
            // By then the agent has closed the connections of the hub from before.
            sleep(ANSWER_LEASE).await;
        }
        let mut pause = PAUSE;
        match self.adopt_member(&view, &member).await {
            Ok(took) => pause = pause.max(took * REST_FACTOR),
            Err(error) => {
                let cause = format!("{error:#}");
                tracing::warn!(member = name, cause, "cannot fill the store from a member");
                // No call waits for a member that is newer than the store, so it can be asked less.
                if !view.rebuild.pending.contains(&name) {
                    let mut progress = self.progress.lock();
                    let failures = &mut progress.entry(name.clone()).or_default().failures;
                    *failures += 1;
                    pause = (PAUSE * *failures).min(MAX_PAUSE);
                }
            }
        }
        sleep(pause).await;
        name
    }

    /// Returns how long the list took.
    async fn adopt_member(
        &self,
        view: &View,
        member: &RegisteredMember,
    ) -> anyhow::Result<Duration> {
        self.records.endpoints.check()?;
        // While a replica without a store runs, or the hub's API server cannot say, the member is
        // listed again and again. Calls wait only for the first time.
        let upgrade = async {
            let is_over = !self.cluster.has_replica_without_store().await?;
            self.import_pages().await?;
            anyhow::Ok(is_over)
        };
        let is_final = matches!(
            tokio::time::timeout(MAX_UPGRADE_CHECK, upgrade).await,
            Ok(Ok(true))
        );

        let (mut from, began) = (None, Instant::now());
        loop {
            let (claims, rest) = self.cluster.claims(member, from).await?;
            let claims = stream::iter(claims).map(Ok);
            let adopt = |claim| self.adopt(member, claim);
            claims
                .try_for_each_concurrent(CONCURRENT_WRITES, adopt)
                .await?;
            from = rest;
            if from.is_none() {
                self.finish(view, member, is_final).await?;
                if is_final {
                    self.progress.lock().remove(&member.profile.name);
                }
                return Ok(began.elapsed());
            }
        }
    }

    async fn adopt(&self, member: &RegisteredMember, claim: ListedClaim) -> anyhow::Result<()> {
        let key = member.profile.hub_key(&claim.key);
        let Some(key) = key.filter(|it| it.validate().is_ok()) else {
            return Ok(());
        };
        let added = (self.progress.lock().get(&member.profile.name)).map(|it| it.claims_added);
        ensure!(added < Some(MAX_CLAIMS), "it has over {MAX_CLAIMS} matches");
        let valid = (claim.attempts.iter()).filter(|it| syntax::request_id("", it).is_ok());
        let latest = valid.max().map_or("0", String::as_str);
        let found = StoredAttempt {
            // The latest attempt may be in the record as abandoned, so this needs an id of its own.
            id: format!("{latest}.{}", member.profile.name),
            state: State::Unsure,
            member: member.profile.name.clone(),
            namespace: claim.key.namespace,
            expires: None,
            game_server: None,
            load_seconds: None,
        };
        let mut seen = Versioned::default();
        let adopted = (self.records).update(&key, &mut seen, Urgency::BACKGROUND, |record, _| {
            record.adopt(&found, &claim.attempts)
        });
        let is_new = adopted.await?;
        (self.progress.lock().entry(found.member).or_default()).claims_added += usize::from(is_new);
        Ok(())
    }

    /// Notes that the member is listed, unless the store has been replaced since `begun`.
    async fn finish(
        &self,
        begun: &View,
        member: &RegisteredMember,
        is_final: bool,
    ) -> anyhow::Result<()> {
        let (key, profile) = (self.records.path(REBUILD), &member.profile);
        let (mut rebuild, mut revision) = (begun.rebuild.clone(), begun.rebuild_revision);
        loop {
            let (before, federation) = (rebuild.clone(), self.directory.borrow().clone());
            let own = self.adoption_key("");
            let others = self.records.hubs.others();
            // A hub that maps other namespaces of the member must list it too.
            let seen = self.records.hubs.observation();
            let is_covered = |hub: &String| {
                rebuild
                    .adopted
                    .contains_key(&format!("{hub}/{}", profile.name))
                    || (seen.definitions_of(hub)).is_some_and(|it| !it.maps_more_than(profile))
            };
            if others.iter().all(is_covered) {
                rebuild.pending.remove(&profile.name);
            }
            rebuild.adopted.retain(|key, _| match key.split_once('/') {
                Some((hub, _)) if others.iter().any(|it| it == hub) => true,
                _ => (key.strip_prefix(&own)).is_some_and(|it| federation.members.contains_key(it)),
            });
            if is_final {
                (rebuild.adopted).insert(self.adoption_key(&profile.name), profile.uid.clone());
            }
            if rebuild == before {
                return Ok(());
            }
            let put = ops::put(&key, serde_json::to_vec(&rebuild)?);
            let request = TxnRequest {
                compare: vec![(*begun.guard).clone()],
                success: vec![ops::nested(ops::compare_and_set(&key, revision, vec![put]))],
                failure: Vec::new(),
            };
            let mut reply = self.records.endpoints.txn(request).await?;
            let answer = reply.responses.pop();
            let Some(mut found) = ops::found(answer.context("the store was replaced")?) else {
                return Ok(());
            };
            let stored = found.pop().context("the store was replaced")?;
            (rebuild, revision) = (serde_json::from_slice(&stored.value)?, stored.mod_revision);
        }
    }

    /// This comes before a member is listed, so that abandoned servers are not taken for matches.
    async fn import_pages(&self) -> anyhow::Result<()> {
        for page in self.cluster.pages().await? {
            let entries = stream::iter(page.entries).map(Ok);
            let import = |entry| self.import(entry);
            entries
                .try_for_each_concurrent(CONCURRENT_WRITES, import)
                .await?;
            self.cluster.delete_page(&page.name).await?;
        }
        Ok(())
    }

    async fn import(&self, entry: JournalEntry) -> anyhow::Result<()> {
        let there = Key {
            namespace: entry.namespace.clone(),
            request_id: entry.request_id,
        };
        let member = self.directory.borrow().members.get(&entry.member).cloned();
        let key = member.and_then(|it| it.profile.hub_key(&there));
        let abandoned = [Fact::Closed(StoredAttempt {
            id: entry.attempt,
            state: State::Abandoned,
            member: entry.member,
            namespace: entry.namespace,
            expires: Some(entry.expires),
            game_server: None,
            load_seconds: None,
        })];
        let (key, mut seen) = (key.unwrap_or(there), Versioned::default());
        Ok(self
            .records
            .apply(&key, &mut seen, Urgency::BACKGROUND, &abandoned)
            .await?)
    }
}
