use std::sync::Arc;

use futures::future::{self, join_all};
use prometheus_client::metrics::gauge::Gauge;
use roadstead_api::EstimateSubject;
use roadstead_model::allocation::Reason;
use roadstead_model::routing::MemberProfile;
use roadstead_proto::v1;
use tokio::time::Instant;

use super::*;
use crate::members::connection::MemberConnection;
use crate::members::directory::Federation;
use crate::members::link::LinkConnector;
use crate::members::room_client::{GetRoom, MAX_OPEN_QUERIES};

type Answer = fn(RoomRequest) -> Option<Result<Room, Status>>;

/// Its estimator hangs where `answer` gives `None`.
fn member(name: &str, answer: Answer) -> RegisteredMember {
    let connection =
        MemberConnection::new(LinkConnector::new(name.into(), Gauge::default()).link());
    let get_room: GetRoom = Arc::new(move |request| match answer(request) {
        Some(reply) => Box::pin(future::ready(reply)),
        None => Box::pin(future::pending()),
    });
    *connection.estimator.get_room.lock() = Some(get_room);
    *connection.estimated_at.lock() = Some(Instant::now());
    let profile = MemberProfile {
        name: name.into(),
        ..Default::default()
    };
    let connection = Arc::new(connection);
    RegisteredMember {
        profile,
        connection,
    }
}

fn fits(fits: u32) -> Option<Result<Room, Status>> {
    Some(Ok(Room {
        fits,
        ..Default::default()
    }))
}

fn federation(members: impl IntoIterator<Item = RegisteredMember>) -> Federation {
    let members = members
        .into_iter()
        .map(|it| (it.profile.name.clone(), Arc::new(it)));
    Federation {
        members: members.collect(),
        ..Default::default()
    }
}

async fn arena(federation: &Federation) -> Vec<v1::MemberEstimate> {
    let counted = EstimateSubject::Fleet("arena".into());
    report(federation, "games", &counted).await.unwrap().members
}

#[tokio::test(start_paused = true)]
async fn a_hung_estimator_spoils_only_its_own_count() {
    let sound = (1..10).map(|number| member(&format!("m{number}"), |_| fits(7)));
    let federation = federation(sound.chain([member("hung", |_| None)]));
    // Only until the stream has missed its heartbeats does anybody wait at all.
    for wait in [DEADLINE, Duration::ZERO] {
        let started = Instant::now();
        let members = arena(&federation).await;
        assert_eq!(started.elapsed(), wait);
        let (hung, others) = members.split_first().unwrap();
        assert_eq!((hung.fits, &*hung.limited_by), (None, "unknown"));
        assert_eq!(hung.age, Some(DEADLINE.into()));
        assert_eq!(
            Vec::from_iter(others.iter().map(|it| it.fits)),
            [Some(7); 9]
        );
        federation.members["hung"].connection.estimator.close();
    }
}

#[tokio::test]
async fn a_member_is_asked_in_its_own_namespace_or_not_at_all() {
    let mut members =
        ["mapped", "other"].map(|name| member(name, |it| fits((it.namespace == "theirs").into())));
    members[0].profile.spec.namespaces = Some([("games".into(), "theirs".into())].into());
    members[1].profile.spec.namespaces = Some([("studio".into(), "games".into())].into());
    let members = arena(&federation(members)).await;
    assert_eq!(
        Vec::from_iter(members.iter().map(|it| (&*it.cluster, it.fits))),
        [("mapped", Some(1))]
    );
}

#[tokio::test]
async fn a_fleet_is_missing_only_if_every_member_says_so() {
    let without = || member("eu", |_| Some(Err(Status::not_found(""))));
    let counted = EstimateSubject::Fleet("arena".into());
    let missing = report(&federation([without()]), "games", &counted).await;
    assert_eq!(missing.unwrap_err().reason, Reason::NotFound);

    let away = member("us", |_| Some(Err(Status::failed_precondition("away"))));
    let members = arena(&federation([without(), away])).await;
    let told = members.iter().map(|it| (it.fits, &*it.limited_by));
    assert_eq!(Vec::from_iter(told), [(None, "noFleet"), (None, "unknown")]);
}

#[tokio::test(start_paused = true)]
async fn one_namespace_cannot_take_every_place() {
    let member = member("eu", |it| fits(1).filter(|_| it.namespace == "quiet"));
    let namespaces = ["busy"; MAX_OPEN_QUERIES].into_iter().chain(["quiet"]);
    let mut answers =
        join_all(namespaces.map(|it| member.room(it, RoomSubject::Fleet("arena")))).await;
    assert_eq!(answers.pop().unwrap().unwrap().fits, 1);
    let refused = Err(RoomError::Unavailable(
        "too many estimates are in progress".into(),
    ));
    assert_eq!(
        answers.iter().filter(|it| **it == refused).count(),
        MAX_OPEN_QUERIES / 2
    );
}
