//! A game that ends each match as soon as it begins, and calls Ready again.

use std::time::Duration;

use futures::stream;
use roadstead_model::resources::game_server::LAST_ALLOCATED_ANNOTATION;
use roadstead_proto::agones_sdk::Empty;
use roadstead_proto::agones_sdk::sdk_client::SdkClient;
use tokio::time::sleep;

const HEALTH_PERIOD: Duration = Duration::from_secs(2);

pub async fn play() -> anyhow::Result<()> {
    let port = std::env::var("AGONES_SDK_GRPC_PORT")?;
    let mut sdk = SdkClient::connect(format!("http://127.0.0.1:{port}")).await?;
    let (mut pinger, pings) = (sdk.clone(), stream::unfold((), ping));
    tokio::spawn(async move { pinger.health(pings).await });
    let mut updates = sdk.watch_game_server(Empty {}).await?.into_inner();
    sdk.ready(Empty {}).await?;
    let mut last_match = None;
    while let Some(server) = updates.message().await? {
        let mut annotations = server.object_meta.unwrap_or_default().annotations;
        let this_match = annotations.remove(LAST_ALLOCATED_ANNOTATION);
        if this_match != last_match {
            last_match = this_match;
            sdk.ready(Empty {}).await?;
        }
    }
    Ok(())
}

async fn ping((): ()) -> Option<(Empty, ())> {
    sleep(HEALTH_PERIOD).await;
    Some((Empty {}, ()))
}
