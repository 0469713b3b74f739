//! Follows each kind on the way to a server, from the moment that one needs it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DynamicObject, ListParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::backlog::Backlog;
use super::plan::{Hitch, View};
use super::seen::{Kind, Seen, Standing};
use super::wanted::Wanted;
use crate::agent::driver::ask;
use crate::agent::key::ObjectKey;
use crate::agent::mirror::Mirror;
use crate::agent::pods::SERVER_LABEL;
use crate::resources::server_spec::Ingress;

/// How often a kind that the cluster lacks is asked for.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Watches {
    kinds: [Watched; Kind::ALL.len()],
    /// The names of the slices with a ready endpoint, by their Service's uid.
    endpoints: Mutex<HashMap<String, HashSet<String>>>,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Watched {
    needed: CancellationToken,
    mirror: Mirror<Seen>,
    /// Why the kind cannot be listed.
    absence: Mutex<Option<Hitch>>,
}

impl Watches {
    /// Runs until dropped. `changed` hears of the server concerned, or of `None` if any may be.
    pub async fn follow(&self, client: &Client, changed: &(dyn Fn(Option<ObjectKey>) + Sync)) {
        let each = Kind::ALL.map(|kind| self.follow_kind(kind, client, changed));
        futures::future::join_all(each).await;
    }

    /// Nothing, while a first list is on its way.
    pub fn view(&self, key: &ObjectKey, wanted: &Wanted) -> Option<Result<View, Hitch>> {
        let certificates = (!wanted.certificates.is_empty()).then_some(Kind::Certificate);
        let kinds = [Kind::Service, Kind::EndpointSlice, wanted.route_kind];
        let needed = Vec::from_iter(kinds.into_iter().chain(certificates).map(|it| self.of(it)));
        needed.iter().for_each(|it| it.needed.cancel());
        if let Some(hitch) = needed.iter().find_map(|it| it.absence.lock().clone()) {
            return Some(Err(hitch));
        }
        if !needed.iter().all(|it| it.mirror.is_listed()) {
            return None;
        }
        let service = self.of(Kind::Service).mirror.get(key);
        let has_endpoint = |it: &Arc<Seen>| self.endpoints.lock().contains_key(&it.uid);
        let certificate = |name: &String| {
            let key = ObjectKey::new(&key.namespace, name);
            let seen = self.of(Kind::Certificate).mirror.get(&key);
            seen.map_or(Standing::Unanswered, |it| it.standing.clone())
        };
        Some(Ok(View {
            has_endpoint: service.as_ref().is_some_and(has_endpoint),
            service,
            route: self.of(wanted.route_kind).mirror.get(key),
            certificates: wanted.certificates.iter().map(certificate).collect(),
        }))
    }

    pub fn served_at(&self, route: &Seen, moment: Instant, ingress: &Ingress) -> Instant {
        (self.backlog.lock()).served_at(&route.proxy(), moment, ingress)
    }

    fn of(&self, kind: Kind) -> &Watched {
        &self.kinds[kind as usize]
    }

    async fn follow_kind(
        &self,
        kind: Kind,
        client: &Client,
        changed: &(dyn Fn(Option<ObjectKey>) + Sync),
    ) {
        let watched = self.of(kind);
        watched.needed.cancelled().await;
        let api = Api::<DynamicObject>::all_with(client.clone(), &kind.resource());
        let params = ListParams::default().labels(SERVER_LABEL).limit(1);
        while let Err(failure) = ask(api.list(&params)).await {
            // An API server that is merely away must not have working servers withheld.
            let absence = match failure.code {
                Some(404) => Some(missing(kind)),
                Some(403) => Some(Hitch::fault("RouteRefused", failure.message)),
                _ => None,
            };
            if absence.is_some() && watched.absence.lock().is_none() {
                *watched.absence.lock() = absence;
                changed(None);
            }
            sleep(LOOK_AGAIN).await;
        }
        let follow = watched.mirror.follow(
            api,
            Config::default().labels(SERVER_LABEL),
            |object| Seen::new(kind, object),
            |key, seen| {
                self.note(kind, key, seen, watched.mirror.get(key).is_some());
                changed(Some(ObjectKey::new(&key.namespace, &seen.server)));
            },
        );
        let announce = async {
            watched.mirror.listed().await;
            *watched.absence.lock() = None;
            changed(None);
        };
        tokio::join!(follow, announce);
    }

    fn note(&self, kind: Kind, key: &ObjectKey, seen: &Seen, exists: bool) {
        match (kind, &seen.controller) {
            (Kind::EndpointSlice, Some(service)) => {
                let mut endpoints = self.endpoints.lock();
                let slices = endpoints.entry(service.clone()).or_default();
                match exists && seen.standing == Standing::Good {
                    true => slices.insert(key.name.clone()),
                    false => slices.remove(&key.name),
                };
                if slices.is_empty() {
                    endpoints.remove(service);
                }
            }
            (Kind::Ingress | Kind::HttpRoute, _) => {
                let (mut backlog, now) = (self.backlog.lock(), Instant::now());
                match &seen.standing {
                    _ if !exists => backlog.is_gone(key),
                    Standing::Unanswered => backlog.waits(key, seen.proxy(), now),
                    Standing::Good | Standing::Refused(_) => backlog.is_answered(key, now),
                }
            }
            _ => {}
        }
    }
}

fn missing(kind: Kind) -> Hitch {
    let (reason, field, remedy) = match kind {
        Kind::Certificate => ("NoCertManager", "ingress.tls", "cert-manager"),
        _ => ("NoGatewayAPI", "ingress.gateway", "the Gateway API's CRDs"),
    };
    let (name, version) = (kind.name(), kind.resource().api_version);
    let message = format!("{field}: the cluster has no {name} in {version}; install {remedy}");
    Hitch::fault(reason, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rejection_shows_that_the_proxy_is_still_at_work() {
        let route = serde_json::from_value(json!({"metadata": {"name": "bad"}})).unwrap();
        let mut route = Seen::new(Kind::HttpRoute, route);
        let (watches, key) = (Watches::default(), ObjectKey::new("default", "bad"));
        let (start, ingress) = (Instant::now(), Ingress::default());
        watches.note(Kind::HttpRoute, &key, &route, true);
        sleep(Duration::from_secs(3)).await;
        route.standing = Standing::Refused("NoMatchingListenerHostname".into());
        watches.note(Kind::HttpRoute, &key, &route, true);
        assert_eq!(
            watches.served_at(&route, start, &ingress),
            Instant::now() + ingress.settle()
        );
    }
}
