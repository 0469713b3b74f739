//! The forwarder against members in memory. The clock is paused, so times are exact.

mod failover;
mod request_ids;
mod revocation;
mod world;

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use self::world::*;
use crate::allocation::{Reason, Request};

const SECOND: Duration = Duration::from_secs(1);

async fn timed<T>(call: impl Future<Output = T>) -> (T, Duration) {
    let started = Instant::now();
    (call.await, started.elapsed())
}

fn for_fleet(request_id: &str, fleet: &str) -> Request {
    Request {
        fleet: Some(fleet.into()),
        ..request(request_id)
    }
}
