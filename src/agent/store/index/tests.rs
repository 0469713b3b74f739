use std::cell::Cell;
use std::cmp::Reverse;

use kube::ResourceExt;
use proptest::prelude::*;
use proptest::sample::select;
use roadstead_model::allocation::{
    Counter, CounterSelector, Order, Priority, Request, Scheduling, Selector, ServerState,
};
use roadstead_model::fixtures::{request, seeded, server};
use roadstead_model::resources::game_server::{FLEET_LABEL, Hold, State};

use super::search::Search;
use super::*;

type Servers = BTreeMap<ServerKey, GameServer>;

fn any_server() -> impl Strategy<Value = GameServer> {
    use State::*;
    let state = select(vec![
        Starting, Ready, Ready, Ready, Held, Reserved, Allocated, Allocated, Shutdown,
    ]);
    let seats = prop::option::weighted(0.8, 0..4i64);
    let claims = prop::collection::btree_set(0..4i64, 0..4);
    let rank = (0..3i64, 0..2u8, select(vec!["arena", "lobby"]), 0..10u8);
    (0..16u16, state, rank, seats, claims).prop_map(|(number, state, rank, seats, claims)| {
        let (node, mode, fleet, withheld) = rank;
        let mut server = server(&format!("s{number}"), state);
        server.labels_mut().insert("mode".into(), mode.to_string());
        server.labels_mut().insert(FLEET_LABEL.into(), fleet.into());
        let status = server.status_mut();
        status.node_name = format!("node-{node}");
        status.node_created = Timestamp::from_second(100 + node % 2).ok();
        status.withheld = (withheld == 0).then(|| "NodeCordoned".into());
        status.ports[0].port = 7000 + number;
        let counter = seats.map(|count| ("seats".into(), Counter { count, capacity: 3 }));
        status.counters.extend(counter);
        status.claims.extend(claims.into_iter().map(|id| Claim {
            request_id: format!("{number}-{id}"),
            hold: (id > 1).then(|| Hold {
                expires: Timestamp::from_second(id).unwrap(),
                ..Hold::default()
            }),
            ..Claim::default()
        }));
        server
    })
}

fn any_request() -> impl Strategy<Value = Request> {
    let selector = (
        select(ServerState::ALL.to_vec()),
        any::<bool>(),
        prop::option::of(0..3i64),
    );
    let selector = selector.prop_map(|(state, by_mode, free_seats)| {
        let free_seats = free_seats.map(|min_available| CounterSelector {
            min_available,
            ..Default::default()
        });
        Selector {
            state,
            match_labels: BTreeMap::from_iter(by_mode.then(|| ("mode".into(), "1".into()))),
            counters: BTreeMap::from_iter(
                free_seats.map(|free_seats| ("seats".into(), free_seats)),
            ),
            ..Selector::default()
        }
    });
    (
        prop::collection::vec(selector, 1..3),
        prop::option::of(select(Scheduling::ALL.to_vec())),
        prop::option::of(select(Order::ALL.to_vec())),
        any::<bool>(),
    )
        .prop_map(|(selectors, scheduling, order, by_fleet)| Request {
            selectors,
            scheduling,
            priorities: Vec::from_iter(order.map(|order| Priority {
                key: "seats".into(),
                order,
                ..Priority::default()
            })),
            fleet: by_fleet.then(|| "arena".into()),
            ..request("match")
        })
}

fn build(servers: &Servers) -> Index {
    let mut index = Index::default();
    for (key, server) in servers {
        index.replace(key, None, Some(server));
    }
    index
}

/// `arena` is Distributed, and sets the label `build`. The revisions' names give their preference.
struct Rules;

impl FleetRules for Rules {
    fn scheduling(&self, fleet: &str) -> Scheduling {
        match fleet {
            "arena" => Scheduling::Distributed,
            _ => Scheduling::default(),
        }
    }

