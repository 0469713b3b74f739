//! The stream to the agent: reports come in, calls and acks go out, and a broken stream is replaced.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{Stream, stream};
use prometheus_client::metrics::gauge::Gauge;
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};

use super::game::Game;
use super::outbox::Progress;
use crate::proto::sidecar::{self as wire, sessions_client::SessionsClient};
use crate::session::{ACKS_HEADER, REPORT_PERIOD, WINDOW};
use crate::transport::{self, pki::Identity};

/// A replica that takes longer than this to greet us, or to store a call, is left for another.
const PATIENCE: Duration = Duration::from_secs(15);
/// The same for a replica that has stopped asking for acks. Any less, and a busy moment of the agent
/// would bring it a new connection from every sidecar.
const LONGEST_SILENCE: Duration = REPORT_PERIOD.saturating_mul(4);
/// Calls past this size stay in the outbox, where a later value can still take their place. Once the
/// server is ending, no later value will come.
const WINDOW_BYTES: usize = 64 * 1024;
/// A stream that lasted this long was a good one, so the delays start again from the shortest.
const SETTLED: Duration = Duration::from_secs(10);
/// Between two tries, before jitter, which doubles it at most. The server is not given out until
/// its sidecar is back.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

pub struct Link {
    agent: String,
    ca_pem: String,
    token_file: PathBuf,
    game: Arc<Game>,
    pub connected: Gauge,
    /// The agent's last word was that it has no such server. That may be a lagging cache, so
    /// the link keeps trying, but it is no reason to hold up the end of a pod.
    disowned: watch::Sender<bool>,
}

impl Link {
    pub fn new(
        agent: String,
        ca_pem: String,
        token_file: PathBuf,
        game: Arc<Game>,
    ) -> anyhow::Result<Self> {
        // It connects to nothing yet, but a setting that can never work fails here.
        channel(&agent, &ca_pem).context("--agent or --agent-ca")?;
        Ok(Self {
            agent,
            ca_pem,
            token_file,
            game,
            connected: Gauge::default(),
            disowned: watch::Sender::new(false),
        })
    }

    /// Keeps a stream open for as long as it is polled.
    pub async fn keep(&self) -> Infallible {
        let mut delays = delays();
        let mut last_complaint = String::new();
        loop {
            let began = Instant::now();
            let Err(error) = self.attach().await;
            self.game.detach();
            let was_connected = self.connected.set(0) == 1;
            let code = error.downcast_ref::<Status>().map(Status::code);
            self.disowned.send_replace(code == Some(Code::NotFound));

            let complaint = format!("{error:#}");
            if was_connected || complaint != last_complaint {
                tracing::warn!(
                    agent = self.agent,
                    error = complaint,
                    "no stream to the agent"
                );
                last_complaint = complaint;
            }
            if was_connected && began.elapsed() >= SETTLED {
                delays = self::delays();
            }
            // The few sidecars with something to say come back before the many without.
            let delay = delays.next().unwrap_or(LONGEST_DELAY);
            let hurry = async {
                self.game.call_after(0).await;
                sleep(delay / 4).await;
            };
            let _ = timeout(delay, hurry).await;
        }
    }

    /// Resolves when nothing that the game asked for can still be delivered.
    pub async fn flushed(&self) {
        let mut disowned = self.disowned.subscribe();
        tokio::select! {
            () = self.game.all_handled() => {}
            _ = disowned.wait_for(|disowned| *disowned) => {}
        }
    }

