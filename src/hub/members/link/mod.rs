//! The connection to a member's agent or allocator.

pub mod address;
pub mod agones_allocator;
mod pulse;
mod round_trips;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_api::member::{Client, Ending, Error, LiveMatches, Member, Pong, TakeEndingsRequest};
use roadstead_model::allocation::{self, Allocation, Attempt, Key, Operation, Reason};
use roadstead_platform::transport::pki::Identity;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::IntervalStream;
use tonic::transport::Channel;

use self::address::{CONNECT_TIMEOUT, Dial, LinkAddress};
use self::pulse::{AnswerFlag, MAX_SILENCE, PING, PulseEnded, listen, ticks};
use self::round_trips::RoundTrips;
use super::redial::Redial;

/// A balancer may lead to the same replica every time, so looking for the leader backs off to this.
/// Jitter can double it.
const MAX_SEARCH_PAUSE: Duration = Duration::from_secs(30);

/// A remote agent as a [`Member`]. Its [`LinkConnector`] keeps it connected.
pub struct Link {
    /// Each connection has its own flag, because a late answer on an old connection says nothing
    /// about the new one. A connection that has died stays until the next, for revocations alone.
    current: RwLock<Option<(Channel, Arc<AnswerFlag>)>>,
    serving: watch::Receiver<bool>,
    silent: watch::Sender<bool>,
}

impl Link {
    pub fn channel(&self) -> Result<Channel, Error> {
        self.current().map(|(channel, _)| channel)
    }

    fn current(&self) -> Result<(Channel, Arc<AnswerFlag>), Error> {
        self.is_serving()
            .then(|| self.latest())
            .ok_or_else(not_connected)?
    }

    fn latest(&self) -> Result<(Channel, Arc<AnswerFlag>), Error> {
        self.current.read().clone().ok_or_else(not_connected)
    }
}

fn not_connected() -> Error {
    allocation::Error::new(Reason::Unreachable, "not connected").into()
}

#[tonic::async_trait]
impl Member for Link {
    async fn perform(&self, operation: Operation, attempt: Attempt) -> Result<Allocation, Error> {
        let (channel, answers) = self.current()?;
        answers.note(Client::new(channel).perform(operation, attempt).await)
    }

    async fn revoke(&self, key: Key, attempt_id: String) -> Result<(), Error> {
        let (channel, answers) = self.latest()?;
        answers.note(Client::new(channel).revoke(key, attempt_id).await)
    }

    async fn take_endings(&self, request: TakeEndingsRequest) -> Result<Vec<Ending>, Error> {
        Client::new(self.channel()?).take_endings(request).await
    }

    async fn live_matches(&self, page_token: String) -> Result<LiveMatches, Error> {
        Client::new(self.channel()?).live_matches(page_token).await
    }

    fn serving(&self) -> watch::Receiver<bool> {
        self.serving.clone()
    }

    /// Every call asks this of every member, so it avoids the cost of cloning a receiver.
    fn is_serving(&self) -> bool {
        *self.serving.borrow()
    }

    fn silent(&self) -> Option<&watch::Sender<bool>> {
        Some(&self.silent)
    }
}

struct OpenChannel {
    address: LinkAddress,
    generation: u64,
    channel: Channel,
    round_trips: Arc<RoundTrips>,
    first: Pong,
    pongs: BoxStream<'static, Result<Pong, Error>>,
}

/// Keeps a [`Link`] connected, and moves it to the leading agent.
pub struct LinkConnector {
    member: String,
    link: Arc<Link>,
    serving: watch::Sender<bool>,
    up: Gauge,
}

