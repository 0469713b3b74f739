//! The connection to a member's agent, and the pulse that tells dead from busy.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::{Stream, StreamExt};
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tokio_stream::wrappers::IntervalStream;

use super::redial::Redial;
use super::trust::Dialer;
use crate::allocation::{self, Allocation, Attempt, Key, Reason, Request};
use crate::api::member::{Client, Error, Member};
use crate::transport::pki::Identity;

const PING: Duration = Duration::from_millis(100);
/// Silence is counted in our own ticks, so a pause of this process is not held against a member.
const SILENCE_TICK: Duration = Duration::from_millis(50);
/// 750 ms, which leaves time to ask another member within a second.
const SILENT_TICKS: u32 = 15;
/// For TCP, TLS and the first pong, across an ocean.
const OPENING: Duration = Duration::from_secs(3);
/// After this, another connection may lead to a replica that does serve.
const NOT_SERVING: Duration = Duration::from_millis(500);

/// A remote agent as a [`Member`]. Its [`Keeper`] keeps it connected.
pub struct Link {
    client: RwLock<Option<Client>>,
    serving: watch::Receiver<bool>,
}

impl Link {
    fn client(&self) -> Result<Client, Error> {
        let client = self.client.read().clone();
        client.ok_or_else(|| allocation::Error::new(Reason::Unreachable, "not connected").into())
    }
}

#[tonic::async_trait]
impl Member for Link {
    async fn allocate(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error> {
        self.client()?.allocate(request, attempt).await
    }

    async fn get(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
        self.client()?.get(key, attempt).await
    }

    async fn release(&self, key: Key, sent: jiff::Timestamp) -> Result<Allocation, Error> {
        self.client()?.release(key, sent).await
    }

    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        self.client()?.revoke(key, attempt_id).await
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.clone()
    }
}

pub struct Keeper {
    member: String,
    link: Arc<Link>,
    serving: watch::Sender<bool>,
    up: Gauge,
}

impl Keeper {
    pub fn new(member: String, up: Gauge) -> Self {
        let (sender, serving) = watch::channel(false);
        let client = RwLock::default();
        Self {
            member,
            link: Arc::new(Link { client, serving }),
            serving: sender,
            up,
        }
    }

    pub fn link(&self) -> Arc<Link> {
        self.link.clone()
    }

    /// Never returns.
    pub async fn run(
        self,
        endpoints: watch::Receiver<Vec<String>>,
        mut dialer: watch::Receiver<Dialer>,
    ) {
        let mut redial = Redial::new(endpoints);
        let mut last_complaint = String::new();
        loop {
            let endpoint = redial.next().await;
            let credentials = dialer.borrow_and_update().clone();
            let mut served = false;
            let failure = tokio::select! {
                failure = self.hold(&endpoint, &credentials, &mut served) => failure,
                () = redial.withdrawn(&endpoint) => anyhow!("the endpoint is no longer listed"),
                // The old connection takes calls until the new one answers, so none fails.
                Ok(()) = dialer.changed() => continue,
            };
            self.set_serving(false);
            *self.link.client.write() = None;
            if served {
                redial.worked();
            }
            let (member, error) = (&self.member, format!("{failure:#}"));
            if served || error != last_complaint {
                tracing::warn!(member, endpoint, error, "the member is down");
            }
            last_complaint = error;
        }
    }

    /// Returns why the connection is of no more use.
    async fn hold(&self, endpoint: &str, dialer: &Dialer, served: &mut bool) -> anyhow::Error {
        let open = async {
            let agent = Identity::Agent(self.member.clone());
            let client = Client::new(dialer.dial(endpoint, &agent)?);
            let mut pongs = client.pulse(IntervalStream::new(ticks(PING))).await?;
            let first = pongs.next().await.context("the agent ended the pulse")?;
            *self.link.client.write() = Some(client);
            anyhow::Ok(futures::stream::iter([first]).chain(pongs))
        };
        let pongs = match timeout(OPENING, open).await {
            Ok(Ok(pongs)) => pongs,
            Ok(Err(error)) => return error,
            Err(_) => return anyhow!("no answer in {OPENING:?}"),
        };
        listen(pongs, |serving| {
            *served |= serving;
            self.set_serving(serving);
        })
        .await
    }

    fn set_serving(&self, serving: bool) {
        let changed =
            (self.serving).send_if_modified(|was| std::mem::replace(was, serving) != serving);
        self.up.set(serving.into());
        if changed && serving {
            tracing::info!(member = self.member, "the member is up");
        }
    }
}

/// Reports each pong until the pulse fails, and returns why it did.
async fn listen(
    mut pongs: impl Stream<Item = Result<bool, Error>> + Unpin,
    mut report: impl FnMut(bool),
) -> anyhow::Error {
    let mut clock = ticks(SILENCE_TICK);
    let mut silent_ticks = 0;
    let mut last_served = Instant::now();
    loop {
        let pong = tokio::select! {
            biased;
            pong = pongs.next() => pong,
            _ = clock.tick() => {
                silent_ticks += 1;
                if silent_ticks == SILENT_TICKS {
                    return anyhow!("no pong for {:?}", SILENCE_TICK * SILENT_TICKS);
                }
                continue;
            }
        };
        let serving = match pong {
            Some(Ok(serving)) => serving,
            Some(Err(error)) => return error.into(),
            None => return anyhow!("the agent ended the pulse"),
        };
        report(serving);
        silent_ticks = 0;
        if serving {
            last_served = Instant::now();
        } else if last_served.elapsed() >= NOT_SERVING {
            return anyhow!("the agent is not serving");
        }
    }
}

fn ticks(period: Duration) -> Interval {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pongs(count: usize, serving: bool) -> impl Stream<Item = Result<bool, Error>> + Unpin {
        let answers = IntervalStream::new(ticks(PING)).map(move |_| Ok(serving));
        answers.take(count).chain(futures::stream::pending())
    }

    #[tokio::test(start_paused = true)]
    async fn a_link_dies_of_silence_only() {
        let started = Instant::now();
        let failure = listen(pongs(100, true), |serving| assert!(serving)).await;
        assert_eq!(failure.to_string(), "no pong for 750ms");
        let silence = started.elapsed() - PING * 100;
        assert!((700..=750).contains(&silence.as_millis()), "{silence:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_does_not_serve_is_left_for_another() {
        let started = Instant::now();
        let failure = listen(pongs(100, false), |serving| assert!(!serving)).await;
        assert_eq!(failure.to_string(), "the agent is not serving");
        assert_eq!(started.elapsed(), NOT_SERVING);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_of_the_hub_is_not_silence() {
        let listening = tokio::spawn(listen(pongs(0, true), drop));
        tokio::task::yield_now().await;
        tokio::time::advance(Duration::from_secs(5)).await;
        tokio::time::sleep(PING).await;
        assert!(!listening.is_finished());
    }
}
