//! The controller that keeps a Service and a route for each server with an `ingress`, and withholds
//! the server until its URL works.
//!
//! ```text
//! Service ──► endpoint ready ──► route ──► accepted ──► certificates ──► settled ──► offered
//! ```

mod backlog;
mod objects;
mod plan;
mod seen;
#[cfg(test)]
mod tests;
mod wanted;
mod watches;

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use objects::{Objects, Written};
use parking_lot::Mutex;
use plan::{Hitch, PATIENCE, Progress, View};
use seen::Kind;
use tokio::time::Instant;
use wanted::{Wanted, wanted};

use super::driver::drive;
use super::key::ObjectKey;
use super::servers::change;
use super::store::ServerKey;
use super::term::Term;
use crate::cluster::WorkQueue;
use crate::resources::game_server::GameServer;
use crate::resources::server_spec::Ingress;

/// Servers that are worked on at once.
const WORKERS: usize = 16;

#[derive(Default)]
pub struct Routes {
    queue: WorkQueue<ServerKey>,
    watches: watches::Watches,
    progress: Mutex<HashMap<ServerKey, Progress>>,
}

impl Routes {
    /// Runs until dropped.
    pub async fn keep(&self, term: &Term) {
        let changed = |server: Option<ServerKey>| match server {
            Some(key) => self.queue.add(key),
            None => (self.progress.lock().keys()).for_each(|key| self.queue.add(key.clone())),
        };
        tokio::join!(
            self.watches.follow(&term.client, &changed),
            drive(&self.queue, WORKERS, |key| self.reconcile(term, key)),
        );
    }

    /// A server has changed or gone. One that never had a route costs no more than this.
    pub fn notice(&self, key: &ServerKey, has_route: bool) {
        if has_route || self.progress.lock().contains_key(key) {
            self.queue.add(key.clone());
        }
    }

    async fn reconcile(&self, term: &Term, key: ServerKey) -> anyhow::Result<()> {
        let server =
            (term.store).transact(|table| table.stored(&key).and(table.projected(&key)).cloned());
        // The garbage collector deletes what an ended server owns.
        let Some(server) =
            server.filter(|it| it.status().state.is_some() && !it.state().is_final())
        else {
            self.progress.lock().remove(&key);
            return Ok(());
        };
        let revision = (server.spec.revision.as_ref())
            .map(|name| term.revisions.get(&ObjectKey::new(&key.namespace, name)));
        let spec = match &revision {
            Some(Some(revision)) => &revision.template.spec,
            Some(None) => return Ok(()),
            None => &server.spec.own,
        };
        let objects = Objects {
            client: &term.client,
            server: &server,
        };
        let Some(ingress) = spec.ingress.as_deref() else {
            if server.has_route() {
                for kind in [Kind::Ingress, Kind::HttpRoute, Kind::Service] {
                    objects.discard(kind).await?;
                }
            }
            self.progress.lock().remove(&key);
            return record(term, &objects, None, None).await;
        };
        // From here on the server is woken when a watch has listed its kind.
        self.with_progress(&server, |_| ());
        let wanted = match wanted(&server, spec, ingress) {
            Ok(wanted) => wanted,
            Err(problem) => {
                let condition = self.condition(&server, &Hitch::fault("InvalidIngress", problem));
                return record(term, &objects, server.status().url.clone(), Some(condition)).await;
            }
        };
        let (view, hitch) = match self.watches.view(&key, &wanted) {
            None => return Ok(()),
            Some(Err(absence)) => (View::default(), Some(absence)),
            Some(Ok(view)) => {
                let hitch = self.hitch(&server, ingress, &wanted, &view);
                (view, hitch)
            }
        };
        // First, since a write may hang in a webhook while the server is being given out.
        let condition = hitch.as_ref().map(|it| self.condition(&server, it));
        record(term, &objects, Some(wanted.url.clone()), condition).await?;
        match hitch.and_then(|it| it.write) {
            Some(kind) => self.write(&objects, kind, &wanted, &view).await,
            None => Ok(()),
        }
    }

