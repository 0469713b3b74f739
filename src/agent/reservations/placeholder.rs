//! The program in a placeholder pod.

/// Does nothing until it is told to stop.
pub async fn run() -> anyhow::Result<()> {
    crate::telemetry::stop_signal().cancelled().await;
    Ok(())
}
