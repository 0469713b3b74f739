use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use roadstead_model::allocation::Reason;
use roadstead_model::allocation::wire::write_time;
use roadstead_model::routing::MemberProfile;
use roadstead_platform::telemetry::Ops;
use roadstead_proto::v1::r#match::State;
use roadstead_proto::v1::{Decision, ListMatchesRequest, Match};
use tokio_util::task::AbortOnDropHandle;

use super::args::Limits;
use super::audit::compare;
use super::expiry::{Expiry, fair_share, heads};
use super::list::{self, Position};
use super::record::{current, from_member, merge};
use super::watch::{Cursor, Log};
use super::writer::Writer;
use crate::metrics::Metrics;
use crate::store::memory::MemoryEtcd;
use crate::store::{Endpoints, Keyspace, ops};

const LIMITS: Limits = Limits {
    age: Duration::from_secs(3600),
    bytes: u64::MAX,
    store_bytes: u64::MAX,
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + second).unwrap()
}

/// `what` is a state, or the outcome of an ending or of a refusal.
fn news(id: &str, start: i64, what: &str) -> Match {
    let (state, outcome) = match (State::from_str_name(what), Reason::from_name(what)) {
        (Some(state), _) => (state, ""),
        (_, Some(_)) => (State::Refused, what),
        _ => (State::Ended, what),
    };
    Match {
        request_id: id.into(),
        namespace: "games".into(),
        state: state.into(),
        outcome: outcome.into(),
        cluster: "eu".into(),
        game_server: format!("server-{start}"),
        start_time: Some(write_time(at(start))),
        ..Match::default()
    }
}

fn what(record: &Match) -> &str {
    match &*record.outcome {
        "" => record.state().as_str_name(),
        outcome => outcome,
    }
}

#[test]
fn a_record_only_moves_forward() {
    let timeless = |what| Match {
        start_time: None,
        ..news("m", 1, what)
    };
    let foreign = Match {
        cluster: "us".into(),
        ..news("m", 1, "CRASHED")
    };
    for (known, new, expected) in [
        ("HELD", news("m", 1, "ALLOCATED"), Some("ALLOCATED")),
        ("ALLOCATED", news("m", 1, "HELD"), None),
        ("ALLOCATED", news("m", 1, "RECLAIMED"), Some("RECLAIMED")),
        ("ALLOCATED", news("m", 2, "RECLAIMED"), None),
        ("ALLOCATED", news("m", 2, "UNREACHABLE"), None),
        ("ALLOCATED", foreign, None),
        ("ALLOCATED", timeless("CRASHED"), Some("CRASHED")),
        ("CRASHED", timeless("CRASHED"), None),
        ("CRASHED", timeless("ALLOCATED"), Some("ALLOCATED")),
        ("CRASHED", news("m", 1, "ALLOCATED"), None),
        ("CRASHED", news("m", 1, "UNKNOWN"), None),
        ("CRASHED", news("m", 2, "NO_CAPACITY"), Some("NO_CAPACITY")),
        ("UNKNOWN", news("m", 1, "CRASHED"), Some("CRASHED")),
        ("UNKNOWN", news("m", 1, "ALLOCATED"), Some("ALLOCATED")),
    ] {
        let merged = merge([&news("m", 1, known)].into_iter(), &new, at(9));
        assert_eq!(merged.as_ref().map(what), expected, "{known} {new:?}");
    }
}

#[test]
fn a_get_prefers_a_live_match_that_a_hub_gave_out_and_then_the_newest() {
    let given = Match {
        decision: Some(Decision::default()),
        ..news("m", 1, "HELD")
    };
    let (crashed, refused) = (news("m", 3, "CRASHED"), news("m", 2, "NO_CAPACITY"));
    for (records, expected) in [
        (vec![crashed.clone(), refused], "CRASHED"),
        (vec![crashed, news("m", 2, "ALLOCATED")], "ALLOCATED"),
        (vec![news("m", 2, "ALLOCATED"), given], "HELD"),
    ] {
        assert_eq!(what(current(&records).unwrap()), expected);
    }
}

#[test]
fn failed_retries_and_an_orphan_do_not_hide_the_real_match() {
    let real = |what| Match {
        decision: Some(Decision::default()),
        ..news("m", 2, what)
    };
    let until = |end, record| Match {
        end_time: Some(write_time(at(end))),
        ..record
    };
    for (refused_at, expected) in [(3, "CRASHED"), (10, "DEADLINE")] {
        let records = [news("m", refused_at, "DEADLINE"), until(9, real("CRASHED"))];
        assert_eq!(what(current(&records).unwrap()), expected);
    }
    let refusals = [6, 5, 4, 3].map(|start| news("m", start, "DEADLINE"));
    assert!(merge(refusals[1..].iter(), &news("m", 7, "DEADLINE"), at(9)).is_some());
    assert!(merge(refusals.iter(), &news("m", 7, "DEADLINE"), at(9)).is_none());
    for (end, is_recorded) in [(1, true), (5, false)] {
        let elsewhere = Match {
            cluster: "us".into(),
            ..until(end, news("m", 0, "HOLD_EXPIRED"))
        };
        assert_eq!(
            merge([&real("ALLOCATED")].into_iter(), &elsewhere, at(9)).is_some(),
            is_recorded
        );
    }
}