    fn hitch(
        &self,
        server: &GameServer,
        ingress: &Ingress,
        wanted: &Wanted,
        view: &View,
    ) -> Option<Hitch> {
        let hitch = self.with_progress(server, |it| {
            it.hitch(wanted, view, ingress.wait_for_status())
        });
        // A new leader believes the last one.
        if hitch.is_some() || server.is_reachable() {
            return hitch;
        }
        let (settling, now) = (Hitch::settling(), Instant::now());
        let since = self.with_progress(server, |it| it.since(&settling, now));
        let served_at = (self.watches).served_at(view.route.as_deref()?, since, ingress);
        (served_at > now).then(|| {
            // Answers to other routes do not wake this server, and may bring that time forward.
            let pause = (served_at - now).min(ingress.settle());
            self.queue.add_after(ServerKey::of(server), pause);
            settling
        })
    }

    fn condition(&self, server: &GameServer, hitch: &Hitch) -> Condition {
        let now = Instant::now();
        let lasted = now - self.with_progress(server, |it| it.since(hitch, now));
        if lasted < PATIENCE {
            self.queue
                .add_after(ServerKey::of(server), PATIENCE - lasted);
        }
        hitch.condition(server, lasted)
    }

    async fn write(
        &self,
        objects: &Objects<'_>,
        kind: Kind,
        wanted: &Wanted,
        view: &View,
    ) -> anyhow::Result<()> {
        let (server, key) = (objects.server, ServerKey::of(objects.server));
        let (not_before, has_existed) = self.with_progress(server, |it| {
            let writes = it.writes(kind);
            (writes.not_before, writes.has_existed)
        });
        if let Some(pause) = not_before.and_then(|it| it.checked_duration_since(Instant::now())) {
            self.queue.add_after(key, pause);
            return Ok(());
        }
        let (manifest, seen) = match kind {
            Kind::Service => (&wanted.service, view.service.as_deref()),
            _ => (&wanted.route, view.route.as_deref()),
        };
        // A standalone server's spec may have asked for the other kind of route until now.
        if server.spec.revision.is_none() && seen.is_none() {
            match kind {
                Kind::Ingress => objects.discard(Kind::HttpRoute).await?,
                Kind::HttpRoute => objects.discard(Kind::Ingress).await?,
                _ => {}
            }
        }
        let outcome = objects.write(kind, manifest, seen).await;
        self.queue.add(key);
        let (result, news) = match outcome {
            Ok(Written::Created(it)) if has_existed || server.is_reachable() => (
                it,
                Some(("Warning", "Restored", "was gone, and is made again")),
            ),
            Ok(Written::Created(it)) => (it, Some(("Normal", "Created", "is made"))),
            Ok(Written::Repaired(it)) => (
                it,
                Some((
                    "Warning",
                    "Restored",
                    "differed from the spec, and is rewritten",
                )),
            ),
            Ok(Written::Unchanged(it)) => (it, None),
            Err(refusal) => {
                self.with_progress(server, |it| it.writes(kind).failed(refusal, Instant::now()));
                return Ok(());
            }
        };
        self.with_progress(server, |it| {
            it.writes(kind).succeeded(manifest, result, Instant::now())
        });
        if let Some((type_, reason, what)) = news {
            (objects.tell(type_, reason, &format!("the {} {what}", kind.name()))).await;
        }
        Ok(())
    }

    fn with_progress<T>(&self, server: &GameServer, act: impl FnOnce(&mut Progress) -> T) -> T {
        let (mut all, uid) = (self.progress.lock(), server.uid().unwrap_or_default());
        let progress = all.entry(ServerKey::of(server)).or_default();
        if progress.server_uid != uid {
            *progress = Progress::new(uid);
        }
        act(progress)
    }
}

/// Stores the URL and what keeps it from working, unless the server says so already.
async fn record(
    term: &Term,
    objects: &Objects<'_>,
    url: Option<String>,
    condition: Option<Condition>,
) -> anyhow::Result<()> {
    let before = objects.server;
    let edit = move |it: &mut GameServer| it.set_route(url.clone(), condition.clone());
    let mut after = before.clone();
    edit(&mut after);
    if after.status == before.status {
        return Ok(());
    }
    change(term, before, edit).await?;
    let is_news = |new: &&Condition| {
        before
            .unreachable()
            .is_none_or(|old| old.reason != new.reason)
    };
    if let Some(fault) = after.unreachable().filter(is_news) {
        objects.tell("Warning", &fault.reason, &fault.message).await;
    } else if after.is_reachable() && !before.is_reachable() {
        let message = format!(
            "the server is at {}",
            after.status().url.as_deref().unwrap_or_default()
        );
        objects.tell("Normal", "Reachable", &message).await;
    }
    Ok(())
}
