//! What the simulated programs run on: time, randomness, processes and a network.

pub mod clock;
pub mod http;
pub mod log;
pub mod network;
pub mod process;
pub mod remote;
pub mod system;

/// Starts a task of the simulation's own, whose failure ends the run.
pub fn spawn(task: impl Future<Output = anyhow::Result<()>> + Send + 'static) {
    tokio::spawn(async { task.await.expect("a model or a stand-in failed") });
}
