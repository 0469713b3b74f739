//! What the hub asks of one member of etcd.

use roadstead_proto::etcd::{StatusResponse, TxnRequest, TxnResponse};

/// The store gave no answer. A write may still have taken effect, or may yet.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

#[tonic::async_trait]
pub trait Etcd: Send + Sync + 'static {
    /// This may hang, so the caller sets a deadline.
    async fn txn(&self, request: TxnRequest) -> Result<TxnResponse, Unavailable>;

    /// This must end within seconds.
    async fn status(&self) -> Result<StatusResponse, Unavailable>;
}
