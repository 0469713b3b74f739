//! Answers the calls that only look, from what this replica has seen.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::timeout;

use super::directory::{Directory, Federation, Site};
use super::estimate::Outlook;
use super::hints::{Hint, Hints};
use super::page::Activity;
use super::room;
use super::route::{self, Health};
use super::status::{self, Sighting};
use crate::allocation::{Error, Reason, Request};
use crate::api::{Counted, Overview, Scope};
use crate::proto::v1;

/// These keep a status that is polled from crowding out the estimators' other work.
const MAX_COUNTS: usize = 256;
const CONCURRENT_COUNTS: usize = 8;
const COUNTING: Duration = Duration::from_secs(1);

pub struct HubOverview {
    directory: Directory,
    hints: Hints,
    activity: Activity,
}

impl HubOverview {
    pub fn new(directory: Directory, hints: Hints, activity: Activity) -> Self {
        Self {
            directory,
            hints,
            activity,
        }
    }
}

#[tonic::async_trait]
impl Overview for HubOverview {
    fn namespaces(&self) -> BTreeSet<String> {
        let federation = self.directory.borrow().clone();
        let fleets = sightings(&federation).into_iter().flat_map(|it| it.fleets);
        let with_policy = federation.policies.keys().map(|key| key.0.clone());
        fleets.map(|it| it.namespace).chain(with_policy).collect()
    }

    fn status(&self, scope: &Scope) -> v1::FederationStatus {
        let federation = self.directory.borrow().clone();
        let policies = (federation.policies.iter())
            .map(|((namespace, name), policy)| (&**namespace, &**name, &policy.spec));
        status::report(sightings(&federation), policies, scope, Timestamp::now())
    }

    async fn add_fits(&self, fleets: &mut [v1::FleetStatus]) {
        let federation = self.directory.borrow().clone();
        let mut counts = Vec::new();
        for fleet in fleets.iter_mut().take(MAX_COUNTS) {
            counts.push(count_fits(&federation, fleet));
        }
        let mut counts = stream::iter(counts).buffer_unordered(CONCURRENT_COUNTS);
        // What is not counted in time stays unknown.
        let _ = timeout(COUNTING, async { while counts.next().await.is_some() {} }).await;
    }

    async fn estimate(
        &self,
        namespace: &str,
        counted: &Counted,
    ) -> Result<v1::EstimateResponse, Error> {
        let federation = self.directory.borrow().clone();
        room::report(&federation, namespace, counted).await
    }

    fn activity(&self, scope: &Scope) -> serde_json::Value {
        self.activity.report(scope)
    }

    fn explain(&self, request: &Request) -> Result<v1::Explanation, Error> {
        let (federation, key) = (self.directory.borrow().clone(), request.key());
        let places: Vec<_> = federation.places(&key).collect();
        let holders: Vec<String> = (places.iter().zip(self.hints.of(&key, &places)))
            .filter(|(_, hint)| *hint <= Hint::Hold)
            .map(|(place, _)| place.member().to_owned())
            .collect();
        let observe = |member: &str| {
            let Some(place) = places.iter().find(|place| place.member() == member) else {
                return (Outlook::Unknown, Health::Down);
            };
            let contact = place.contact();
            let outlook = (contact.estimate.read()).outlook(&place.key.namespace, request);
            (outlook, contact.health())
        };
        let (name, namespace) = (&request.policy, &request.namespace);
        let route = match federation.policy(namespace, name) {
            Some(policy) => route::route(request, &policy.spec, federation.profiles(), observe),
            // A retry gets its server even if the policy has since been deleted.
            None if !holders.is_empty() => route::Route::default(),
            None => {
                let message =
                    format!("AllocationPolicy {name} in namespace {namespace} does not exist");
                return Err(Error::new(Reason::NoPolicy, message));
            }
        };
        let region = |member: &str| {
            let site = federation.members.get(member);
            site.map_or_else(String::new, |site| site.profile.spec.region.clone())
        };
        Ok(v1::Explanation {
            request_id: key.request_id.clone(),
            policy: name.clone(),
            holders,
            ..route::explain(&route, region)
        })
    }
}

async fn count_fits(federation: &Federation, fleet: &mut v1::FleetStatus) {
    if let Some(site) = federation.members.get(&fleet.cluster) {
        let subject = room::Subject::Fleet(&fleet.name);
        let room = site.room(&fleet.namespace, subject).await;
        fleet.fits = room.ok().map(|it| it.fits);
    }
}

fn sightings(federation: &Federation) -> Vec<Sighting<'_>> {
    federation.members.values().map(|it| sight(it)).collect()
}

fn sight(Site { profile, contact }: &Site) -> Sighting<'_> {
    let (health, estimate_age) = (contact.health(), contact.estimate_age());
    let estimate = contact.estimate.read();
    let counted = estimate.fleet_counts().filter(|_| !profile.duplicate);
    let fleets = counted.filter_map(|counts| {
        Some(v1::FleetStatus {
            namespace: profile.hub_namespace(counts.namespace)?.to_owned(),
            name: counts.name.to_owned(),
            cluster: profile.name.clone(),
            ready: Some(counts.ready),
            allocated: Some(counts.allocated),
            room: Some(counts.room),
            fits: None,
        })
    });
    let fleets = fleets.collect();
    Sighting {
        profile,
        health,
        knowledge: estimate.knowledge(),
        estimate_age,
        fleets,
    }
}
