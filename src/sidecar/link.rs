//! Keeps a stream open to the agent. Reports come in on it, and calls and acks go out.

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
use roadstead_model::sdk::{ACKS_HEADER, REPORT_PERIOD, WINDOW};
use roadstead_platform::transport::{self, pki::Identity};
use roadstead_proto::sidecar::{self as wire, sessions_client::SessionsClient};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};

use super::game::{CallProgress, Game};

/// If a replica takes longer than this to send its first report or to store a call, we reconnect.
const AGENT_TIMEOUT: Duration = Duration::from_secs(15);
/// We also reconnect if a replica that asked for acks is silent for this long. If it were shorter,
/// a busy moment would bring the agent a new connection from every sidecar.
const MAX_SILENCE: Duration = REPORT_PERIOD.saturating_mul(4);
/// Once this many bytes are in flight, further calls stay in the outbox, where a later value can
/// still replace them. The limit is lifted when the server is ending, since no later value will
/// come.
const WINDOW_BYTES: usize = 64 * 1024;
/// After a stream that lasted this long, the backoff starts again from its shortest delay.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// This is the longest delay between two tries, which jitter may double. It is short because the
/// server cannot be allocated until its sidecar is back.
const MAX_DELAY: Duration = Duration::from_secs(2);

pub struct AgentLink {
    agent: String,
    ca_pem: String,
    token_file: PathBuf,
    game: Arc<Game>,
    pub connected: Gauge,
    /// The agent last answered that it has no such server. Its cache may be lagging, so the link
    /// keeps trying, but the pod's shutdown does not wait for it.
    server_not_found: watch::Sender<bool>,
}

impl AgentLink {
    pub fn new(
        agent: String,
        ca_pem: String,
        token_file: PathBuf,
        game: Arc<Game>,
    ) -> anyhow::Result<Self> {
        // This does not connect yet. It only makes a setting that can never work fail at once.
        channel(&agent, &ca_pem).context("--agent or --agent-ca")?;
        Ok(Self {
            agent,
            ca_pem,
            token_file,
            game,
            connected: Gauge::default(),
            server_not_found: watch::Sender::new(false),
        })
    }

    /// Keeps a stream open for as long as it is polled.
    pub async fn run(&self) -> Infallible {
        let mut delays = delays();
        let mut last_cause = String::new();
        loop {
            let began = Instant::now();
            let Err(error) = self.attach().await;
            self.game.detach();
            let was_connected = self.connected.set(0) == 1;
            let code = error.downcast_ref::<Status>().map(Status::code);
            self.server_not_found
                .send_replace(code == Some(Code::NotFound));

            let cause = format!("{error:#}");
            if was_connected || cause != last_cause {
                tracing::warn!(agent = self.agent, error = cause, "no stream to the agent");
                last_cause = cause;
            }
            if was_connected && began.elapsed() >= STABLE_AFTER {
                delays = self::delays();
            }
            // The few sidecars that have a call to send reconnect before the many that have none.
            let delay = delays.next().unwrap_or(MAX_DELAY);
            let retry_early = async {
                self.game.call_after(0).await;
                sleep(delay / 4).await;
            };
            let _ = timeout(delay, retry_early).await;
        }
    }

    /// Resolves when nothing that the game asked for can still be delivered.
    pub async fn flushed(&self) {
        let mut server_not_found = self.server_not_found.subscribe();
        tokio::select! {
            () = self.game.all_handled() => {}
            _ = server_not_found.wait_for(|server_not_found| *server_not_found) => {}
        }
    }

    /// Runs one stream, from its opening to its failure.
    async fn attach(&self) -> anyhow::Result<Infallible> {
        let (calls, unsent) = mpsc::channel(WINDOW);
        let acks = watch::Sender::default();
        let outgoing = stream::select(
            ReceiverStream::new(unsent),
            WatchStream::from_changes(acks.subscribe()),
        );
        // The outbox must see the first report before anything is sent.
        let first_report = async {
            let mut reports = self.open(outgoing).await?;
            self.handle_report(reports.message().await?, &acks)?;
            anyhow::Ok(reports)
        };
        let mut reports = timeout(AGENT_TIMEOUT, first_report)
            .await
            .context("the agent did not answer")??;
        self.connected.set(1);
        self.server_not_found.send_replace(false);
        tracing::info!(agent = self.agent, "attached to the agent");

        // This holds the sequence and size of each call that has been sent but not yet handled.
        let mut in_flight = VecDeque::<(u64, usize)>::new();
        let mut last_sent = 0;
        let (mut store_deadline, mut last_report_at) = (Instant::now(), Instant::now());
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
                    let handled = self.handle_report(report?, &acks)?;
                    in_flight.retain(|&(sequence, _)| sequence > handled);
                    last_report_at = Instant::now();
                }
                call = next_call, if in_flight.len() < WINDOW => {
                    let call = wire::Call::from(call);
                    last_sent = call.sequence;
                    in_flight.push_back((last_sent, call.encoded_len()));
                    calls.try_send(call).context("the agent is not reading")?;
                }
                () = sleep_until(store_deadline), if oldest.is_some() => {
                    anyhow::bail!("the agent did not store a call in time");
                }
                () = sleep_until(last_report_at + MAX_SILENCE), if asks_for_acks => {
                    anyhow::bail!("the agent has said nothing for {MAX_SILENCE:?}");
                }
            }
            if in_flight.front().copied() != oldest {
                store_deadline = Instant::now() + AGENT_TIMEOUT;
            }
        }
    }

    async fn open(
        &self,
        outgoing: impl Stream<Item = wire::Call> + Send + 'static,
    ) -> anyhow::Result<Streaming<wire::Report>> {
        // The token is read each time, because the kubelet rotates it.
        let token = std::fs::read_to_string(&self.token_file)
            .with_context(|| format!("--token-file {}", self.token_file.display()))?;
        let bearer = format!("Bearer {}", token.trim()).parse();
        let mut bearer: tonic::metadata::AsciiMetadataValue =
            bearer.context("--token-file does not hold a token")?;
        bearer.set_sensitive(true);
        let mut request = Request::new(outgoing);
        request.metadata_mut().insert("authorization", bearer);
        request.metadata_mut().insert(ACKS_HEADER, 1.into());

        // Each stream has a new connection, so that the Service may pick another replica.
        let mut client = SessionsClient::new(channel(&self.agent, &self.ca_pem)?);
        Ok(client.attach(request).await?.into_inner())
    }

    /// Passes a report on to the game and acks it. Returns the last sequence that the agent has
    /// handled.
    fn handle_report(
        &self,
        report: Option<wire::Report>,
        acks: &watch::Sender<wire::Call>,
    ) -> anyhow::Result<u64> {
        let report = report.context("the agent closed the stream")?;
        if !report.game_server.is_empty() {
            let server = serde_json::from_str(&report.game_server)
                .context("the agent sent a server that this sidecar cannot read")?;
            let progress = CallProgress {
                handled: report.handled,
                refusals: report.refusals,
                level: report.level,
                holds_seats: report.holds_seats,
            };
            self.game.report(server, report.game_running, &progress);
        }
        if report.clock != 0 && self.game.may_be_allocated() {
            let (clock, confirmed) = (report.clock, self.game.confirmed());
            let ack = wire::call::Action::Ack(wire::Ack { clock, confirmed });
            acks.send_modify(|message| message.action = Some(ack));
        }
        Ok(report.handled)
    }
}

/// The jitter keeps a whole cluster's sidecars from reconnecting at once.
fn delays() -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(MAX_DELAY)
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
                assert!(delay <= 2 * MAX_DELAY);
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
