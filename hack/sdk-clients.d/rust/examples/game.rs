//! Makes every stable and beta call of the Rust SDK. Its server must have the counter `rooms`
//! (1 of 10) and the list `players` (test0 to test2, of 100), as that of `sidecar --local` does.

use std::time::Duration;

use agones::{Sdk, beta::Beta};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let mut sdk = Sdk::new(None, None).await?;
    let mut watch = sdk.watch_gameserver().await?;
    let mut until = async |state: &str| -> Outcome {
        loop {
            let server = watch.message().await?.ok_or("the watch ended")?;
            if server.status.is_some_and(|status| status.state == state) {
                return Ok(());
            }
        }
    };
    let health = sdk.health_check();
    health.send(()).await?;
    sdk.ready().await?;
    until("Ready").await?;
    sdk.reserve(Duration::from_secs(2)).await?;
    until("Reserved").await?;
    until("Ready").await?;
    sdk.allocate().await?;
    metadata(&mut sdk).await?;
    counters(sdk.beta().clone()).await?;
    lists(sdk.beta().clone()).await?;
    sdk.shutdown().await?;
    until("Shutdown").await?;
    println!("played a match");
    Ok(())
}

async fn metadata(sdk: &mut Sdk) -> Outcome {
    sdk.set_label("mode", "duel").await?;
    sdk.set_annotation("note", "two words").await?;
    assert!(sdk.set_label("mode", "two words").await.is_err());
    let server = sdk.get_gameserver().await?;
    let (meta, status) = server.object_meta.zip(server.status).ok_or("no status")?;
    assert_eq!(meta.labels["agones.dev/sdk-mode"], "duel");
    assert_eq!(meta.annotations["agones.dev/sdk-note"], "two words");
    assert_eq!(status.state, "Allocated");
    assert_eq!(status.counters["rooms"].capacity, 10);
    assert_eq!(status.lists["players"].values.len(), 3);
    Ok(())
}

async fn counters(mut beta: Beta) -> Outcome {
    beta.increment_counter("rooms", 9).await?;
    assert!(beta.increment_counter("rooms", 1).await.is_err());
    beta.decrement_counter("rooms", 10).await?;
    assert_eq!(beta.get_counter_count("rooms").await?, 0);
    beta.set_counter_count("rooms", 10).await?;
    beta.set_counter_capacity("rooms", 1).await?;
    assert_eq!(beta.get_counter_count("rooms").await?, 1);
    assert_eq!(beta.get_counter_capacity("rooms").await?, 1);
    Ok(())
}

async fn lists(mut beta: Beta) -> Outcome {
    beta.append_list_value("players", "a").await?;
    assert!(beta.append_list_value("players", "a").await.is_err());
    beta.delete_list_value("players", "test0").await?;
    assert!(beta.list_contains("players", "a").await?);
    assert_eq!(beta.get_list_length("players").await?, 3);
    beta.set_list_capacity("players", 2).await?;
    assert_eq!(beta.get_list_capacity("players").await?, 2);
    assert_eq!(beta.get_list_values("players").await?, ["test1", "test2"]);
    Ok(())
}
