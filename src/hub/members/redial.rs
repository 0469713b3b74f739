//! Chooses when and where to dial next, among addresses that change.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::sync::watch;
use tokio::time::sleep;

const MIN_PAUSE: Duration = Duration::from_millis(20);
/// The pause between dials grows to this, and jitter can double it.
const MAX_PAUSE: Duration = Duration::from_millis(500);

pub struct Redial<A> {
    addresses: watch::Receiver<Vec<A>>,
    /// This starts at random, so that replicas spread over the addresses.
    position: usize,
    dials: usize,
    pauses: ExponentialBackoff,
}

impl<A: Clone + PartialEq> Redial<A> {
    pub fn new(addresses: watch::Receiver<Vec<A>>) -> Self {
        Self {
            addresses,
            position: rand::random::<u16>().into(),
            dials: 0,
            pauses: pauses(),
        }
    }

    /// Returns a copy that goes on from the same address with a backoff of its own.
    pub fn fork(&self) -> Self {
        Self {
            position: self.position,
            ..Self::new(self.addresses.clone())
        }
    }

    /// Backs off, unless this is the first dial, and waits until there is an address.
    pub async fn next(&mut self) -> A {
        if self.dials > 0 {
            sleep(self.pauses.next().unwrap_or(MAX_PAUSE)).await;
        }
        self.dials += 1;
        self.position += 1;
        let position = self.position;
        let pick = |all: watch::Ref<'_, Vec<A>>| all[position % all.len()].clone();
        let known = self.addresses.wait_for(|all| !all.is_empty()).await;
        let Ok(address) = known.map(pick) else {
            return std::future::pending().await;
        };
        address
    }

    /// The last dial led to a working connection, so the backoff starts over.
    pub fn worked(&mut self) {
        self.dials = 1;
        self.pauses = pauses();
    }

    /// Only the first failure in a row deserves a warning.
    pub fn is_first_failure(&self) -> bool {
        self.dials == 1
    }

    /// Returns when `address` is no longer listed.
    pub async fn withdrawn(&mut self, address: &A) {
        let unlisted = self.addresses.wait_for(|all| !all.contains(address));
        if unlisted.await.is_err() {
            std::future::pending().await
        }
    }
}

fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(MIN_PAUSE)
        .with_max_delay(MAX_PAUSE)
        .with_jitter()
        .without_max_times()
        .build()
}