    fn preference(&self, _: &str, revision: &str, _: &Selector) -> Preference {
        match revision {
            "outdated" => Preference::Outdated,
            "kept" => Preference::KeptForOthers,
            _ => Preference::Preferred,
        }
    }

    fn sets_label(&self, _: &str, key: &str) -> bool {
        key == "build"
    }
}

#[test]
fn strangers_get_the_new_revision_and_a_picked_match_is_reached_wherever_it_is() {
    let make = |(name, revision, state, label): (&str, &str, State, &str)| {
        let mut server = roadstead_model::fixtures::shared_server(name, 8);
        server.spec.revision = Some(revision.into());
        server.status_mut().state = Some(state);
        server.status_mut().withheld = (name == "cordoned").then(|| "NodeCordoned".into());
        let labels = server.metadata.labels.get_or_insert_default();
        labels.insert(label.into(), "x".into());
        (ServerKey::of(&server), server)
    };
    let lobby = ("lobby", "outdated", State::Allocated, "party");
    let twin = ("twin", "outdated", State::Allocated, "party");
    let built = ("lobby", "outdated", State::Allocated, "build");
    let cordoned = ("cordoned", "new", State::Allocated, "party");
    let old = ("a", "outdated", State::Ready, "build");
    let (new, kept) = (
        ("b", "new", State::Ready, "build"),
        ("c", "kept", State::Ready, "build"),
    );
    for (all, label, picked_only, expected) in [
        (vec![old, new], None, false, Some("b")),
        (vec![lobby, new], None, false, Some("b")),
        (vec![lobby, old], None, false, Some("lobby")),
        (vec![kept, cordoned], None, false, None),
        (vec![lobby, new], Some("party"), false, Some("lobby")),
        (vec![lobby, twin, new], Some("party"), false, Some("b")),
        (vec![built, new], Some("build"), false, Some("b")),
        (vec![cordoned, new], Some("party"), false, Some("cordoned")),
        (vec![lobby, new], Some("party"), true, Some("lobby")),
        (vec![lobby, new], None, true, None),
    ] {
        let mut request = Request {
            picked_only,
            ..roadstead_model::fixtures::seat("a")
        };
        let wanted = label.map(|it| (it.to_owned(), "x".to_owned()));
        request.selectors[0].match_labels.extend(wanted);
        let servers = Servers::from_iter(all.iter().copied().map(make));
        let mut index = Index::default();
        (servers.iter()).for_each(|(key, it)| index.replace(key, None, Some(it)));
        let chosen = choose(&index, &servers, &request).0.map(|it| it.name);
        assert_eq!(
            chosen.as_deref(),
            expected,
            "{all:?} {label:?} {picked_only}"
        );
    }
}

/// `s3` cannot be used. Also counts the servers that were looked at.
fn choose(index: &Index, servers: &Servers, request: &Request) -> (Option<ServerKey>, u32) {
    let looks = Cell::new(0);
    let search = Search {
        request,
        fleets: &Rules,
        server: &|key| {
            looks.set(looks.get() + 1);
            servers.get(key)
        },
        usable: &|key, _| key.name != "s3",
    };
    let best = search.best(index).cloned();
    (best, looks.get())
}

