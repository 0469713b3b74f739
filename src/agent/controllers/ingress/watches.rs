//! Watches each kind of object that a route needs, from the moment that a server first needs it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DynamicObject, ListParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use parking_lot::Mutex;
use roadstead_model::resources::game_server::SERVER_LABEL;
use roadstead_model::resources::server_spec::Ingress;
use roadstead_platform::cluster::{ObjectKey, REQUEST_TIMEOUT, SharedCache, with_deadline};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::backlog::ProxyBacklog;
use super::desired::DesiredRoute;
use super::observed::{Acceptance, Kind, ObservedObject};
use super::plan::{ObservedRoute, RouteBlocker};

/// How often a kind that the cluster lacks is asked for.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Watches {
    kinds: [Watched; Kind::ALL.len()],
    /// The names of the slices with a ready endpoint, by their Service's uid.
    endpoints: Mutex<HashMap<String, HashSet<String>>>,
    backlog: Mutex<ProxyBacklog>,
}

#[derive(Default)]
struct Watched {
    needed: CancellationToken,
    cache: SharedCache<ObservedObject>,
    /// Why the kind cannot be listed.
    absence: Mutex<Option<RouteBlocker>>,
}

impl Watches {
    /// Runs until dropped. `changed` hears of the server concerned, or of `None` if any may be.
    pub async fn follow(&self, client: &Client, changed: &(dyn Fn(Option<ObjectKey>) + Sync)) {
        let each = Kind::ALL.map(|kind| self.follow_kind(kind, client, changed));
        futures::future::join_all(each).await;
    }

    /// Gives `None` while a first list is still on its way.
    pub fn view(
        &self,
        key: &ObjectKey,
        desired: &DesiredRoute,
    ) -> Option<Result<ObservedRoute, RouteBlocker>> {
        let certificates = (!desired.certificates.is_empty()).then_some(Kind::Certificate);
        let kinds = [Kind::Service, Kind::EndpointSlice, desired.route_kind];
        let needed = Vec::from_iter(kinds.into_iter().chain(certificates).map(|it| self.of(it)));
        needed.iter().for_each(|it| it.needed.cancel());
        if let Some(blocker) = needed.iter().find_map(|it| it.absence.lock().clone()) {
            return Some(Err(blocker));
        }
        if !needed.iter().all(|it| it.cache.is_listed()) {
            return None;
        }
        let service = self.of(Kind::Service).cache.get(key);
        let has_endpoint = |it: &Arc<ObservedObject>| self.endpoints.lock().contains_key(&it.uid);
        let certificate = |name: &String| {
            let key = ObjectKey::new(&key.namespace, name);
            let observed = self.of(Kind::Certificate).cache.get(&key);
            observed.map_or(Acceptance::Unanswered, |it| it.acceptance.clone())
        };
        Some(Ok(ObservedRoute {
            has_endpoint: service.as_ref().is_some_and(has_endpoint),
            service,
            route: self.of(desired.route_kind).cache.get(key),
            certificates: desired.certificates.iter().map(certificate).collect(),
        }))
    }

    pub fn served_at(&self, route: &ObservedObject, moment: Instant, ingress: &Ingress) -> Instant {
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
        while let Err(failure) = with_deadline(REQUEST_TIMEOUT, api.list(&params)).await {
            // An outage of the API server must not cause working servers to be withheld.
            let absence = match failure.code {
                Some(404) => Some(missing(kind)),
                Some(403) => Some(RouteBlocker::fault("RouteRefused", failure.message)),
                _ => None,
            };
            if absence.is_some() && watched.absence.lock().is_none() {
                *watched.absence.lock() = absence;
                changed(None);
            }
            sleep(LOOK_AGAIN).await;
        }
        let follow = watched.cache.follow(
            api,
            Config::default().labels(SERVER_LABEL),
            |object| ObservedObject::new(kind, object),
            |key, observed| {
                self.note(kind, key, observed, watched.cache.get(key).is_some());
                changed(Some(ObjectKey::new(&key.namespace, &observed.server)));
            },
        );
        let announce = async {
            watched.cache.listed().await;
            *watched.absence.lock() = None;
            changed(None);
        };
        tokio::join!(follow, announce);
    }

    fn note(&self, kind: Kind, key: &ObjectKey, observed: &ObservedObject, exists: bool) {
        match (kind, &observed.controller) {
            (Kind::EndpointSlice, Some(service)) => {
                let mut endpoints = self.endpoints.lock();
                let slices = endpoints.entry(service.clone()).or_default();
                match exists && observed.acceptance == Acceptance::Good {
                    true => slices.insert(key.name.clone()),
                    false => slices.remove(&key.name),
                };
                if slices.is_empty() {
                    endpoints.remove(service);
                }
            }
            (Kind::Ingress | Kind::HttpRoute, _) => {
                let (mut backlog, now) = (self.backlog.lock(), Instant::now());
                match &observed.acceptance {
                    _ if !exists => backlog.is_gone(key),
                    Acceptance::Unanswered => backlog.waits(key, observed.proxy(), now),
                    Acceptance::Good | Acceptance::Refused(_) => backlog.is_answered(key, now),
                }
            }
            _ => {}
        }
    }
}

fn missing(kind: Kind) -> RouteBlocker {
    let (reason, field, remedy) = match kind {
        Kind::Certificate => ("NoCertManager", "ingress.tls", "cert-manager"),
        _ => ("NoGatewayAPI", "ingress.gateway", "the Gateway API's CRDs"),
    };
    let (name, version) = (kind.name(), kind.resource().api_version);
    let message = format!("{field}: the cluster has no {name} in {version}; install {remedy}");
    RouteBlocker::fault(reason, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rejection_shows_that_the_proxy_is_still_at_work() {
        let route = serde_json::from_value(json!({"metadata": {"name": "bad"}})).unwrap();
        let mut route = ObservedObject::new(Kind::HttpRoute, route);
        let (watches, key) = (Watches::default(), ObjectKey::new("default", "bad"));
        let (start, ingress) = (Instant::now(), Ingress::default());
        watches.note(Kind::HttpRoute, &key, &route, true);
        sleep(Duration::from_secs(3)).await;
        route.acceptance = Acceptance::Refused("NoMatchingListenerHostname".into());
        watches.note(Kind::HttpRoute, &key, &route, true);
        assert_eq!(
            watches.served_at(&route, start, &ingress),
            Instant::now() + ingress.settle()
        );
    }
}