#[test]
fn a_member_reports_only_its_own_servers_and_only_so_much() {
    let mut member = MemberProfile {
        name: "us".into(),
        ..Default::default()
    };
    member.spec.namespaces = Some([("hubs-name".into(), "games".into())].into());
    let report = Match {
        log_tail: "é".repeat(9000) + "end",
        annotations: [("a", 9000), ("b", 1)]
            .map(|(key, size)| (key.into(), "x".repeat(size)))
            .into(),
        decision: Some(Decision::default()),
        ..news("m", 1, "NEW_KIND")
    };
    let kept = from_member(&member, report, at(2)).unwrap();
    assert_eq!(
        (&*kept.namespace, &*kept.cluster, what(&kept)),
        ("hubs-name", "us", "UNKNOWN")
    );
    assert!(kept.log_tail.len() <= 4096 && kept.log_tail.ends_with("éend"));
    assert!(kept.decision.is_none() && kept.annotations.keys().eq(["b"]));
    let elsewhere = Match {
        namespace: "other".into(),
        ..news("m", 1, "CRASHED")
    };
    for bad in [
        elsewhere,
        news("a/b", 1, "CRASHED"),
        news("m", 1, "NO_CAPACITY"),
        news("m", 9000, "HELD"),
    ] {
        assert_eq!(from_member(&member, bad, at(2)), None);
    }
}

#[test]
fn an_audit_finds_what_the_records_lack_and_what_is_over() {
    let recorded = [
        ("same", "ALLOCATED"),
        ("committed", "HELD"),
        ("over", "HELD"),
        ("timeless", "ALLOCATED"),
    ];
    let recorded = recorded.map(|(id, what)| news(id, 1, what));
    let mut live = ["same", "committed", "missing", "timeless"]
        .map(|id| news(id, 1, "ALLOCATED"))
        .to_vec();
    live[3].start_time = None;
    live.push(news("young", 99, "ALLOCATED"));
    let ids = |all: Vec<Match>| Vec::from_iter(all.into_iter().map(|it| it.request_id)).join(" ");
    let (lacking, over) = compare(recorded.into(), live, at(100));
    assert_eq!([ids(lacking), ids(over)], ["committed missing", "over"]);
}

#[test]
fn only_the_largest_namespaces_give_way() {
    for (sizes, expected) in [
        (vec![10, 90], u64::MAX),
        (vec![500, 10], 90),
        (vec![70, 10, 50], 45),
    ] {
        assert_eq!(fair_share(sizes, 100), expected);
    }
}

/// Two replicas' writers on one model of etcd.
struct World {
    etcd: Arc<MemoryEtcd>,
    store: Keyspace,
    writers: [Arc<Writer>; 2],
    _work: [AbortOnDropHandle<()>; 2],
}

impl World {
    fn new() -> Self {
        let etcd = Arc::new(MemoryEtcd::default());
        let guard = Arc::new(ops::has_revision("identity", 0));
        let store = Keyspace {
            endpoints: Arc::new(Endpoints::new(
                vec![etcd.clone()],
                Metrics::new(&Ops::new()).store,
            )),
            prefix: "/r".into(),
            guard: Arc::new(move || Some(guard.clone())),
        };
        let writers =
            [(); 2].map(|()| Arc::new(Writer::new(store.clone(), LIMITS, Default::default())));
        let run =
            |it: Arc<Writer>| AbortOnDropHandle::new(tokio::spawn(async move { it.run().await }));
        Self {
            _work: writers.clone().map(run),
            etcd,
            store,
            writers,
        }
    }