impl LinkConnector {
    pub fn new(member: String, up: Gauge) -> Self {
        let (sender, serving) = watch::channel(false);
        let (current, silent) = Default::default();
        Self {
            member,
            link: Arc::new(Link {
                current,
                serving,
                silent,
            }),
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
        addresses: watch::Receiver<Vec<LinkAddress>>,
        mut dialer: watch::Receiver<impl Dial>,
    ) {
        let mut redial = Redial::new(addresses);
        let mut last_error = String::new();
        loop {
            let address = redial.next().await;
            let credentials = dialer.borrow_and_update().clone();
            let opened = tokio::select! {
                opened = self.open(address.clone(), &credentials) => opened,
                () = redial.withdrawn(&address) => continue,
            };
            let mut served = false;
            let failure = match opened {
                Ok(first) => {
                    self.keep_open(first, &mut redial, &mut dialer, &mut served)
                        .await
                }
                Err(error) => error,
            };
            self.set_serving(false);
            if served {
                redial.worked();
            }
            let (member, error) = (&self.member, format!("{failure:#}"));
            if served || error != last_error {
                tracing::warn!(member, error, "the member is down");
            }
            last_error = error;
        }
    }

    /// Uses this connection and its replacements, and returns why the last is of no more use.
    async fn keep_open(
        &self,
        mut current: OpenChannel,
        redial: &mut Redial<LinkAddress>,
        dialer: &mut watch::Receiver<impl Dial>,
        served: &mut bool,
    ) -> anyhow::Error {
        loop {
            let answers = Arc::new(AnswerFlag::default());
            *self.link.current.write() = Some((current.channel, answers.clone()));
            self.set_silent(false);
            let relaying = Notify::new();
            let pongs = current.pongs.inspect(|_| current.round_trips.note_pong());
            let pongs = futures::stream::iter([Ok(current.first)]).chain(pongs);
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
            let report_silence =
                |lasts| self.set_silent(lasts && current.round_trips.were_steady());
            let next = tokio::select! {
                failure = listen(pongs, &answers, report, report_silence) => Err(failure.context(current.address.to_string())),
                next = self.replace(&current.address, current.generation, redial, dialer) => next,
                leader = self.find_leader(&relaying, &mut search_redial, &mut search_dialer) => {
                    // The search's copies know which address and which credentials the new
                    // connection has.
                    (*redial, *dialer) = (search_redial, search_dialer);
                    Ok(leader)
                }
            };
            let next = match next {
                Err(failure) if failure.is::<PulseEnded>() && *self.serving.borrow() => {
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

    /// Looks for the leading agent for as long as a follower relays our calls, which costs each a
    /// hop. No call waits for this.
    async fn find_leader(
        &self,
        relaying: &Notify,
        redial: &mut Redial<LinkAddress>,
        dialer: &mut watch::Receiver<impl Dial>,
    ) -> OpenChannel {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(PING)
            .with_max_delay(MAX_SEARCH_PAUSE)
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
            sleep(pauses.next().unwrap_or(MAX_SEARCH_PAUSE)).await;
        }
    }

    /// An agent that stops on purpose finishes its calls. So the member stays up while another
    /// replica is dialled, for at most `MAX_SILENCE`. A balancer may still lead to the one that stops.
    async fn find_successor(
        &self,
        redial: &mut Redial<LinkAddress>,
        dialer: &mut watch::Receiver<impl Dial>,
    ) -> anyhow::Result<OpenChannel> {
        redial.worked();
        let mut patience = pin!(sleep(MAX_SILENCE));
        loop {
            let mut attempt = pin!(self.open_next(redial, dialer));
            tokio::select! {
                biased;
                () = &mut patience => {
                    self.set_serving(false);
                    return attempt.await;
                }
                opened = &mut attempt => if opened.is_ok() {
                    return opened;
                },
            }
        }
    }

    /// Waits for new credentials or a new address, and connects with them. The old connection takes
    /// calls meanwhile, so none fails; it has to go only after a takeover, or if it is no longer listed.
    async fn replace(
        &self,
        old: &LinkAddress,
        generation: u64,
        redial: &mut Redial<LinkAddress>,
        dialer: &mut watch::Receiver<impl Dial>,
    ) -> anyhow::Result<OpenChannel> {
        let must_go = tokio::select! {
            () = redial.withdrawn(old) => matches!(old, LinkAddress::Direct(_)),
            Ok(()) = dialer.changed() => dialer.borrow().generation() != generation,
        };
        redial.worked();
        loop {
            let attempt = self.open_next(redial, dialer);
            if must_go {
                let opened = timeout(CONNECT_TIMEOUT, attempt).await;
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
        redial: &mut Redial<LinkAddress>,
        dialer: &mut watch::Receiver<impl Dial>,
    ) -> anyhow::Result<OpenChannel> {
        let address = redial.next().await;
        let credentials = dialer.borrow_and_update().clone();
        self.open(address, &credentials).await
    }

    async fn open(&self, address: LinkAddress, dialer: &impl Dial) -> anyhow::Result<OpenChannel> {
        let agent = Identity::Agent(self.member.clone());
        let open = async {
            let channel = dialer.open(&address, &agent).await?;
            let round_trips = Arc::new(RoundTrips::default());
            let first_pong = async {
                let mut pongs = if let LinkAddress::Allocator { .. } = address {
                    let follows = false;
                    let pulse = agones_allocator::pulse(channel.clone(), ticks(PING));
                    pulse
                        .map_ok(move |serving| Pong { serving, follows })
                        .boxed()
                } else {
                    let (client, timed) = (Client::new(channel.clone()), round_trips.clone());
                    let pings = IntervalStream::new(ticks(PING)).map(move |_| timed.note_ping());
                    client.pulse(pings).await?
                };
                let first = pongs.next().await.ok_or(PulseEnded)?;
                anyhow::Ok((first?, pongs))
            };
            let (first, pongs) = timeout(CONNECT_TIMEOUT, first_pong)
                .await
                .map_err(|_| anyhow!("no answer in {CONNECT_TIMEOUT:?}"))??;
            anyhow::Ok(OpenChannel {
                address: address.clone(),
                generation: dialer.generation(),
                channel,
                round_trips,
                first,
                pongs,
            })
        };
        open.await.with_context(|| address.to_string())
    }

    fn set_silent(&self, silent: bool) {
        if !self.link.silent.send_replace(silent) && silent {
            tracing::info!(member = self.member, "the member has fallen silent");
        }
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
