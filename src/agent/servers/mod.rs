//! The controller that gives each server its pod, and clears both away at the end.

mod budgets;
mod clash;
mod create;
mod lifecycle;
mod placement;
mod room;
mod rules;
mod sight;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::Api;
use lifecycle::{Step, next_step};
use moka::sync::Cache;
pub use rules::Rules;
use sight::Sight;

use super::driver::{ask, delete, drive};
use super::ingress::Routes;
use super::key::ObjectKey;
use super::nodes::NODE_DELETED;
use super::pods::{Cause, NODE_LOST, POD_DELETED, PodFacts, PodOutline};
use super::reservations::keep_room;
use super::store::{ChangeError, Outcome, Refusal, ServerKey};
use super::term::Term;
use crate::resources::game_server::{GameServer, State};

/// Servers that are worked on at once.
const WORKERS: usize = 32;
/// A far deadline is approached in steps, so that the timers of servers that are gone do not pile up.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// As a rule, the watch shows a pod's deletion well within this.
const DELETION_MEMORY: Duration = Duration::from_secs(5);
const MOST_DELETIONS: u64 = 10_000;

struct Servers<'a> {
    term: &'a Term,
    budgets: budgets::Budgets,
    routes: Routes,
    tries: clash::Tries,
    retries: room::Retries,
    /// The uids of pods that need no second request to delete them.
    deleted_pods: Cache<String, ()>,
}

pub async fn run(term: &Term) {
    let servers = Servers {
        term,
        budgets: budgets::Budgets::default(),
        routes: Routes::default(),
        tries: clash::Tries::default(),
        retries: room::Retries::default(),
        deleted_pods: Cache::builder()
            .max_capacity(MOST_DELETIONS)
            .time_to_live(DELETION_MEMORY)
            .build(),
    };
    tokio::join!(
        servers.budgets.keep(term),
        servers.routes.keep(term),
        drive(&term.queues.servers, WORKERS, |key| servers.reconcile(key)),
    );
}

