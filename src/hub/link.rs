//! The connection to a member's agent or allocator.

mod pulse;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::IntervalStream;
use tonic::transport::Channel;

use self::pulse::{Answers, Farewell, LONGEST_SILENCE, PING, listen, ticks};
use super::agones;
use super::redial::Redial;
use super::trust::Dialer;
use super::way::{OPENING, Way, in_time};
use crate::allocation::{self, Allocation, Attempt, Key, Reason, Request};
use crate::api::member::{Client, Error, Member, Pong};
use crate::transport::pki::Identity;

/// A balancer may lead to the same replica every time, so looking for the leader backs off to this.
/// Jitter can double it.
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(30);

/// A remote agent as a [`Member`]. Its [`Keeper`] keeps it connected.
pub struct Link {
    /// Each connection has its own answers: late ones on the last say nothing of the next.
    current: RwLock<Option<(Channel, Arc<Answers>)>>,
    serving: watch::Receiver<bool>,
}

impl Link {
    pub fn channel(&self) -> Result<Channel, Error> {
        self.current().map(|(channel, _)| channel)
    }

    fn client(&self) -> Result<(Client, Arc<Answers>), Error> {
        let (channel, answers) = self.current()?;
        Ok((Client::new(channel), answers))
    }

    fn current(&self) -> Result<(Channel, Arc<Answers>), Error> {
        let current = self.current.read().clone();
        current.ok_or_else(|| allocation::Error::new(Reason::Unreachable, "not connected").into())
    }
}

#[tonic::async_trait]
impl Member for Link {
    async fn allocate(&self, request: Request, attempt: Attempt) -> Result<Allocation, Error> {
        let (client, answers) = self.client()?;
        answers.note(client.allocate(request, attempt).await)
    }

    async fn get(&self, key: Key, attempt: Attempt) -> Result<Allocation, Error> {
        let (client, answers) = self.client()?;
        answers.note(client.get(key, attempt).await)
    }

    async fn commit(
        &self,
        key: Key,
        game_server: String,
        attempt: Attempt,
    ) -> Result<Allocation, Error> {
        let (client, answers) = self.client()?;
        answers.note(client.commit(key, game_server, attempt).await)
    }

    async fn release(&self, key: Key, sent: jiff::Timestamp) -> Result<Allocation, Error> {
        let (client, answers) = self.client()?;
        answers.note(client.release(key, sent).await)
    }

    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        let (client, answers) = self.client()?;
        answers.note(client.revoke(key, attempt_id).await)
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.clone()
    }

    /// Every call asks this of every member, and a receiver costs more than the answer.
    fn is_serving(&self) -> bool {
        *self.serving.borrow()
    }
}

struct Connection {
    way: Way,
    channel: Channel,
    first: Pong,
    pongs: BoxStream<'static, Result<Pong, Error>>,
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
        let current = RwLock::default();
        Self {
            member,
            link: Arc::new(Link { current, serving }),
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
            *self.link.current.write() = None;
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
            let answers = Arc::new(Answers::default());
            *self.link.current.write() = Some((current.channel, answers.clone()));
            let relaying = Notify::new();
            let pongs = futures::stream::iter([Ok(current.first)]).chain(current.pongs);
            let pongs = pongs.map_ok(|pong| {
                if pong.serving && pong.follows {
                    relaying.notify_waiters();
                }
                pong.serving
            });
            let (mut search_redial, mut search_dialer) = (redial.fork(), dialer.clone());
            let report = |serving| {
                *served |= serving;
                self.set_serving(serving);
            };
            let next = tokio::select! {
                failure = listen(pongs, &answers, report) => Err(failure.context(current.way.to_string())),
                next = self.replace(&current.way, redial, dialer) => next,
                leader = self.find_leader(&relaying, &mut search_redial, &mut search_dialer) => {
                    // These know which address and which credentials the new connection has.
                    (*redial, *dialer) = (search_redial, search_dialer);
                    Ok(leader)
                }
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

    /// Dials again for as long as calls are relayed, which costs each a hop. No call waits for it.
    async fn find_leader(
        &self,
        relaying: &Notify,
        redial: &mut Redial<Way>,
        dialer: &mut watch::Receiver<Dialer>,
    ) -> Connection {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(PING)
            .with_max_delay(LONGEST_SEARCH_PAUSE)
            .with_jitter()
            .without_max_times()
            .build();
        loop {
            relaying.notified().await;
            if let Ok(new) = self.open_next(redial, dialer).await
                && new.first.serving
                && !new.first.follows
            {
                return new;
            }
            sleep(pauses.next().unwrap_or(LONGEST_SEARCH_PAUSE)).await;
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
        if let Ok(outcome) = timeout(LONGEST_SILENCE, &mut attempt).await {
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
            if let Ok(new) = attempt.await
                && new.first.serving
            {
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
                    let follows = false;
                    let pulse = agones::pulse(channel.clone(), ticks(PING));
                    pulse
                        .map_ok(move |serving| Pong { serving, follows })
                        .boxed()
                } else {
                    let client = Client::new(channel.clone());
                    client.pulse(IntervalStream::new(ticks(PING))).await?
                };
                let first = pongs.next().await.ok_or(Farewell)?;
                anyhow::Ok((first?, pongs))
            };
            let (first, pongs) = in_time(greet).await?;
            anyhow::Ok(Connection {
                way: way.clone(),
                channel,
                first,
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
