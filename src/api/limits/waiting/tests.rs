use std::collections::HashMap;

use futures::future::join_all;
use parking_lot::Mutex;
use roadstead_model::allocation::CounterAction;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const ROUND_TRIP: Duration = Duration::from_millis(10);

/// A member in memory. The request id `stuck` is never answered once it has been refused.
#[derive(Default)]
struct Stock {
    ready: Mutex<HashMap<String, u32>>,
    served: Mutex<Vec<String>>,
    /// A request with less time than this is refused.
    needs: Mutex<Duration>,
    asked: Mutex<HashMap<String, Vec<Instant>>>,
}

#[tonic::async_trait]
impl Allocator for Stock {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        let Operation::Allocate(request) = operation else {
            unreachable!()
        };
        let id = request.request_id;
        let is_retry = self.asked.lock().contains_key(&id);
        (self.asked.lock().entry(id.clone()).or_default()).push(Instant::now());
        if id == "stuck" && is_retry {
            std::future::pending::<()>().await;
        }
        sleep(ROUND_TRIP).await;
        if Instant::now() + *self.needs.lock() > deadline {
            return Err(Error::new(Reason::Overloaded, "busy"));
        }
        let (mut ready, mut served) = (self.ready.lock(), self.served.lock());
        if !served.contains(&id) {
            let seats = request
                .counters
                .get("seats")
                .map_or(1, |it| it.change as u32);
            let ready = ready.entry(request.fleet.unwrap()).or_default();
            let left = ready.checked_sub(seats).filter(|_| !request.behind_others);
            *ready = left.ok_or(Error::new(Reason::NoCapacity, "full"))?;
            served.push(id);
        }
        Ok(Allocation::default())
    }
}

struct Shop {
    stock: Arc<Stock>,
    queue: Arc<WaitingAllocator>,
    bell: watch::Sender<()>,
}

type Call = JoinHandle<Result<(), Reason>>;

fn patient(id: impl ToString) -> Request {
    Request {
        namespace: "games".into(),
        request_id: id.to_string(),
        fleet: Some("arena".into()),
        wait_for_capacity: true,
        ..Request::default()
    }
}

fn hurried(id: &str) -> Request {
    Request {
        wait_for_capacity: false,
        ..patient(id)
    }
}

impl Shop {
    fn new() -> Self {
        let (stock, (bell, capacity)) = (Arc::<Stock>::default(), watch::channel(()));
        let queue = Arc::new(WaitingAllocator::new(stock.clone(), capacity));
        Self { stock, queue, bell }
    }

    fn send(&self, request: Request) -> Call {
        let (queue, deadline) = (self.queue.clone(), Instant::now() + SECOND * 30);
        tokio::spawn(async move {
            let outcome = queue.allocate(request, deadline).await;
            outcome.map(drop).map_err(|error| error.reason)
        })
    }

    async fn line_up(&self, requests: impl IntoIterator<Item = Request>) -> Vec<Call> {
        let calls = requests.into_iter().map(|it| self.send(it)).collect();
        sleep(ROUND_TRIP * 5).await;
        calls
    }

    fn add_quietly(&self, fleet: &str, servers: u32) {
        *self.stock.ready.lock().entry(fleet.into()).or_default() += servers;
    }

    fn add(&self, fleet: &str, servers: u32) {
        self.add_quietly(fleet, servers);
        self.bell.send_replace(());
    }

