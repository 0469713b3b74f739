//! Runs a reconciler over a queue.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use tokio::time::Instant;

use super::key::ObjectKey;
use crate::cluster::{self, WorkQueue};

/// No request to the API server holds a worker for longer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How long an object rests after a step of its own has failed.
const REST: Duration = Duration::from_secs(1);

/// Runs until dropped, on at most `workers` keys at once and never twice on one. A key whose step
/// fails is tried again after a rest, however often it is queued meanwhile.
pub async fn drive<F>(queue: &WorkQueue<ObjectKey>, workers: usize, step: impl Fn(ObjectKey) -> F)
where
    F: Future<Output = anyhow::Result<()>>,
{
    let mut running = FuturesUnordered::new();
    // For each running key, whether it was queued again.
    let mut active: HashMap<ObjectKey, bool> = HashMap::new();
    let mut resting: HashMap<ObjectKey, Instant> = HashMap::new();
    loop {
        tokio::select! {
            key = queue.next(), if running.len() < workers => {
                let rest = resting.get(&key).and_then(|end| end.checked_duration_since(Instant::now()));
                if let Some(again) = active.get_mut(&key) {
                    *again = true;
                } else if let Some(rest) = rest {
                    queue.add_after(key, rest);
                } else {
                    resting.remove(&key);
                    active.insert(key.clone(), false);
                    let work = step(key.clone());
                    running.push(async move { (key, work.await) });
                }
            }
            Some((key, outcome)) = running.next() => {
                let again = active.remove(&key) == Some(true);
                if let Err(error) = outcome {
                    tracing::warn!(object = %key, cause = format!("{error:#}"), "will try again");
                    resting.insert(key.clone(), Instant::now() + REST);
                    queue.add_after(key, REST);
                } else if again {
                    queue.add(key);
                }
            }
        }
        // A long queue of steps that need no I/O must not starve the tasks beside this one.
        tokio::task::consume_budget().await;
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiFailure {
    pub code: Option<u16>,
    pub message: String,
}

/// One request to the API server, with a deadline.
pub async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiFailure> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(answer) => answer.map_err(|error| ApiFailure {
            code: cluster::status_code(&error),
            message: cluster::describe(&error),
        }),
        Err(_) => Err(ApiFailure {
            code: None,
            message: "the API server did not answer".into(),
        }),
    }
}

/// Deletes that very object. It is no failure if it is gone, or another has its name.
pub async fn delete<K>(api: &Api<K>, name: &str, uid: Option<String>) -> Result<(), ApiFailure>
where
    K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    let preconditions = Preconditions {
        uid,
        resource_version: None,
    };
    match ask(api.delete(
        name,
        &DeleteParams::background().preconditions(preconditions),
    ))
    .await
    {
        Err(failure) if !matches!(failure.code, Some(404 | 409)) => Err(failure),
        _ => Ok(()),
    }
}
