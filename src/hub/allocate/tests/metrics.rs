use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_call_is_counted_once_even_if_its_caller_hangs_up() {
    let (_eu, _us, hub) = world(2, 0).await;
    let counts = || {
        let outcomes = [None, Some(Reason::Deadline), Some(Reason::NoCapacity)];
        outcomes.map(|failure| hub.metrics.allocations(failure))
    };
    hub.allocate("served").await;
    assert_eq!(counts(), [1, 0, 0]);

    let hasty = timeout(ROUND_TRIP / 2, hub.allocate("hasty"));
    assert!(hasty.await.is_err());
    assert_eq!(counts(), [1, 1, 0]);

    let waiting = Request {
        wait_for_capacity: true,
        ..request("waiting")
    };
    let waiting = timeout(ROUND_TRIP / 2, hub.send(waiting, TIMEOUT));
    assert!(waiting.await.is_err());
    assert_eq!(counts(), [1, 1, 1]);
}
