//! Writes pods' status and confirms their deletion. A few writes run at a time, and each is retried
//! until it succeeds or its pod is gone.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, Patch, PatchParams, Preconditions};
use roadstead_platform::cluster::with_deadline;
use serde_json::json;
use tokio::sync::Semaphore;

use super::durations::API_TIMEOUT;

const CONCURRENT_WRITES: usize = 16;

pub struct Reporter {
    client: kube::Client,
    writes: Semaphore,
}

/// Writes name the uid, so that they never land on a later pod of the same name.
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl PodId {
    pub fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
        }
    }
}

impl Reporter {
    pub fn new(client: kube::Client) -> Self {
        let writes = Semaphore::new(CONCURRENT_WRITES);
        Self { client, writes }
    }

    /// Every try calls `status` again, so that nothing stale is written after an outage.
    pub async fn write_status(&self, pod: &PodId, status: impl Fn() -> PodStatus) {
        self.write_with_retries(pod, |api| {
            // A strategic merge keeps the conditions that others own.
            let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": status()}));
            async move {
                let options = PatchParams::default();
                api.patch_status(&pod.name, &options, &patch)
                    .await
                    .map(drop)
            }
        })
        .await;
    }

    /// Confirms a deletion, once nothing of the pod runs any more.
    pub async fn remove(&self, pod: &PodId) {
        let options = &DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions {
                uid: Some(pod.uid.clone()),
                resource_version: None,
            });
        self.write_with_retries(pod, |api| async move {
            api.delete(&pod.name, options).await.map(drop)
        })
        .await;
    }

    async fn write_with_retries<F>(&self, pod: &PodId, write: impl Fn(Api<Pod>) -> F)
    where
        F: Future<Output = kube::Result<()>>,
    {
        // The permit is kept between tries, so that only a few writes are retried during an outage,
        // and not thousands.
        let _permit = self.writes.acquire().await;
        let try_once = || async {
            let api = Api::namespaced(self.client.clone(), &pod.namespace);
            match with_deadline(API_TIMEOUT, write(api)).await {
                // The pod is gone, or another of the same name has replaced it.
                Err(error) if matches!(error.code, Some(404 | 409)) => Ok(()),
                Err(error) if matches!(error.code, Some(400 | 422)) => {
                    tracing::warn!(pod = pod.name, error = error.message, "a write was refused");
                    Ok(())
                }
                outcome => outcome,
            }
        };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times();
        // The tries end with a success, or when the pod's task is dropped.
        let _ = try_once
            .retry(backoff)
            .notify(|error, _| tracing::warn!(pod = pod.name, %error, "will repeat a write"))
            .await;
    }
}
