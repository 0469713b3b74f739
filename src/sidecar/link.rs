//! The stream to the agent: reports come in, calls go out, and a broken stream is replaced.

use std::collections::VecDeque;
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
use super::outbox::Progress;
use crate::proto::sidecar::{self as wire, sessions_client::SessionsClient};
use crate::session::WINDOW;
use crate::transport::{self, pki::Identity};

/// A replica that takes longer than this to greet us, or to store a call, is left for another.
const PATIENCE: Duration = Duration::from_secs(15);
/// A stream that lasted this long was a good one, so the delays start again from the shortest.
const SETTLED: Duration = Duration::from_secs(10);
/// Between two tries, before jitter, which doubles it at most.
const LONGEST_DELAY: Duration = Duration::from_secs(4);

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
        let (calls, outgoing) = mpsc::channel(WINDOW);
        let mut reports = timeout(PATIENCE, self.open(outgoing))
            .await
            .context("the agent did not answer")??;
        self.connected.set(1);
        self.disowned.send_replace(false);
        tracing::info!(agent = self.agent, "attached to the agent");

        let mut in_flight = VecDeque::new();
        let mut last_sent = 0;
        let mut due = Instant::now();
        loop {
            let oldest = in_flight.front().copied();
            tokio::select! {
                report = reports.message() => {
                    let handled = self.take(report?)?;
                    in_flight.retain(|&sequence| sequence > handled);
                }
                call = self.game.call_after(last_sent), if in_flight.len() < WINDOW => {
                    last_sent = call.sequence;
                    in_flight.push_back(last_sent);
                    calls.try_send(call.into()).context("the agent is not reading")?;
                }
                () = sleep_until(due), if oldest.is_some() => {
                    anyhow::bail!("the agent did not store a call in time");
                }
            }
            if in_flight.front().copied() != oldest {
                due = Instant::now() + PATIENCE;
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
        let progress = Progress {
            handled: report.handled,
            refusals: report.refusals,
            level: report.level,
        };
        self.game.report(server, report.game_running, &progress);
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
        // The mean is 17. Without jitter, all would share one tenth of a second.
        assert!(tries_by_tenth.values().all(|&tries| tries < 100));
    }
}