    /// One stream, from its opening to its failure.
    async fn attach(&self) -> anyhow::Result<Infallible> {
        let (calls, unsent) = mpsc::channel(WINDOW);
        let acks = watch::Sender::default();
        let outgoing = stream::select(
            ReceiverStream::new(unsent),
            WatchStream::from_changes(acks.subscribe()),
        );
        // The outbox must see the first report before anything is sent.
        let greeting = async {
            let mut reports = self.open(outgoing).await?;
            self.take(reports.message().await?, &acks)?;
            anyhow::Ok(reports)
        };
        let mut reports = timeout(PATIENCE, greeting)
            .await
            .context("the agent did not answer")??;
        self.connected.set(1);
        self.disowned.send_replace(false);
        tracing::info!(agent = self.agent, "attached to the agent");

        // Each call's sequence and size.
        let mut in_flight = VecDeque::<(u64, usize)>::new();
        let mut last_sent = 0;
        let (mut due, mut heard) = (Instant::now(), Instant::now());
        loop {
            let oldest = in_flight.front().copied();
            let bytes: usize = in_flight.iter().map(|(_, size)| size).sum();
            let next_call = async {
                if bytes >= WINDOW_BYTES {
                    self.game.ending().await;
                }
                self.game.call_after(last_sent).await
            };
            let asks_for_acks = acks.borrow().action.is_some();
            tokio::select! {
                biased;
                report = reports.message() => {
                    let handled = self.take(report?, &acks)?;
                    in_flight.retain(|&(sequence, _)| sequence > handled);
                    heard = Instant::now();
                }
                call = next_call, if in_flight.len() < WINDOW => {
                    let call = wire::Call::from(call);
                    last_sent = call.sequence;
                    in_flight.push_back((last_sent, call.encoded_len()));
                    calls.try_send(call).context("the agent is not reading")?;
                }
                () = sleep_until(due), if oldest.is_some() => {
                    anyhow::bail!("the agent did not store a call in time");
                }
                () = sleep_until(heard + LONGEST_SILENCE), if asks_for_acks => {
                    anyhow::bail!("the agent has said nothing for {LONGEST_SILENCE:?}");
                }
            }
            if in_flight.front().copied() != oldest {
                due = Instant::now() + PATIENCE;
            }
        }
    }

    async fn open(
        &self,
        outgoing: impl Stream<Item = wire::Call> + Send + 'static,
    ) -> anyhow::Result<Streaming<wire::Report>> {
        // Read each time, because the kubelet rotates it.
        let token = std::fs::read_to_string(&self.token_file)
            .with_context(|| format!("--token-file {}", self.token_file.display()))?;
        let bearer = format!("Bearer {}", token.trim()).parse();
        let mut bearer: tonic::metadata::AsciiMetadataValue =
            bearer.context("--token-file does not hold a token")?;
        bearer.set_sensitive(true);
        let mut request = Request::new(outgoing);
        request.metadata_mut().insert("authorization", bearer);
        request.metadata_mut().insert(ACKS_HEADER, 1.into());

        // A new connection each time, so that the Service may pick another replica.
        let mut client = SessionsClient::new(channel(&self.agent, &self.ca_pem)?);
        Ok(client.attach(request).await?.into_inner())
    }

    /// Passes a report on to the game, answers it, and returns the sequence that it has handled.
    fn take(
        &self,
        report: Option<wire::Report>,
        acks: &watch::Sender<wire::Call>,
    ) -> anyhow::Result<u64> {
        let report = report.context("the agent closed the stream")?;
        if !report.game_server.is_empty() {
            let server = serde_json::from_str(&report.game_server)
                .context("the agent sent a server that this sidecar cannot read")?;
            let progress = Progress {
                handled: report.handled,
                refusals: report.refusals,
                level: report.level,
                holds_seats: report.holds_seats,
            };
            self.game.report(server, report.game_running, &progress);
        }
        if report.clock != 0 && self.game.may_be_given_out() {
            let (clock, confirmed) = (report.clock, self.game.confirmed());
            let ack = wire::call::Action::Ack(wire::Ack { clock, confirmed });
            acks.send_modify(|message| message.action = Some(ack));
        }
        Ok(report.handled)
    }
}

/// The jitter spreads the return of a whole cluster's sidecars.
fn delays() -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(LONGEST_DELAY)
        .with_jitter()
        .without_max_times()
        .build()
}

fn channel(agent: &str, ca_pem: &str) -> anyhow::Result<Channel> {
    transport::connect(agent, &Identity::Local.server_name(), ca_pem, None)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_thousand_sidecars_do_not_come_back_together() {
        let mut tries_by_tenth = HashMap::<u128, usize>::new();
        for _ in 0..1000 {
            let mut at = Duration::ZERO;
            for delay in delays().take(60) {
                assert!(delay <= 2 * LONGEST_DELAY);
                at += delay;
                if at > Duration::from_secs(10) {
                    *tries_by_tenth.entry(at.as_millis() / 100).or_default() += 1;
                }
            }
        }
        // The mean is 33. Without jitter, all would share one tenth of a second.
        assert!(tries_by_tenth.values().all(|&tries| tries < 100));
    }
}
