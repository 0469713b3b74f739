//! What every protocol does with a decoded call: validate it, set its deadline and check
//! permission.

mod capacity;
mod matches;
mod overview;

use std::sync::Arc;
use std::time::Duration;

use roadstead_model::allocation::{
    Allocation, Error, Key, Operation, Reason, Request, validate_name,
};
use roadstead_proto::v1;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use crate::access::{Access, Verb};
use crate::backend::{Allocator, Catalog, HubBackend};
use crate::gate::Call;
use crate::limits::fair_limit::FairLimit;
use crate::loading;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(300);

/// An allocator's own error at the deadline says more than ours, so we wait a moment longer for it.
const DEADLINE_GRACE: Duration = Duration::from_millis(250);

/// One user can have half of these.
const MAX_WATCHES: usize = 128;

pub struct Service {
    pub allocator: Arc<dyn Allocator>,
    pub catalog: Arc<dyn Catalog>,
    hub: Option<HubBackend>,
    watches: FairLimit,
    access: Access,
}

impl Service {
    pub fn new(
        allocator: Arc<dyn Allocator>,
        catalog: Arc<dyn Catalog>,
        hub: Option<HubBackend>,
        access: Access,
    ) -> Self {
        Self {
            allocator,
            catalog,
            hub,
            watches: FairLimit::new(MAX_WATCHES),
            access,
        }
    }

    pub async fn allocate(
        &self,
        call: &Call,
        mut message: v1::AllocateRequest,
    ) -> Result<v1::Allocation, Error> {
        let id_is_generated = message.request_id.is_empty();
        if id_is_generated {
            message.request_id = Uuid::new_v4().to_string();
        }
        let timeout = message.timeout.map(|it| read_timeout(Some(it)));
        let timeout = timeout.transpose()?;
        let operation = Operation::Allocate(Request {
            id_is_generated,
            ..message.try_into()?
        });
        self.perform(call, operation, timeout).await
    }

    pub async fn get(&self, call: &Call, key: Key) -> Result<v1::Allocation, Error> {
        key.validate()?;
        self.perform(call, Operation::Get(key), None).await
    }

    pub async fn commit(
        &self,
        call: &Call,
        message: v1::CommitRequest,
    ) -> Result<v1::Allocation, Error> {
        let key = Key {
            namespace: message.namespace,
            request_id: message.request_id,
        };
        key.validate()?;
        validate_name("gameServer", &message.game_server)?;
        // An agent that has joined no hub has no name.
        if !message.cluster.is_empty() {
            validate_name("cluster", &message.cluster)?;
        }
        let operation = Operation::Commit {
            key,
            cluster: message.cluster,
            game_server: message.game_server,
        };
        self.perform(call, operation, None).await
    }

    pub async fn release(&self, call: &Call, key: Key) -> Result<v1::Allocation, Error> {
        key.validate()?;
        self.perform(call, Operation::release(key), None).await
    }

    async fn perform(
        &self,
        call: &Call,
        operation: Operation,
        timeout: Option<Duration>,
    ) -> Result<v1::Allocation, Error> {
        let verb = match operation {
            // A commit finishes what an allocation began, so it needs the same permission.
            Operation::Allocate(_) | Operation::Commit { .. } => Verb::Create,
            Operation::Get(_) => Verb::Get,
            Operation::Release { .. } => Verb::Delete,
        };
        let deadline = deadline(call, timeout.unwrap_or(DEFAULT_TIMEOUT));
        self.authorize(call, verb, operation.namespace(), deadline)
            .await?;
        let answer = self.allocator.perform(operation, deadline);
        until_deadline(answer, call, timeout).await.map(Into::into)
    }

    pub async fn authorize(
        &self,
        call: &Call,
        verb: Verb,
        namespace: &str,
        deadline: Instant,
    ) -> Result<(), Error> {
        match timeout_at(deadline, self.access.authorize(&call.user, verb, namespace)).await {
            Ok(Err(refusal)) => Err(refusal),
            Ok(Ok(())) if Instant::now() < deadline => Ok(()),
            _ => Err(Error::new(
                Reason::Deadline,
                "the deadline passed before any member was asked",
            )),
        }
    }
}

/// A call that sets no `timeout` has the default, and on top of it the time for a game to load.
pub async fn until_deadline(
    work: impl Future<Output = Result<Allocation, Error>>,
    call: &Call,
    timeout: Option<Duration>,
) -> Result<Allocation, Error> {
    let [first, latest] =
        [DEFAULT_TIMEOUT, MAX_TIMEOUT].map(|unset| deadline(call, timeout.unwrap_or(unset)));
    let work = loading::within_deadline(first, DEADLINE_GRACE, work);
    let late = || Error::new(Reason::Deadline, "the deadline passed without an answer");
    loading::scope(latest, work).await.ok_or_else(late)?
}

pub fn deadline(call: &Call, timeout: Duration) -> Instant {
    call.arrived
        + call
            .grpc_timeout
            .map_or(timeout, |limit| limit.min(timeout))
}

fn read_timeout(timeout: Option<pbjson_types::Duration>) -> Result<Duration, Error> {
    let Some(timeout) = timeout else {
        return Ok(DEFAULT_TIMEOUT);
    };
    let usable = |timeout: &Duration| !timeout.is_zero() && *timeout <= MAX_TIMEOUT;
    Duration::try_from(timeout)
        .ok()
        .filter(usable)
        .ok_or_else(|| {
            Error::invalid(
                "timeout",
                format!("must be above 0s and at most {MAX_TIMEOUT:?}"),
            )
        })
}
