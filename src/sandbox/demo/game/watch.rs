//! What the game does when its server changes: it loads each match, and leaves when told to.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use roadstead_model::resources::game_server::DRAIN_ANNOTATION;
use roadstead_proto::agones_sdk::sdk_client::SdkClient;
use roadstead_proto::agones_sdk::{Empty, KeyValue};
use tokio::time::{Instant, sleep_until};
use tonic::transport::Channel;

pub struct Watcher<'a> {
    pub sdk: SdkClient<Channel>,
    pub load_time: Option<Duration>,
    pub exit_on_drain: bool,
    pub crashes: bool,
    /// This is false until the present match has loaded, if the game has a load time.
    pub is_loaded: &'a AtomicBool,
}

impl Watcher<'_> {
    /// Returns when the server has been shut down. After an error, it may be called again.
    pub async fn until_shut_down(&mut self) -> anyhow::Result<()> {
        let mut updates = self.sdk.watch_game_server(Empty {}).await?.into_inner();
        let mut loaded_at = None;
        loop {
            let server = tokio::select! {
                update = updates.message() => update?.context("the stream ended")?,
                () = sleep_until(loaded_at.unwrap_or_else(Instant::now)), if loaded_at.is_some() => {
                    loaded_at = None;
                    self.finish_loading().await?;
                    continue;
                }
            };
            let state = server.status.unwrap_or_default().state;
            let annotations = server.object_meta.unwrap_or_default().annotations;
            let drain = annotations.get(DRAIN_ANNOTATION);
            tracing::info!(state, drain, "the server has changed");
            match (state.as_str(), self.load_time) {
                ("Shutdown", _) => return Ok(()),
                ("Allocated", _) if self.crashes => {
                    tracing::error!("crashing, as --crash asks");
                    std::process::exit(1);
                }
                _ if drain.is_some() && self.exit_on_drain => {
                    self.sdk.shutdown(Empty {}).await?;
                }
                (_, None) => {}
                ("Allocated", Some(_)) if self.is_loaded.load(Ordering::Relaxed) => {}
                ("Allocated", Some(time)) => loaded_at = loaded_at.or(Some(Instant::now() + time)),
                _ => {
                    loaded_at = None;
                    self.is_loaded.store(false, Ordering::Relaxed);
                }
            }
        }
    }

    async fn finish_loading(&mut self) -> Result<(), tonic::Status> {
        // Players can come as soon as the word is given.
        self.is_loaded.store(true, Ordering::Relaxed);
        let (key, value) = ("loaded".into(), "true".into());
        let said = self.sdk.set_annotation(KeyValue { key, value }).await;
        self.is_loaded.store(said.is_ok(), Ordering::Relaxed);
        said.map(drop)
    }
}
