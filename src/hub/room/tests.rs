use futures::future::{self, join_all};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

use super::*;
use crate::allocation::Reason;
use crate::api::Counted;
use crate::hub::contact::Contact;
use crate::hub::directory::{Federation, Profile};
use crate::hub::link::Keeper;
use crate::proto::v1;

type Answer = fn(RoomRequest) -> Option<Result<Room, Status>>;

/// Its estimator hangs where `answer` gives `None`.
fn site(name: &str, answer: Answer) -> Site {
    let contact = Contact::new(Keeper::new(name.into(), Gauge::default()).link());
    let ask: Ask = Arc::new(move |request| match answer(request) {
        Some(reply) => Box::pin(future::ready(reply)),
        None => Box::pin(future::pending()),
    });
    *contact.estimator.ask.lock() = Some(ask);
    *contact.estimated_at.lock() = Some(Instant::now());
    let profile = Profile {
        name: name.into(),
        ..Default::default()
    };
    let contact = Arc::new(contact);
    Site { profile, contact }
}

fn fits(fits: u32) -> Option<Result<Room, Status>> {
    Some(Ok(Room {
        fits,
        ..Default::default()
    }))
}

fn federation(sites: impl IntoIterator<Item = Site>) -> Federation {
    let members = sites
        .into_iter()
        .map(|it| (it.profile.name.clone(), Arc::new(it)));
    Federation {
        members: members.collect(),
        ..Default::default()
    }
}

async fn arena(federation: &Federation) -> Vec<v1::MemberEstimate> {
    let counted = Counted::Fleet("arena".into());
    report(federation, "games", &counted).await.unwrap().members
}

#[tokio::test(start_paused = true)]
async fn a_hung_estimator_spoils_only_its_own_count() {
    let sound = (1..10).map(|number| site(&format!("m{number}"), |_| fits(7)));
    let federation = federation(sound.chain([site("hung", |_| None)]));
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
        federation.members["hung"].contact.estimator.close();
    }
}

#[tokio::test]
async fn a_member_is_asked_in_its_own_namespace_or_not_at_all() {
    let mut sites =
        ["mapped", "other"].map(|name| site(name, |it| fits((it.namespace == "theirs").into())));
    sites[0].profile.spec.namespaces = Some([("games".into(), "theirs".into())].into());
    sites[1].profile.spec.namespaces = Some([("studio".into(), "games".into())].into());
    let members = arena(&federation(sites)).await;
    assert_eq!(
        Vec::from_iter(members.iter().map(|it| (&*it.cluster, it.fits))),
        [("mapped", Some(1))]
    );
}

#[tokio::test]
async fn a_fleet_is_missing_only_if_every_member_says_so() {
    let without = || site("eu", |_| Some(Err(Status::not_found(""))));
    let counted = Counted::Fleet("arena".into());
    let missing = report(&federation([without()]), "games", &counted).await;
    assert_eq!(missing.unwrap_err().reason, Reason::NotFound);

    let away = site("us", |_| Some(Err(Status::failed_precondition("away"))));
    let members = arena(&federation([without(), away])).await;
    let told = members.iter().map(|it| (it.fits, &*it.limited_by));
    assert_eq!(Vec::from_iter(told), [(None, "noFleet"), (None, "unknown")]);
}

#[tokio::test(start_paused = true)]
async fn one_namespace_cannot_take_every_place() {
    let site = site("eu", |it| fits(1).filter(|_| it.namespace == "quiet"));
    let namespaces = ["busy"; MAX_OPEN_QUERIES].into_iter().chain(["quiet"]);
    let mut answers = join_all(namespaces.map(|it| site.room(it, Subject::Fleet("arena")))).await;
    assert_eq!(answers.pop().unwrap().unwrap().fits, 1);
    let refused = Err(Unknown::Unavailable(
        "too many estimates are in progress".into(),
    ));
    assert_eq!(
        answers.iter().filter(|it| **it == refused).count(),
        MAX_OPEN_QUERIES / 2
    );
}
