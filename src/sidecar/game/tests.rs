//! The game's side against an agent that is only a stored server.

use futures::FutureExt;
use proptest::prelude::*;
use roadstead_model::resources::counters;
use roadstead_model::sdk::{CounterChange, LEVEL, ListChange, apply_call};
use roadstead_proto::sidecar as wire;
use tokio::time::Instant;

use super::*;

struct Agent(GameServer);

impl Agent {
    fn with_seats(count: i64, capacity: i64) -> Self {
        let mut server = GameServer::default();
        server.enter(State::Ready);
        server.metadata.generation = Some(1);
        let counter = counters::Counter { count, capacity };
        server.status_mut().counters.insert("seats".into(), counter);
        Self(server)
    }

    fn change<T>(&mut self, edit: impl FnOnce(&mut GameServer) -> T) -> T {
        self.0.metadata.generation = self.0.metadata.generation.map(|it| it + 1);
        edit(&mut self.0)
    }

    fn sell_seat(&mut self) {
        self.change(|it| it.status_mut().counters.get_mut("seats").unwrap().count += 1);
    }

    /// A request has a seat in the counter `seats` and the list `players`.
    fn with_a_buyer() -> Self {
        let server = serde_json::json!({"metadata": {"generation": 1}, "spec": {}, "status": {
            "state": "Allocated",
            "counters": {"seats": {"count": 1, "capacity": 2}},
            "lists": {"players": {"values": ["a"], "capacity": 2}},
            "claims": [{"requestId": "a", "fingerprint": "", "seats": {
                "counters": {"seats": {"added": 1}},
                "lists": {"players": {"added": ["a"]}},
            }}],
        }});
        Self(serde_json::from_value(server).unwrap())
    }

    /// Gives the request one seat, if there is one, as the allocator would.
    fn sell_to(&mut self, request: usize, held: bool) {
        if self.0.status().counters["seats"].available() > 0 {
            self.sell_seat();
            let claim = serde_json::json!({
                "requestId": request.to_string(),
                "fingerprint": "",
                "generation": self.0.metadata.generation,
                "hold": held.then(|| serde_json::json!({"expires": Timestamp::MAX})),
                "seats": {"counters": {"seats": {"added": 1}}},
            });
            (self.0.status_mut().claims).push(serde_json::from_value(claim).unwrap());
        }
    }

    fn greet(&self, game: &Game) {
        let progress = CallProgress {
            level: LEVEL,
            ..CallProgress::default()
        };
        self.report(game, progress);
    }

    fn report(&self, game: &Game, mut progress: CallProgress) {
        progress.holds_seats = self.0.holds().next().is_some();
        game.report(self.0.as_game_sees_it(), true, &progress);
    }

    /// Stores what is waiting, and gives the acknowledgement.
    fn store(&mut self, game: &Game) -> CallProgress {
        let mut progress = CallProgress {
            level: LEVEL,
            ..CallProgress::default()
        };
        while let Some(call) = game.call_after(progress.handled).now_or_never() {
            let sequence = call.sequence;
            if let Some(Err(why)) = self.change(|server| apply_call(server, &call)) {
                let reason = why.to_string();
                progress.refusals.push(wire::Refusal { sequence, reason });
            }
            progress.handled = sequence;
        }
        progress
    }

    fn serve(&mut self, game: &Game) {
        let progress = self.store(game);
        self.report(game, progress);
    }
}

fn game() -> Game {
    Game::new(CancellationToken::new(), None)
}

fn add(diff: i64) -> Action {
    Action::Counter(CounterChange {
        name: "seats".into(),
        diff,
        ..CounterChange::default()
    })
}

fn count(server: &GameServer) -> i64 {
    server.status().counters["seats"].count
}

