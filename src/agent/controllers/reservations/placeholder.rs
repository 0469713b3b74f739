//! The program in a placeholder pod.

/// Does nothing until it is told to stop.
pub async fn run() -> anyhow::Result<()> {
    roadstead_platform::telemetry::stop_signal()
        .cancelled()
        .await;
    Ok(())
}