/// The documented order, by brute force.
fn scan(servers: &Servers, request: &Request) -> Option<ServerKey> {
    let node = |server: &GameServer| server.status().node_name.clone();
    let beside = |server: &GameServer, counts: fn(&GameServer) -> bool| {
        (servers
            .values()
            .filter(|it| node(it) == node(server) && counts(it)))
        .count()
    };
    let busy = |server| beside(server, |it| !it.state().is_idle() && !it.state().is_final());
    let ready = |server| Reverse(beside(server, GameServer::is_available));
    let free_seats =
        |server: &GameServer| server.status().counters.get("seats").map(|it| 3 - it.count);
    let priority = |server| match request.priorities.first().map(|it| it.order) {
        None => 0,
        Some(Order::Ascending) => free_seats(server).unwrap_or(99),
        Some(Order::Descending) => free_seats(server).map_or(99, |free_seats| -free_seats),
    };
    request.selectors.iter().find_map(|selector| {
        let joins = selector.state == ServerState::Allocated;
        let has_room = |it: &GameServer| {
            (selector.counters.values()).all(|wanted| free_seats(it) >= Some(wanted.min_available))
        };
        let matching: Vec<&GameServer> = (servers.values())
            .filter(|it| {
                if joins {
                    it.is_joinable()
                } else {
                    it.is_available()
                }
            })
            .filter(|it| request.fleet.is_none() || it.fleet() == Some("arena"))
            .filter(|it| selector.match_labels.is_empty() || it.labels()["mode"] == "1")
            .collect();
        let picks_one = !selector.match_labels.is_empty() && matching.len() == 1;
        let matching = Vec::from_iter(matching.into_iter().filter(|it| !joins || has_room(it)));
        let of_fleets = match matching.iter().all(|it| it.fleet() == Some("arena")) {
            true => Scheduling::Distributed,
            false => Scheduling::Packed,
        };
        let usable = (matching.into_iter())
            .filter(|it| has_room(it) && it.name_any() != "s3")
            .filter(|it| picks_one || it.status().withheld.is_none());
        let best = match request.scheduling.unwrap_or(of_fleets) {
            Scheduling::Packed => {
                usable.min_by_key(|&it| (Reverse(busy(it)), ready(it), priority(it), node(it)))
            }
            Scheduling::Distributed => usable.min_by_key(|&it| {
                (
                    priority(it),
                    it.live_claims().len(),
                    busy(it),
                    ready(it),
                    node(it),
                )
            }),
            Scheduling::NewestNode => usable.min_by_key(|&it| {
                let age = Reverse(it.status().node_created);
                (age, priority(it), Reverse(busy(it)), ready(it), node(it))
            }),
        };
        best.map(ServerKey::of)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_index_agrees_with_a_scan(
        steps in prop::collection::vec((any_server(), 0..6u8, any_request()), 1..40),
    ) {
        let (mut index, mut servers) = (Index::default(), Servers::new());
        for (server, dice, request) in steps {
            let key = ServerKey::of(&server);
            let before = match dice {
                0 => servers.remove(&key),
                _ => servers.insert(key.clone(), server),
            };
            index.replace(&key, before.as_ref(), servers.get(&key));
            prop_assert_eq!(choose(&index, &servers, &request).0, scan(&servers, &request));
        }
        prop_assert_eq!(index, build(&servers));
    }
}

#[test]
fn only_servers_that_nothing_holds_up_are_queued_for_the_control_plane() {
    let servers = [("", None), ("", Some("Unschedulable")), ("node-1", None)];
    let servers = servers.iter().enumerate().map(|(number, (node, reason))| {
        let mut server = server(&format!("s{number}"), State::Starting);
        server.status_mut().node_name = (*node).into();
        server.status_mut().reason = reason.map(Into::into);
        (ServerKey::of(&server), server)
    });
    let index = build(&servers.collect());
    let fleet_counts = index
        .fleet_counts(&FleetKey::new("default", "arena"))
        .unwrap();
    assert_eq!(
        [
            fleet_counts.queued("arena-1"),
            fleet_counts.queued("arena-2")
        ],
        [1, 0]
    );
}

#[test]
fn a_plain_request_looks_at_one_server() {
    let servers = (0..500).map(|number| {
        let mut server = server(&format!("r{number}"), State::Ready);
        server.status_mut().node_name = format!("node-{}", number % 20);
        (ServerKey::of(&server), server)
    });
    let servers = servers.collect();
    let index = build(&servers);
    for scheduling in Scheduling::ALL.map(Some) {
        let request = Request {
            scheduling,
            ..request("match")
        };
        let (best, looks) = choose(&index, &servers, &request);
        assert_eq!((best.is_some(), looks), (true, 1));
    }
}