#[derive(Clone, Debug)]
enum Step {
    Call(i64),
    Sell,
    Serve,
    LoseReply,
    LaggingReport,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => prop_oneof![-3..0_i64, 1..4_i64].prop_map(Step::Call),
        1 => Just(Step::Sell),
        1 => Just(Step::Serve),
        1 => Just(Step::LoseReply),
        1 => Just(Step::LaggingReport),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_change_counts_once(steps in prop::collection::vec(step(), 0..40)) {
        let folder = tempfile::tempdir().unwrap();
        let start = || Game::new(CancellationToken::new(), Some(folder.path().join("calls")));
        let (mut game, mut agent) = (start(), Agent::with_seats(500, 1000));
        let lagging = Agent(agent.0.clone());
        agent.greet(&game);
        let (mut expected, mut unreported) = (500, 0);
        for step in steps {
            match step {
                Step::Call(diff) => {
                    game.submit(add(diff)).unwrap();
                    expected += diff;
                }
                Step::Sell => {
                    agent.sell_seat();
                    (expected, unreported) = (expected + 1, unreported + 1);
                }
                Step::Serve => {
                    agent.serve(&game);
                    unreported = 0;
                }
                Step::LoseReply => drop(agent.store(&game)),
                Step::LaggingReport => lagging.greet(&game),
                Step::Restart => {
                    game = start();
                    agent.greet(&game);
                    unreported = 0;
                }
            }
            prop_assert_eq!(count(&game.known_server().unwrap()), expected - unreported);
        }
        agent.serve(&game);
        prop_assert_eq!(count(&agent.0), expected);
        prop_assert_eq!(game.pending_calls.get(), 0);
    }

    /// At worst, the sidecar grants every call that it would grant in an outage.
    #[test]
    fn seats_that_the_game_or_a_caller_was_promised_are_never_taken_back(
        steps in prop::collection::vec(0..8u8, 0..40),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let start = || Game::new(CancellationToken::new(), Some(folder.path().join("calls")));
        let (mut game, mut agent) = (start(), Agent::with_seats(0, 4));
        agent.0.enter(State::Allocated);
        let lagging = Agent(agent.0.clone());
        agent.greet(&game);
        let (mut granted, mut told) = (0, std::collections::BTreeSet::new());
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                0 | 1 if !game.sync_state.borrow().is_contested(&add(1)) => {
                    granted += i64::from(game.submit(add(1)).is_ok());
                }
                2 | 3 => agent.sell_to(number, step == 3),
                4 => agent.greet(&game),
                5 => agent.serve(&game),
                6 => drop(agent.store(&game)),
                7 => {
                    game = start();
                    lagging.greet(&game);
                }
                _ => {}
            }
            let claims = agent.0.live_claims().iter();
            let confirmed = claims.filter(|it| it.generation <= Some(game.confirmed()));
            told.extend(confirmed.map(|it| it.request_id.clone()));
            prop_assert!(granted + told.len() as i64 <= 4);
        }
        agent.serve(&game);
        let claims = agent.0.live_claims();
        prop_assert!(told.iter().all(|id| claims.iter().any(|it| it.request_id == *id)));
        prop_assert!(claims.iter().all(|it| it.generation <= Some(game.confirmed())));
        prop_assert_eq!(count(&agent.0), granted + claims.len() as i64);
    }
}

