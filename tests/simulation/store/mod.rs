//! A model of an etcd cluster: members that fail one by one, in front of the same data.
//!
//! The tests send the same transactions to that data and to a real etcd.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use roadstead_hub::simulation::{Etcd, MemoryEtcd, Unavailable};
use roadstead_proto::etcd::{StatusResponse, TxnRequest, TxnResponse};
use tokio::time::timeout;

use crate::plan::{STORE, STORE_MEMBERS};
use crate::runtime::network::Host;
use crate::runtime::remote::Remote;
use crate::unreliable::Unreliable;

/// The hub's own client waits this long too.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Store {
    pub data: Arc<MemoryEtcd>,
    pub members: [Unreliable; STORE_MEMBERS],
}

impl Store {
    /// Returns a client of each member, with a connection of its own.
    pub fn clients(&self, host: &Host) -> Vec<Arc<dyn Etcd>> {
        let client = |member: &Unreliable| -> Arc<dyn Etcd> {
            Arc::new(Client {
                remote: Remote::new(host, STORE),
                member: member.clone(),
                data: self.data.clone(),
            })
        };
        self.members.iter().map(client).collect()
    }
}

struct Client {
    remote: Remote,
    member: Unreliable,
    data: Arc<MemoryEtcd>,
}

impl Client {
    async fn ask<T: Send + 'static>(
        &self,
        perform: impl FnOnce() -> Result<T, Unavailable> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let member = self.member.clone();
        match self
            .remote
            .call(async move { member.pass(perform).await })
            .await
        {
            Ok(Some(outcome)) => outcome,
            Ok(None) => Err(Unavailable("request timed out".into())),
            Err(error) => Err(Unavailable(error.to_string())),
        }
    }
}

#[tonic::async_trait]
impl Etcd for Client {
    async fn txn(&self, request: TxnRequest) -> Result<TxnResponse, Unavailable> {
        let data = self.data.clone();
        self.ask(move || data.apply(request)).await
    }

    async fn status(&self) -> Result<StatusResponse, Unavailable> {
        let status = self.data.status().await;
        let answer = timeout(STATUS_TIMEOUT, self.ask(|| status)).await;
        answer.map_err(|_| Unavailable("no answer".into()))?
    }
}
