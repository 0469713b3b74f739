//! Reads and writes keys under the hub's prefix, for work that no allocation waits for.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use roadstead_proto::etcd::{Compare, KeyValue, RequestOp, TxnRequest, TxnResponse};

use super::batch::Guard;
use super::endpoints::Endpoints;
use super::etcd::Unavailable;
use super::ops;

/// Together these outlast an election.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const RETRIES: usize = 8;

/// Clones share their connections.
#[derive(Clone)]
pub struct Keyspace {
    pub endpoints: Arc<Endpoints>,
    pub prefix: String,
    /// Gives the condition that the store has the identity which this replica has accepted.
    pub guard: Arc<dyn Fn() -> Option<Guard> + Send + Sync>,
}

impl Keyspace {
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    /// The guard changes when the store is wiped or replaced.
    pub fn guard(&self) -> Result<Guard, Unavailable> {
        self.endpoints.check()?;
        (self.guard)().ok_or_else(|| Unavailable("it has not answered yet".into()))
    }

    /// Returns what each of up to 128 reads found, all at one revision.
    pub async fn read(&self, reads: Vec<RequestOp>) -> Result<Vec<Vec<KeyValue>>, Unavailable> {
        let once = || async {
            let answer = self.txn(Vec::new(), reads.clone()).await?;
            let found = answer.responses.into_iter().filter_map(ops::found);
            Some(Vec::from_iter(found))
                .filter(|found| found.len() == reads.len())
                .ok_or_else(|| Unavailable("it has been wiped or replaced".into()))
        };
        let pauses = ConstantBuilder::new().with_delay(RETRY_PAUSE);
        (once.retry(pauses.with_max_times(RETRIES)))
            .when(|_| self.endpoints.check().is_ok())
            .await
    }

    /// Tries once, and returns whether the conditions held.
    pub async fn write(
        &self,
        conditions: Vec<Compare>,
        writes: Vec<RequestOp>,
    ) -> Result<bool, Unavailable> {
        Ok(self.txn(conditions, writes).await?.succeeded)
    }

    async fn txn(
        &self,
        mut compare: Vec<Compare>,
        success: Vec<RequestOp>,
    ) -> Result<TxnResponse, Unavailable> {
        compare.push(Compare::clone(&*self.guard()?));
        let request = TxnRequest {
            compare,
            success,
            failure: Vec::new(),
        };
        self.endpoints.txn(request).await
    }
}