#[tokio::test(start_paused = true)]
async fn a_seat_that_was_sold_meanwhile_is_not_granted() {
    let (game, mut agent) = (game(), Agent::with_seats(0, 1));
    agent.greet(&game);
    agent.sell_seat();
    let slow_agent = async {
        sleep(Duration::from_secs(5)).await;
        agent.serve(&game);
    };
    let (outcome, ()) = tokio::join!(game.change(add(1)), slow_agent);
    assert!(outcome.unwrap_err().to_string().contains("out of range"));
    assert_eq!(count(&game.known_server().unwrap()), 1);
    assert_eq!(game.overruled_calls.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_outage_holds_up_a_game_once_and_an_overruled_call_is_counted() {
    let (game, mut agent) = (game(), Agent::with_seats(0, 3));
    agent.greet(&game);
    game.detach();
    let began = Instant::now();
    for _ in 0..3 {
        game.change(add(1)).await.unwrap();
    }
    assert!(game.change(add(1)).await.is_err());
    assert_eq!(began.elapsed(), Duration::from_secs(1));

    agent.sell_seat();
    agent.serve(&game);
    assert_eq!((count(&agent.0), game.overruled_calls.get()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn seats_that_requests_buy_are_not_granted_in_an_outage_and_do_not_leak() {
    let join = Action::List(ListChange {
        name: "players".into(),
        add: Some("b".into()),
        ..ListChange::default()
    });
    for (action, other) in [(add(1), join.clone()), (join, add(1))] {
        let (game, mut agent) = (game(), Agent::with_a_buyer());
        let before = agent.0.status().clone();
        agent.greet(&game);
        game.detach();
        let began = Instant::now();
        for action in [action.clone(), other] {
            assert_eq!(game.change(action).await, Err(CallError::SeatNotConfirmed));
        }
        assert_eq!(
            (began.elapsed().as_secs(), game.pending_calls.get()),
            (1, 1)
        );

        agent.serve(&game);
        agent.serve(&game);
        let after = agent.0.status();
        assert_eq!(
            (&after.counters, &after.lists),
            (&before.counters, &before.lists)
        );

        let (outcome, ()) = tokio::join!(game.change(action), async { agent.serve(&game) });
        assert_eq!((outcome, game.pending_calls.get()), (Ok(()), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unconfirmed_seat_is_not_freed_if_it_was_refused_or_the_count_was_set() {
    for sold in [true, false] {
        let (game, mut agent) = (game(), Agent::with_a_buyer());
        agent.greet(&game);
        assert_eq!(game.change(add(1)).await, Err(CallError::SeatNotConfirmed));
        match sold {
            true => agent.sell_seat(),
            false => game.queue(Action::Counter(CounterChange {
                name: "seats".into(),
                count: Some(2),
                ..CounterChange::default()
            })),
        }
        agent.serve(&game);
        assert_eq!((count(&agent.0), game.pending_calls.get()), (2, 0));
        assert_eq!(game.overruled_calls.get(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn allocate_succeeds_only_once_stored_and_its_wait_is_a_sign_of_life() {
    let (game, mut agent) = (game(), Agent::with_seats(0, 1));
    agent.greet(&game);
    let midway = async {
        sleep(MAX_WAIT / 2).await;
        game.take_ping()
    };
    let waited = tokio::join!(game.allocate(), midway);
    assert_eq!(waited, (Err(CallError::NotStored), true));
    assert!(!game.take_ping());
    assert_eq!(game.known_server().unwrap().state(), State::Ready);

    // The game gives up, and its Ready must free the match that it began itself.
    game.ready();
    agent.serve(&game);
    assert_eq!(agent.0.state(), State::Ready);

    let (outcome, ()) = tokio::join!(game.allocate(), async { agent.serve(&game) });
    assert_eq!((outcome, agent.0.state()), (Ok(()), State::Allocated));
}

#[tokio::test(start_paused = true)]
async fn a_reservation_ends_in_a_later_sidecar_unless_it_has_no_limit() {
    for (seconds, ends) in [(60, true), (0, false), (-1, false), (i64::MAX, false)] {
        let (first, mut agent) = (game(), Agent::with_seats(0, 1));
        agent.greet(&first);
        let (outcome, ()) = tokio::join!(first.reserve(seconds), async { agent.serve(&first) });
        assert_eq!((outcome, agent.0.state()), (Ok(()), State::Reserved));

        let second = game();
        agent.greet(&second);
        let _ = timeout(Duration::from_secs(30), second.end_reservations()).await;
        assert_eq!(second.pending_calls.get(), 0);
        let _ = timeout(Duration::from_secs(61), second.end_reservations()).await;
        agent.serve(&second);
        assert_eq!(agent.0.state() == State::Ready, ends, "{seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_agent_gets_only_the_calls_that_it_knows() {
    let (game, Agent(server)) = (game(), Agent::with_seats(1, 2));
    let (key, value) = ("mode".into(), "duel".into());
    game.change(Action::Label { key, value }).await.unwrap();
    game.ready();
    game.report(server.clone(), true, &CallProgress::default());
    assert_eq!(game.change(add(1)).await, Err(CallError::AgentTooOld));

    let call = game.call_after(0).await;
    assert!(matches!(call.action, Action::Ready { .. }));
    let progress = CallProgress {
        handled: call.sequence,
        ..CallProgress::default()
    };
    game.report(server, true, &progress);
    assert_eq!(game.pending_calls.get(), 0);
    assert_eq!(game.overruled_calls.get(), 1);
}

#[test]
fn a_broken_journal_does_not_stop_the_game() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("garbled"), "{").unwrap();
    for name in ["garbled", "no/such/folder"] {
        let game = Game::new(CancellationToken::new(), Some(folder.path().join(name)));
        game.ready();
        assert_eq!(game.pending_calls.get(), 1);
    }
}