    fn served(&self) -> String {
        self.stock.served.lock().join(" ")
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_to_come_is_served_first_and_one_who_left_holds_nothing() {
    let shop = Shop::new();
    let calls = shop.line_up((0..10).map(patient)).await;
    [0, 4, 9].iter().for_each(|&gone| calls[gone].abort());
    for _ in 0..10 {
        sleep(Duration::from_millis(730)).await;
        shop.add("arena", 1);
    }
    sleep(SECOND).await;
    assert_eq!(shop.served(), "1 2 3 5 6 7 8");
    assert_eq!(shop.queue.lines.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_front_is_woken_at_once_and_polls_if_nothing_wakes_it() {
    let shop = Shop::new();
    shop.line_up((0..2).map(patient)).await;
    shop.add("arena", 1);
    sleep(ROUND_TRIP * 2).await;
    assert_eq!(shop.served(), "0");

    sleep(ROUND_TRIP * 2).await;
    shop.add_quietly("arena", 1);
    drop(shop.bell);
    sleep(POLL + ROUND_TRIP).await;
    assert_eq!(*shop.stock.served.lock(), ["0", "1"]);
    assert!(shop.stock.asked.lock()["1"].len() <= 3);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_does_not_overtake_but_a_retry_gets_its_server() {
    let shop = Shop::new();
    shop.add("arena", 1);
    shop.line_up([hurried("old"), patient("first")]).await;
    shop.add_quietly("arena", 1);
    let calls = [hurried("new"), hurried("old")].map(|it| shop.send(it));
    shop.send(patient("second"));
    let outcomes: Vec<_> = join_all(calls).await.into_iter().flatten().collect();
    assert_eq!(outcomes, [Err(Reason::NoCapacity), Ok(())]);
    sleep(SECOND).await;
    assert_eq!(shop.served(), "old first");
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_behind_a_moving_line_gets_what_is_left() {
    for (servers, expected) in [(6, Ok(())), (4, Err(Reason::NoCapacity))] {
        let shop = Shop::new();
        shop.line_up((0..5).map(patient)).await;
        shop.add("arena", servers);
        sleep(ROUND_TRIP * 2).await;
        let started = Instant::now();
        assert_eq!(shop.send(hurried("new")).await.unwrap(), expected);
        assert!(started.elapsed() <= ROUND_TRIP * 6);
        assert!(shop.served().starts_with("0 1 2 3"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_blocked_kind_holds_up_no_other() {
    let shop = Shop::new();
    let (mut party, mut lobby) = (patient("party"), patient("lobby"));
    let four = CounterAction {
        change: 4,
        capacity: None,
    };
    party.counters.insert("seats".into(), four);
    lobby.fleet = Some("lobby".into());
    shop.line_up([party, lobby, patient("single")]).await;
    shop.add("arena", 1);
    sleep(ROUND_TRIP * 2).await;
    assert_eq!(shop.served(), "single");
}

#[tokio::test(start_paused = true)]
async fn a_front_that_is_stuck_is_passed() {
    let shop = Shop::new();
    shop.line_up([patient("stuck"), patient("next")]).await;
    shop.add("arena", 1);
    sleep(SLOW_TRY + ROUND_TRIP * 2).await;
    assert_eq!(shop.served(), "next");
}

#[tokio::test(start_paused = true)]
async fn one_who_times_out_behind_a_moving_line_is_not_told_that_members_are_full() {
    for request in [hurried("new"), patient("new")] {
        let shop = Shop::new();
        shop.line_up([patient("first")]).await;
        shop.add_quietly("arena", 10);
        shop.line_up([patient("stuck")]).await;
        shop.bell.send_replace(());
        sleep(ROUND_TRIP * 2).await;
        let deadline = Instant::now() + SLOW_TRY / 2;
        let outcome = shop.queue.allocate(request, deadline).await;
        assert_eq!(outcome.unwrap_err().reason, Reason::Overloaded);
        assert_eq!(shop.served(), "first");
    }
}

#[tokio::test(start_paused = true)]
async fn every_waiter_keeps_its_demand_alive_and_hears_full_at_its_deadline() {
    let (shop, started) = (Shop::new(), Instant::now());
    let outcomes = join_all(shop.line_up((0..3).map(patient)).await).await;
    assert!((outcomes.into_iter()).all(|it| it.unwrap() == Err(Reason::NoCapacity)));
    assert_eq!(started.elapsed(), SECOND * 30);
    for times in shop.stock.asked.lock().values() {
        assert!(times.len() >= 19);
        let times = [times.as_slice(), &[Instant::now()]].concat();
        assert!(times.windows(2).all(|it| it[1] - it[0] <= REMINDER * 2));
    }
}

/// Sends 30 requests a second for 25 s. Gives the time that each one that was served had left.
async fn time_left_under_load(shop: &Shop, timeout: Duration) -> Vec<Duration> {
    let calls = (0..750).map(async |id| {
        sleep(SECOND * id / 30).await;
        let deadline = Instant::now() + timeout;
        shop.queue.allocate(patient(id), deadline).await.ok()?;
        Some(deadline.saturating_duration_since(Instant::now()))
    });
    join_all(calls).await.into_iter().flatten().collect()
}

#[tokio::test(start_paused = true)]
async fn a_line_whose_front_keeps_timing_out_takes_every_server_that_comes() {
    let shop = Shop::new();
    let supply = async {
        sleep(SECOND * 5).await;
        shop.add("arena", 100);
    };
    let (served, ()) = tokio::join!(time_left_under_load(&shop, SECOND * 3), supply);
    assert_eq!(served.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn under_lasting_overload_no_server_goes_to_a_caller_who_is_about_to_time_out() {
    let shop = Shop::new();
    let supply = async {
        for _ in 0..200 {
            sleep(SECOND / 10).await;
            shop.add("arena", 1);
        }
    };
    let (served, ()) = tokio::join!(time_left_under_load(&shop, SECOND * 2), supply);
    assert_eq!(served.len(), 200);
    assert!(
        served.iter().all(|left| *left >= SECOND / 2 - ROUND_TRIP),
        "{served:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_line_moves_though_its_waiters_turn_late_faster_than_they_are_woken() {
    let shop = Shop::new();
    // Each round of the scheduler takes 5 ms, in which five requests arrive.
    for round in 0..1000 {
        for number in 0..5 {
            let (queue, deadline) = (shop.queue.clone(), Instant::now() + SECOND * 2);
            tokio::spawn(
                async move { queue.allocate(patient(round * 5 + number), deadline).await },
            );
        }
        if round == 600 {
            shop.add("arena", 100);
        }
        tokio::time::advance(Duration::from_millis(5)).await;
    }
    assert_eq!(shop.stock.served.lock().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_line_that_does_not_keep_up_is_served_by_a_member_that_needs_much_time() {
    let shop = Shop::new();
    *shop.stock.needs.lock() = SECOND * 3 / 2;
    let supply = async {
        sleep(SECOND * 5).await;
        shop.add("arena", 100);
    };
    let (served, ()) = tokio::join!(time_left_under_load(&shop, SECOND * 2), supply);
    assert_eq!(served.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_line_that_does_not_keep_up_refuses_most_of_a_flood_without_asking_the_member() {
    let shop = Shop::new();
    let calls = (0..5000).map(async |id| {
        sleep(SECOND * id / 1000).await;
        let began = Instant::now();
        let outcome = shop.queue.allocate(patient(id), began + SECOND * 2).await;
        (outcome.unwrap_err().reason, began.elapsed())
    });
    let outcomes = join_all(calls).await;
    let refused = (outcomes.iter()).filter(|it| **it == (Reason::Overloaded, Duration::ZERO));
    let asked = shop.stock.asked.lock().len();
    assert_eq!(refused.count() + asked, 5000);
    assert!((750..850).contains(&asked), "{asked}");
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_was_turned_away_is_let_in_again_once_there_are_servers() {
    let shop = Shop::new();
    let calls = (0..5000).map(async |id| {
        sleep(SECOND * id / 1000).await;
        let deadline = Instant::now() + SECOND * 2;
        shop.queue.allocate(patient(id), deadline).await.is_ok()
    });
    let supply = async {
        sleep(SECOND * 3).await;
        shop.add("arena", 5000);
    };
    let (served, ()) = tokio::join!(join_all(calls), supply);
    assert!(served[4000..].iter().all(|it| *it));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_late_but_alone_is_still_served() {
    let shop = Shop::new();
    let call = shop.send(patient("alone"));
    sleep(SECOND * 30 - MAX_TRY * 2).await;
    shop.add("arena", 1);
    assert_eq!(call.await.unwrap(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_at_once_spares_other_namespaces_and_drains_quickly() {
    let shop = Shop::new();
    let calls = shop.line_up((0..MAX_WAITING / 2).map(patient)).await;
    let started = Instant::now();
    let surplus = shop.send(patient("surplus")).await.unwrap();
    assert_eq!(
        (surplus, started.elapsed()),
        (Err(Reason::Overloaded), ROUND_TRIP)
    );

    let mut other = patient("other");
    other.namespace = "studio".into();
    let other = shop.line_up([other]).await.remove(0);
    assert!(!other.is_finished());

    shop.add("arena", MAX_WAITING as u32);
    assert!(
        join_all(calls)
            .await
            .into_iter()
            .all(|it| it.unwrap().is_ok())
    );
    assert!(started.elapsed() < ROUND_TRIP * 100);
    assert_eq!(other.await.unwrap(), Ok(()));
}
