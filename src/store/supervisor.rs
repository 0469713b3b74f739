//! Starts etcd when it may start, and again whenever it has stopped.

use std::time::Duration;

use anyhow::Context;
use roadstead_platform::cluster::wait_to_start;
use roadstead_platform::transport::{self, ServerTls};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::args::Args;
use crate::data::DataDir;
use crate::membership::{PeerState, Start, plan_start};
use crate::metrics::Metrics;
use crate::tls::TlsFiles;
use crate::upkeep::{Restart, Upkeep};
use crate::{peers, process};

const SURVEY_INTERVAL: Duration = Duration::from_millis(500);
const CRASH_PAUSE: Duration = Duration::from_secs(1);
/// The first peer looks unreachable while its etcd starts, so the others wait this long before they
/// create a cluster without it.
const FIRST_PEER_GRACE: Duration = Duration::from_secs(45);

pub struct Supervisor {
    pub args: Args,
    pub data: DataDir,
    pub metrics: Metrics,
    pub stop: CancellationToken,
}

impl Supervisor {
    /// Returns once it is told to stop and etcd has ended.
    pub async fn run(&self) -> anyhow::Result<()> {
        while let Some(prepared) = self.stop.run_until_cancelled(self.prepare()).await {
            let (start, tls) = prepared?;
            tracing::info!(?start, "starting etcd");
            self.metrics.set_waiting_for(Some("etcd"));
            self.data
                .remove_socket()
                .context("cannot remove the socket")?;
            let mut etcd = process::spawn(&self.args, &start).context("cannot start etcd")?;
            self.metrics.starts.inc();
            let upkeep = Upkeep::new(&self.args, &self.metrics, tls).run();
            let restart = tokio::select! {
                restart = self.stop.run_until_cancelled(upkeep) => restart,
                status = etcd.wait() => {
                    tracing::warn!(status = %status?, "etcd has ended");
                    self.metrics.set_waiting_for(Some("etcd"));
                    sleep(CRASH_PAUSE).await;
                    continue;
                }
            };
            self.metrics.set_waiting_for(Some("etcd"));
            process::terminate(etcd).await.context("cannot stop etcd")?;
            if restart == Some(Restart::WithoutData) {
                self.data.discard().context("cannot discard the data")?;
            }
        }
        Ok(())
    }

    async fn prepare(&self) -> anyhow::Result<(Start, TlsFiles)> {
        self.metrics.set_waiting_for(Some("certificates"));
        let read = async || TlsFiles::read(&self.args.tls_dir);
        let mut tls = wait_to_start("certificates", read).await;
        if self.data.has_data().context("cannot read the data")? {
            return Ok((Start::Existing, tls));
        }
        // A start that failed early may have left files.
        self.data.discard().context("cannot clear the folder")?;
        tracing::info!("there is no data, so waiting for the other members");
        self.metrics.set_waiting_for(Some("the other members"));
        let address = self.args.peer_listen;
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        let (served, routes) = (
            ServerTls::default(),
            peers::routes_while_empty(&self.args.name),
        );
        // Dropping the server frees the port for etcd.
        let server = transport::serve(listener, served.clone(), routes, CancellationToken::new());
        let start = tokio::select! {
            biased;
            start = self.wait_for_start(&mut tls, &served) => start?,
            Err(error) = server => return Err(error),
        };
        Ok((start, tls))
    }

    /// Keeps `tls` and `served` current meanwhile, since the CA may change during a long wait.
    async fn wait_for_start(
        &self,
        tls: &mut TlsFiles,
        served: &ServerTls,
    ) -> anyhow::Result<Start> {
        let own = self.args.index();
        let mut could_create_since = Instant::now();
        loop {
            if let Ok(current) = TlsFiles::read(&self.args.tls_dir) {
                *tls = current;
            }
            served.set_federation(tls.credentials.clone(), &tls.ca)?;
            let survey = peers::survey(&self.args, tls, PeerState::Empty).await;
            match plan_start(own, &survey) {
                Some(Start::Create)
                    if own > 0 && could_create_since.elapsed() < FIRST_PEER_GRACE => {}
                Some(start) => return Ok(start),
                None => could_create_since = Instant::now(),
            }
            sleep(SURVEY_INTERVAL).await;
        }
    }
}
