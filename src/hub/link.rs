//! The connection to a member's agent or allocator, and the pulse that tells dead from busy.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tokio_stream::wrappers::IntervalStream;
use tonic::transport::Channel;

use super::agones;
use super::redial::Redial;
use super::trust::Dialer;
use super::way::{OPENING, Way, in_time};
use crate::allocation::{self, Allocation, Attempt, Key, Reason, Request};
use crate::api::member::{Client, Error, Member};
use crate::transport::pki::Identity;

const PING: Duration = Duration::from_millis(100);
/// Silence is counted in our own ticks, so a pause of this process is not held against a member.
const SILENCE_TICK: Duration = Duration::from_millis(50);
/// 750 ms, which leaves time to ask another member within a second.
const SILENT_TICKS: u32 = 15;
/// After this, another connection may lead to a replica that does serve.
const NOT_SERVING: Duration = Duration::from_millis(500);

/// A remote agent as a [`Member`]. Its [`Keeper`] keeps it connected.
pub struct Link {
    channel: RwLock<Option<Channel>>,
    serving: watch::Receiver<bool>,
}

impl Link {
    pub fn channel(&self) -> Result<Channel, Error> {
        let channel = self.channel.read().clone();
        channel.ok_or_else(|| allocation::Error::new(Reason::Unreachable, "not connected").into())
    }

    fn client(&self) -> Result<Client, Error> {
        self.channel().map(Client::new)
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

    async fn commit(
        &self,
        key: Key,
        game_server: String,
        attempt: Attempt,
    ) -> Result<Allocation, Error> {
        self.client()?.commit(key, game_server, attempt).await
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

#[derive(Debug, thiserror::Error)]
#[error("the agent ended the pulse")]
struct Farewell;

struct Connection {
    way: Way,
    channel: Channel,
    /// What the first pong said.
    serving: bool,
    pongs: BoxStream<'static, Result<bool, Error>>,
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
        let channel = RwLock::default();
        Self {
            member,
            link: Arc::new(Link { channel, serving }),
            serving: sender,
            up,
        }
    }

    pub fn link(&self) -> Arc<Link> {
        self.link.clone()
    }

    /// Never returns.
    pub async fn run(self, ways: watch::Receiver<Vec<Way>>, mut dialer: watch::Receiver<Dialer>) {
        let mut redial = Redial::new(ways);
        let mut last_complaint = String::new();
        loop {
            let way = redial.next().await;
            let credentials = dialer.borrow_and_update().clone();
            let opened = tokio::select! {
                opened = self.open(way.clone(), &credentials) => opened,
                () = redial.withdrawn(&way) => continue,
            };
            let mut served = false;
            let failure = match opened {
                Ok(first) => {
                    self.hold(first, &mut redial, &mut dialer, &mut served)
                        .await
                }
                Err(error) => error,
            };
            self.set_serving(false);
            *self.link.channel.write() = None;
            if served {
                redial.worked();
            }
            let (member, error) = (&self.member, format!("{failure:#}"));
            if served || error != last_complaint {
                tracing::warn!(member, error, "the member is down");
            }
            last_complaint = error;
        }
    }

    /// Uses this connection and its replacements, and returns why the last is of no more use.
    async fn hold(
        &self,
        mut current: Connection,
        redial: &mut Redial<Way>,
        dialer: &mut watch::Receiver<Dialer>,
        served: &mut bool,
    ) -> anyhow::Error {
        loop {
            *self.link.channel.write() = Some(current.channel);
            let pongs = futures::stream::iter([Ok(current.serving)]).chain(current.pongs);
            let report = |serving| {
                *served |= serving;
                self.set_serving(serving);
            };
            let next = tokio::select! {
                failure = listen(pongs, report) => Err(failure.context(current.way.to_string())),
                next = self.replace(&current.way, redial, dialer) => next,
            };
            let next = match next {
                Err(failure) if failure.is::<Farewell>() && *self.serving.borrow() => {
                    self.find_successor(redial, dialer).await
                }
                next => next,
            };
            match next {
                Ok(next) => current = next,
                Err(failure) => return failure,
            }
        }
    }

    /// A replica that stops on purpose finishes its calls, so the member stays up while another
    /// is dialled, for as long as silence would be borne.
    async fn find_successor(
        &self,
        redial: &mut Redial<Way>,
        dialer: &mut watch::Receiver<Dialer>,
    ) -> anyhow::Result<Connection> {
        redial.worked();
        let mut attempt = pin!(self.open_next(redial, dialer));
        if let Ok(outcome) = timeout(SILENCE_TICK * SILENT_TICKS, &mut attempt).await {
            return outcome;
        }
        self.set_serving(false);
        attempt.await
    }

    /// Waits for new credentials or a new way, and connects with them. The old connection takes
    /// calls meanwhile, so none fails; only an agent's endpoint that is no longer listed has to go.
    async fn replace(
        &self,
        old: &Way,
        redial: &mut Redial<Way>,
        dialer: &mut watch::Receiver<Dialer>,
    ) -> anyhow::Result<Connection> {
        let must_go = tokio::select! {
            () = redial.withdrawn(old) => matches!(old, Way::Direct(_)),
            Ok(()) = dialer.changed() => false,
        };
        redial.worked();
        loop {
            let attempt = self.open_next(redial, dialer);
            if must_go {
                let opened = timeout(OPENING, attempt).await;
                return opened.with_context(|| format!("{old} is no longer listed"))?;
            }
            if let Ok(new @ Connection { serving: true, .. }) = attempt.await {
                return Ok(new);
            }
        }
    }

    async fn open_next(
        &self,
        redial: &mut Redial<Way>,
        dialer: &mut watch::Receiver<Dialer>,
    ) -> anyhow::Result<Connection> {
        let way = redial.next().await;
        let credentials = dialer.borrow_and_update().clone();
        self.open(way, &credentials).await
    }

    async fn open(&self, way: Way, dialer: &Dialer) -> anyhow::Result<Connection> {
        let agent = Identity::Agent(self.member.clone());
        let open = async {
            let channel = way.dial(dialer, &agent).await?;
            let greet = async {
                let mut pongs = if let Way::Allocator { .. } = way {
                    agones::pulse(channel.clone(), ticks(PING))
                } else {
                    let client = Client::new(channel.clone());
                    client.pulse(IntervalStream::new(ticks(PING))).await?
                };
                let first = pongs.next().await.ok_or(Farewell)?;
                anyhow::Ok((first?, pongs))
            };
            let (serving, pongs) = in_time(greet).await?;
            anyhow::Ok(Connection {
                way: way.clone(),
                channel,
                serving,
                pongs,
            })
        };
        open.await.with_context(|| way.to_string())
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
            None => return Farewell.into(),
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
