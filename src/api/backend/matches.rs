//! The trait through which the API reads a hub's records of matches.

use futures::stream::BoxStream;
use roadstead_model::allocation::{Error, Key};
use roadstead_proto::v1;

/// Calls arrive authorized, and validated but for their tokens and cursors. The answers have log
/// lines, whoever asks.
#[tonic::async_trait]
pub trait Matches: Send + Sync + 'static {
    async fn get(&self, key: &Key) -> Result<v1::Match, Error>;

    /// The page size is above zero.
    async fn list(&self, query: &v1::ListMatchesRequest) -> Result<v1::ListMatchesResponse, Error>;

    /// The stream has no errors. It ends instead, and the next call says why.
    async fn watch(
        &self,
        namespace: &str,
        cursor: &str,
    ) -> Result<BoxStream<'static, v1::MatchChange>, Error>;
}
