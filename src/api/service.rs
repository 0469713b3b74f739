//! What gRPC and REST have in common: validation, permission and the deadline.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::access::{Access, Verb};
use super::admission::Call;
use super::{Allocator, Catalog, Overview};
use crate::allocation::{Allocation, Error, Key, Reason, Request, validate_name};
use crate::proto::v1;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(300);

/// An allocator's own answer at the deadline says more than ours, so it gets a moment to give it.
const LAST_WORD: Duration = Duration::from_millis(250);

pub struct Service {
    pub allocator: Arc<dyn Allocator>,
    pub catalog: Arc<dyn Catalog>,
    pub overview: Option<Arc<dyn Overview>>,
    access: Access,
}

impl Service {
    pub fn new(allocator: Arc<dyn Allocator>, catalog: Arc<dyn Catalog>, access: Access) -> Self {
        Self {
            allocator,
            catalog,
            overview: None,
            access,
        }
    }

    pub async fn allocate(
        &self,
        call: &Call,
        mut message: v1::AllocateRequest,
    ) -> Result<v1::Allocation, Error> {
        if message.request_id.is_empty() {
            message.request_id = Uuid::new_v4().to_string();
        }
        let deadline = deadline(call, read_timeout(message.timeout)?);
        let request = Request::try_from(message)?;
        self.permit(call, Verb::Create, &request.namespace, deadline)
            .await?;
        answer(self.allocator.allocate(request, deadline), deadline).await
    }

    pub async fn get(&self, call: &Call, key: Key) -> Result<v1::Allocation, Error> {
        key.validate()?;
        let deadline = deadline(call, DEFAULT_TIMEOUT);
        self.permit(call, Verb::Get, &key.namespace, deadline)
            .await?;
        answer(self.allocator.get(key, deadline), deadline).await
    }

    /// It finishes what Allocate began, so it needs the same permission.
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
        let deadline = deadline(call, DEFAULT_TIMEOUT);
        self.permit(call, Verb::Create, &key.namespace, deadline)
            .await?;
        let commit = (self.allocator).commit(key, message.cluster, message.game_server, deadline);
        answer(commit, deadline).await
    }

    pub async fn release(&self, call: &Call, key: Key) -> Result<v1::Allocation, Error> {
        key.validate()?;
        let deadline = deadline(call, DEFAULT_TIMEOUT);
        self.permit(call, Verb::Delete, &key.namespace, deadline)
            .await?;
        answer(self.allocator.release(key, deadline), deadline).await
    }

    pub async fn permit(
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

async fn answer(
    work: impl Future<Output = Result<Allocation, Error>>,
    deadline: Instant,
) -> Result<v1::Allocation, Error> {
    in_time(work, deadline).await.map(Into::into)
}

pub async fn in_time(
    work: impl Future<Output = Result<Allocation, Error>>,
    deadline: Instant,
) -> Result<Allocation, Error> {
    let late = |_| Error::new(Reason::Deadline, "the deadline passed without an answer");
    timeout_at(deadline + LAST_WORD, work).await.map_err(late)?
}

pub fn deadline(call: &Call, timeout: Duration) -> Instant {
    call.arrived
        + call
            .grpc_timeout
            .map_or(timeout, |limit| limit.min(timeout))
}

pub fn read_timeout(timeout: Option<pbjson_types::Duration>) -> Result<Duration, Error> {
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
