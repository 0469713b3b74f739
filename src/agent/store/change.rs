//! How the outcome of a queued change reaches whoever asked for it.

use std::sync::Arc;

use roadstead_model::claims::Refusal;
use roadstead_model::resources::game_server::GameServer;
use tokio::sync::oneshot;

/// In each case the change was not stored, and never will be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the server no longer exists")]
    Gone,
    #[error("too many changes are waiting for the server")]
    TooManyPending,
    #[error("the API server refused the write: {0}")]
    Denied(String),
}

pub type Outcome = Result<Arc<GameServer>, ChangeError>;

/// A queued change. It goes ahead whether or not anyone waits for it.
pub struct Receipt(pub(super) oneshot::Receiver<Outcome>);

impl Receipt {
    /// Waits until the outcome is known, however long the API server takes.
    pub async fn outcome(self) -> Outcome {
        self.0.await.unwrap_or(Err(ChangeError::Gone))
    }
}
