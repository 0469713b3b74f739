//! The stream to the agent: reports come in, calls go out, and a broken stream is replaced.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use backon::{BackoffBuilder, ExponentialBuilder};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};

use super::game::Game;
use crate::proto::sidecar::{self as wire, sessions_client::SessionsClient};
use crate::transport::{self, pki::Identity};

/// A replica that takes longer than this to greet us, or to store a call, is left for another.
const PATIENCE: Duration = Duration::from_secs(15);
/// A stream that lasted this long was a good one, so the delays start again from the shortest.
const SETTLED: Duration = Duration::from_secs(10);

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
        // Jitter doubles these at most. It spreads the return of a whole cluster's sidecars.
        let longest = Duration::from_secs(4);
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(longest)
            .with_jitter()
            .without_max_times();
        let mut delays = backoff.build();
        let mut last_complaint = String::new();
        loop {
            let began = Instant::now();
            let Err(error) = self.attach().await;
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
                delays = backoff.build();
            }
            // The few sidecars with something to say come back before the many without.
            let delay = delays.next().unwrap_or(longest);
            let hurry = async {
                self.game.next_call().await;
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

    /// One stream, from its opening to its failure. It carries one call at a time.
    async fn attach(&self) -> anyhow::Result<Infallible> {
        let (calls, outgoing) = mpsc::channel(1);
        let mut reports = timeout(PATIENCE, self.open(outgoing))
            .await
            .context("the agent did not answer")??;
        self.connected.set(1);
        self.disowned.send_replace(false);
        tracing::info!(agent = self.agent, "attached to the agent");

        let mut in_flight = None;
        let mut due = Instant::now();
        loop {
            tokio::select! {
                report = reports.message() => {
                    let handled = self.take(report?)?;
                    in_flight = in_flight.filter(|&sequence| sequence > handled);
                }
                call = self.game.next_call(), if in_flight.is_none() => {
                    in_flight = Some(call.sequence);
                    due = Instant::now() + PATIENCE;
                    calls.try_send(call.into()).context("the agent is not reading")?;
                }
                () = sleep_until(due), if in_flight.is_some() => {
                    anyhow::bail!("the agent did not store a call in time");
                }
            }
        }
    }

    /// Returns after the first report, which the outbox must see before anything is sent.
    async fn open(
        &self,
        calls: mpsc::Receiver<wire::Call>,
    ) -> anyhow::Result<Streaming<wire::Report>> {
        // Read each time, because the kubelet rotates it.
        let token = std::fs::read_to_string(&self.token_file)
            .with_context(|| format!("--token-file {}", self.token_file.display()))?;
        let bearer = format!("Bearer {}", token.trim()).parse();
        let mut bearer: tonic::metadata::AsciiMetadataValue =
            bearer.context("--token-file does not hold a token")?;
        bearer.set_sensitive(true);
        let mut request = Request::new(ReceiverStream::new(calls));
        request.metadata_mut().insert("authorization", bearer);

        // A new connection each time, so that the Service may pick another replica.
        let mut client = SessionsClient::new(channel(&self.agent, &self.ca_pem)?);
        let mut reports = client.attach(request).await?.into_inner();
        self.take(reports.message().await?)?;
        Ok(reports)
    }

    /// Passes a report on to the game, and returns the sequence that it acknowledges.
    fn take(&self, report: Option<wire::Report>) -> anyhow::Result<u64> {
        let report = report.context("the agent closed the stream")?;
        let server = serde_json::from_str(&report.game_server)
            .context("the agent sent a server that this sidecar cannot read")?;
        self.game
            .report(server, report.game_running, report.handled);
        Ok(report.handled)
    }
}

fn channel(agent: &str, ca_pem: &str) -> anyhow::Result<Channel> {
    transport::connect(agent, &Identity::Local.server_name(), ca_pem, None)
}