impl Servers<'_> {
    async fn reconcile(&self, key: ServerKey) -> anyhow::Result<()> {
        let term = self.term;
        // Only a stored state may delete a pod. When a pending change settles, the key comes again.
        let Some(server) = term.store.transact(|table| table.settled(&key).cloned()) else {
            self.routes.notice(&key, false);
            return Ok(());
        };
        let pod = (term.pods.get(&key)).filter(|pod| pod.owner == server.metadata.uid);
        let revision = (server.spec.revision.as_ref())
            .map(|name| term.revisions.get(&ObjectKey::new(&key.namespace, name)));
        let spec = match &revision {
            Some(revision) => revision.as_ref().map(|it| &it.template.spec),
            None => Some(&server.spec.own),
        };
        let needs_route = spec.is_some_and(|it| it.ingress.is_some());
        self.routes.notice(&key, needs_route || server.has_route());
        let sight = pod.clone().map(|pod| Sight {
            node: term.nodes.get(&ObjectKey::new("", &pod.node_name)),
            pod,
            needs_route,
            start_timeout: (spec.and_then(|it| it.start_timeout_seconds))
                .map_or(term.rules.start_timeout, |it| {
                    SignedDuration::from_secs(it.into())
                }),
            term_began: term.began,
            rules: term.rules.clone(),
            now: Timestamp::now(),
        });
        match next_step(&server, sight.as_ref()) {
            Step::Wait(until) => {
                if let Some(until) = until {
                    let left = Timestamp::now().duration_until(until).try_into();
                    let sleep = LONGEST_SLEEP.min(left.unwrap_or_default());
                    term.queues.servers.add_after(key, sleep);
                }
                if let (Some(pod), Some(spec), State::Starting) = (&pod, spec, server.state())
                    && !self.retry_with_room(&server, spec, pod).await?
                    && let Some(clash) = &pod.clash
                {
                    self.cure_clash(&server, spec, pod, clash).await?;
                }
                Ok(())
            }
            Step::Admit => self.admit(&server).await,
            Step::CreatePod => match spec {
                Some(spec) => self.create_pod(&server, spec).await,
                None => {
                    let message = "spec.revision: there is no such ControllerRevision".to_owned();
                    (self.postpone(&server, Cause::new("NoRevision", message))).await
                }
            },
            Step::ConfirmPodIsGone => self.confirm_pod_is_gone(&server).await,
            Step::Record => {
                let record = move |it: &mut _| sight.iter().for_each(|sight| sight.apply(it));
                self.change(&server, record).await
            }
            Step::DeletePod => {
                let Some(pod) = pod.filter(|it| !self.deleted_pods.contains_key(&it.uid)) else {
                    return Ok(());
                };
                if let Some(spec) = spec
                    && !keep_room(term, &server, spec, &pod).await
                {
                    return Ok(());
                }
                let pods = self.pods(&key);
                let deletion = delete(&pods, &key.name, Some(pod.uid.clone()));
                term.store.upkeep(deletion).await?;
                self.deleted_pods.insert(pod.uid.clone(), ());
                Ok(())
            }
            Step::DeleteServer => {
                let servers = Api::<GameServer>::namespaced(term.client.clone(), &key.namespace);
                let deletion = delete(&servers, &key.name, server.metadata.uid.clone());
                Ok(term.store.upkeep(deletion).await?)
            }
        }
    }

    async fn confirm_pod_is_gone(&self, server: &GameServer) -> anyhow::Result<()> {
        if self.has_pod(server).await? {
            self.look_again(server);
            return Ok(());
        }
        let node_name = &server.status().node_name;
        let node = self.term.nodes.get(&ObjectKey::new("", node_name));
        let seen = (server.metadata.uid.as_ref()).and_then(|uid| self.term.pods.last_word(uid));
        let (state, mut cause) = seen.unwrap_or((State::Unhealthy, Cause::new(POD_DELETED, None)));
        if cause.reason == POD_DELETED && !node_name.is_empty() {
            match node {
                None => cause.reason = NODE_DELETED.to_owned(),
                Some(node) if !node.ready => cause.reason = NODE_LOST.to_owned(),
                Some(_) => {}
            }
        }
        self.end(server, state, cause).await
    }

    /// A pod that comes and goes while the watch is broken is never announced.
    fn look_again(&self, server: &GameServer) {
        (self.term.queues.servers).add_after(ServerKey::of(server), LONGEST_SLEEP);
    }

    /// Asks the API server, not the cache.
    async fn has_pod(&self, server: &GameServer) -> anyhow::Result<bool> {
        let key = ServerKey::of(server);
        let found = ask(self.pods(&key).get_opt(&key.name)).await?;
        Ok(found.is_some_and(|pod| PodFacts::from(pod).owner == server.metadata.uid))
    }

    fn pods(&self, key: &ServerKey) -> Api<PodOutline> {
        Api::namespaced(self.term.client.clone(), &key.namespace)
    }

    async fn end(&self, server: &GameServer, state: State, cause: Cause) -> anyhow::Result<()> {
        let end = move |it: &mut GameServer| it.end(state, &cause.reason, cause.message.as_deref());
        self.change(server, end).await
    }

    async fn change(
        &self,
        server: &GameServer,
        edit: impl Fn(&mut GameServer) + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        change(self.term, server, edit).await
    }
}

/// Edits that very server, if it is still there.
pub async fn change(
    term: &Term,
    server: &GameServer,
    edit: impl Fn(&mut GameServer) + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let key = ServerKey::of(server);
    stored(term.store.change(&key, only(server, edit)).await)
}

/// Keeps an edit from a later server of the same name.
fn only<E: Fn(&mut GameServer)>(
    server: &GameServer,
    edit: E,
) -> impl Fn(&mut GameServer) -> Result<(), Refusal> + use<E> {
    let uid = server.metadata.uid.clone();
    move |server| {
        (server.metadata.uid == uid)
            .then(|| edit(server))
            .ok_or(Refusal::Unavailable)
    }
}

/// A server that has moved on, or is gone, needs no second try.
fn stored(outcome: Outcome) -> anyhow::Result<()> {
    match outcome {
        Ok(_) | Err(ChangeError::Refused(_) | ChangeError::Gone) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