    /// Follows the tokens to the end.
    async fn list(&self, query: ListMatchesRequest) -> Vec<Match> {
        let query = ListMatchesRequest {
            namespace: "games".into(),
            page_size: query.page_size.max(1),
            ..query
        };
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            let page = list::page(&self.store, &query, Position::parse(&token).unwrap())
                .await
                .unwrap();
            assert!(page.0.len() == query.page_size as usize || page.1.is_empty());
            all.extend(page.0);
            token = page.1;
            if token.is_empty() {
                return all;
            }
        }
    }

    async fn expire(&self, bytes: u64, after: SignedDuration) {
        let expiry = Expiry {
            store: self.store.clone(),
            limits: Limits { bytes, ..LIMITS },
            size: Default::default(),
        };
        expiry.pass(Timestamp::now() + after).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn news_in_any_order_gives_the_same_lists_and_a_log_that_resumes_anywhere() {
    for seed in 0..10 {
        let (world, random) = (World::new(), &mut StdRng::seed_from_u64(seed));
        let log = Log::new(world.store.clone());
        let begin = log.end("games").await.unwrap();
        let (mut all, mut expected) = (Vec::new(), Vec::new());
        for number in 0..150 {
            // Many begin at the same moment, and a few long before.
            let start = random
                .random_range(0..40_i64)
                .pow(random.random_range(1..5));
            let (id, fleet) = (
                format!("m{number}"),
                ["a", "b", "c"].choose(random).unwrap(),
            );
            let life = [
                "HELD",
                "ALLOCATED",
                ["CRASHED", "COMPLETED"].choose(random).unwrap(),
            ];
            let life = life[..random.random_range(1..=3)].iter().map(|what| Match {
                fleet: (*fleet).into(),
                ..news(&id, -start, what)
            });
            all.extend(life.clone().chain(life));
            expected.extend(all.last().cloned());
        }
        all.shuffle(random);
        let (first, second) = all.split_at(all.len() / 2);
        tokio::join!(
            world.writers[0].store(first.to_vec()),
            world.writers[1].store(second.to_vec())
        );

        expected.sort_by_key(|it| (-it.start_time.unwrap().seconds, it.request_id.clone()));
        for (fleet, state, outcome) in [
            ("", "", ""),
            ("b", "", ""),
            ("", "HELD", ""),
            ("a", "ENDED", "CRASHED"),
            ("x", "", ""),
        ] {
            let query = ListMatchesRequest {
                fleet: fleet.into(),
                state: state.into(),
                outcome: outcome.into(),
                page_size: random.random_range(1..30),
                ..Default::default()
            };
            let passes = |it: &&Match| {
                it.fleet.contains(fleet)
                    && it.state().as_str_name().contains(state)
                    && it.outcome.contains(outcome)
            };
            let wanted = Vec::from_iter(expected.iter().filter(passes).cloned());
            assert_eq!(world.list(query.clone()).await, wanted, "{seed} {query:?}");
        }

        let (end, mut cursor, mut seen) = (log.end("games").await.unwrap(), begin, BTreeMap::new());
        while cursor != end {
            let changes = log.follow("games", cursor).await.unwrap().unwrap();
            let mut changes = changes.take(random.random_range(1..20));
            while cursor != end
                && let Some(change) = changes.next().await
            {
                let record = change.r#match.unwrap();
                let before = seen.insert(record.request_id.clone(), record.clone());
                assert!(
                    before.is_none_or(|it| it.state < record.state),
                    "{seed} {record:?}"
                );
                cursor = Cursor::parse(&change.cursor).unwrap();
            }
        }
        expected.sort_by_key(|it| it.request_id.clone());
        assert_eq!(Vec::from_iter(seen.into_values()), expected, "{seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn ended_records_expire_by_size_and_by_age_and_leave_nothing() {
    let world = World::new();
    let (writer, log) = (&world.writers[0], Log::new(world.store.clone()));
    let begin = log.end("games").await.unwrap();
    let small = Match {
        namespace: "small".into(),
        ..news("small", 0, "CRASHED")
    };
    writer.store([small, news("long", 0, "ALLOCATED")]).await;
    for number in 1..=100 {
        let id = format!("m{number}");
        writer.store([news(&id, number, "ALLOCATED")]).await;
        writer.store([news(&id, number, "COMPLETED")]).await;
    }
    let sizes = async || {
        Vec::from_iter(
            heads(&world.store)
                .await
                .unwrap()
                .iter()
                .map(|it| it.1.bytes),
        )
    };
    let (full, end) = (sizes().await, log.end("games").await.unwrap());
    world.expire(1, SignedDuration::ZERO).await;
    assert_eq!(sizes().await, full, "watchers have had no time");

    world
        .expire(full[0] / 2, SignedDuration::from_mins(1))
        .await;
    let (half, kept) = (sizes().await, world.list(Default::default()).await);
    assert!(half[0] + half[1] <= full[0] / 2 && half[1] == full[1]);
    assert!((45..=50).contains(&kept.len()), "{}", kept.len());
    assert_eq!(
        [&kept[0].request_id, &kept[kept.len() - 1].request_id],
        ["m100", "long"]
    );
    let refusal = async |namespace, cursor| {
        log.follow(namespace, cursor)
            .await
            .unwrap()
            .err()
            .map(|it| it.reason)
    };
    assert_eq!(refusal("games", begin).await, Some(Reason::CursorExpired));
    assert_eq!(refusal("small", begin).await, Some(Reason::CursorExpired));

    let later = SignedDuration::from_hours(2);
    world.expire(u64::MAX, later).await;
    assert_eq!(
        world.list(Default::default()).await,
        [news("long", 0, "ALLOCATED")]
    );
    assert_eq!(refusal("games", end).await, None, "it has missed nothing");
    writer.store([news("long", 0, "COMPLETED")]).await;
    world.expire(u64::MAX, later).await;
    assert_eq!(sizes().await, [0, 0]);
    assert_eq!(
        world.etcd.keys(),
        ["/r/history/heads/games", "/r/history/heads/small"]
    );
}
