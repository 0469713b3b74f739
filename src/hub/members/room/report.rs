//! Gathers every member's count for a caller.

use futures::future::join_all;
use roadstead_api::EstimateSubject;
use roadstead_model::allocation::{Error, Reason};
use roadstead_proto::v1;

use super::{Room, RoomError, RoomSubject};
use crate::members::directory::{Federation, RegisteredMember};
use crate::members::estimate::Freshness;

pub async fn report(
    federation: &Federation,
    namespace: &str,
    counted: &EstimateSubject,
) -> Result<v1::EstimateResponse, Error> {
    let (subject, fleet) = match counted {
        EstimateSubject::Fleet(name) => (RoomSubject::Fleet(name), Some(name.as_str())),
        EstimateSubject::Pod(text) => (RoomSubject::Pod(text), None),
    };
    let registered_members: Vec<&RegisteredMember> =
        federation.members.values().map(|it| &**it).collect();
    let queries: Vec<_> = registered_members
        .iter()
        .map(|it| it.room(namespace, subject))
        .collect();
    let (mut members, mut may_exist) = (Vec::new(), false);
    for (registered, answer) in registered_members.iter().zip(join_all(queries).await) {
        may_exist |= !matches!(answer, Err(RoomError::NoSuchFleet | RoomError::NotServed));
        let count = match answer {
            Ok(room) => known(room, fleet.is_some()),
            Err(RoomError::NotServed) => continue,
            // A fleet's template is each member's own, but a pod is the caller's.
            Err(RoomError::Invalid(problem)) if fleet.is_none() => {
                let (field, problem) = problem.split_once(": ").unwrap_or(("pod", &problem));
                return Err(Error::invalid(field, problem));
            }
            Err(why) => v1::MemberEstimate {
                limited_by: if why == RoomError::NoSuchFleet {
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
            cluster: registered.profile.name.clone(),
            ready: fleet.and_then(|fleet| ready(registered, namespace, fleet)),
            age: registered.connection.estimate_age().map(Into::into),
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

fn ready(registered: &RegisteredMember, namespace: &str, fleet: &str) -> Option<u32> {
    let namespace = registered.profile.spec.member_namespace(namespace)?;
    let estimate = registered.connection.estimate.read();
    let own = estimate
        .fleet_counts()
        .find(|it| (it.namespace, it.name) == (namespace, fleet));
    (estimate.freshness() == Freshness::Fresh).then(|| own.map_or(0, |it| it.ready))
}
