//! Opens the two ports on which the game reaches the sidecar, and provides the GSDK's file.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::args::Args;
use super::game::Game;
use super::gsdk::config::GsdkConfig;
use super::{agones, gsdk};

/// On a stop, requests under way have this long to finish. A health stream would never finish.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

pub struct SdkListeners {
    pub grpc: TcpListener,
    pub http: TcpListener,
    pub gsdk: Option<GsdkConfig>,
}

impl SdkListeners {
    pub async fn open(args: &Args) -> anyhow::Result<Self> {
        let address = args.address.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let grpc = listen(address, args.grpc_port)
            .await
            .context("--grpc-port")?;
        let http = listen(address, args.http_port)
            .await
            .context("--http-port")?;
        let mut heartbeats = http.local_addr()?;
        if address.is_unspecified() {
            heartbeats.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let folder = args.gsdk_folder.as_ref().map(std::path::absolute);
        let gsdk = folder.transpose().context("--gsdk-folder")?;
        let gsdk = gsdk.map(|folder| GsdkConfig {
            folder,
            build_metadata: args.build_metadata.clone(),
            heartbeats,
        });
        Ok(Self { grpc, http, gsdk })
    }

    /// Calls `configured` once the game may start.
    pub async fn serve(
        self,
        game: &Arc<Game>,
        configured: impl FnOnce(),
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let mut http_routes = agones::rest::routes(game.clone());
        if self.gsdk.is_some() {
            http_routes = http_routes.merge(gsdk::routes(game.clone()));
        }
        let configure = async {
            if let Some(config) = &self.gsdk {
                config.provide(game).await.context("--gsdk-folder")?;
            }
            configured();
            Ok(())
        };
        tokio::try_join!(
            serve_routes(self.grpc, agones::grpc::routes(game.clone()), stop),
            serve_routes(self.http, http_routes, stop),
            configure,
            async { Ok(stop.run_until_cancelled(game.end_reservations()).await) },
        )?;
        Ok(())
    }
}

async fn listen(address: IpAddr, port: u16) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(address, port);
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

async fn serve_routes(
    listener: TcpListener,
    routes: axum::Router,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    // The error is ignored, since it costs only latency.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let serving =
        axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned());
    let drained = async {
        stop.cancelled().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        outcome = serving => Ok(outcome?),
        () = drained => Ok(()),
    }
}
