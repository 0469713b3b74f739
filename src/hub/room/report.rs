//! Gathers every member's count for a caller.

use futures::future::join_all;

use super::{Room, Subject, Unknown};
use crate::allocation::{Error, Reason};
use crate::api::Counted;
use crate::hub::directory::{Federation, Site};
use crate::hub::estimate::Knowledge;
use crate::proto::v1;

pub async fn report(
    federation: &Federation,
    namespace: &str,
    counted: &Counted,
) -> Result<v1::EstimateResponse, Error> {
    let (subject, fleet) = match counted {
        Counted::Fleet(name) => (Subject::Fleet(name), Some(name.as_str())),
        Counted::Pod(text) => (Subject::Pod(text), None),
    };
    let sites: Vec<&Site> = federation.members.values().map(|it| &**it).collect();
    let queries: Vec<_> = sites.iter().map(|it| it.room(namespace, subject)).collect();
    let (mut members, mut may_exist) = (Vec::new(), false);
    for (site, answer) in sites.iter().zip(join_all(queries).await) {
        may_exist |= !matches!(answer, Err(Unknown::NoSuchFleet | Unknown::NotServed));
        let count = match answer {
            Ok(room) => known(room, fleet.is_some()),
            Err(Unknown::NotServed) => continue,
            // A fleet's template is each member's own, but a pod is the caller's.
            Err(Unknown::Invalid(problem)) if fleet.is_none() => {
                let (field, problem) = problem.split_once(": ").unwrap_or(("pod", &problem));
                return Err(Error::invalid(field, problem));
            }
            Err(why) => v1::MemberEstimate {
                limited_by: if why == Unknown::NoSuchFleet {
                    "noFleet"
                } else {
                    "unknown"
                }
                .into(),
                message: why.to_string(),
                ..Default::default()
            },
        };
        members.push(v1::MemberEstimate {
            cluster: site.profile.name.clone(),
            ready: fleet.and_then(|fleet| ready(site, namespace, fleet)),
            age: site.contact.estimate_age().map(Into::into),
            ..count
        });
    }
    match fleet.filter(|_| !may_exist) {
        Some(fleet) => {
            let message = format!("no member has the fleet {fleet} in the namespace {namespace}");
            Err(Error::new(Reason::NotFound, message))
        }
        None => Ok(v1::EstimateResponse { members }),
    }
}

fn known(room: Room, is_fleet: bool) -> v1::MemberEstimate {
    v1::MemberEstimate {
        fits: Some(room.fits),
        limited_by: room.limited_by,
        message: room.message,
        upper_bound: !room.unmodelled.is_empty(),
        unmodelled: room.unmodelled,
        with_more_nodes: room.with_more_nodes,
        unlimited_with_more_nodes: room.with_more_nodes.is_none(),
        below_max_replicas: room.below_max_replicas,
        reserved: room.reserved,
        stuck: is_fleet.then_some(room.stuck),
        nodes: room.nodes,
        ..Default::default()
    }
}

fn ready(site: &Site, namespace: &str, fleet: &str) -> Option<u32> {
    let namespace = site.profile.spec.member_namespace(namespace)?;
    let estimate = site.contact.estimate.read();
    let own = estimate
        .fleet_counts()
        .find(|it| (it.namespace, it.name) == (namespace, fleet));
    (estimate.knowledge() == Knowledge::Fresh).then(|| own.map_or(0, |it| it.ready))
}
