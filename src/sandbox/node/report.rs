//! The node's writes about pods: a few at a time, each repeated until it lands or its pod is gone.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::{
    ResourceExt,
    api::{Api, DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::json;
use tokio::sync::Semaphore;

use super::API_TIMEOUT;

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

    /// Every try asks `status` afresh, so nothing stale is written after an outage.
    pub async fn write_status(&self, pod: &PodId, status: impl Fn() -> PodStatus) {
        self.persist(pod, |api| {
            // Strategic, to keep the conditions that others own.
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

    /// Confirms a deletion: nothing of the pod runs any more.
    pub async fn remove(&self, pod: &PodId) {
        let options = &DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions {
                uid: Some(pod.uid.clone()),
                resource_version: None,
            });
        self.persist(pod, |api| async move {
            api.delete(&pod.name, options).await.map(drop)
        })
        .await;
    }

    async fn persist<F>(&self, pod: &PodId, write: impl Fn(Api<Pod>) -> F)
    where
        F: Future<Output = kube::Result<()>>,
    {
        // Held between tries, so that an outage has a few writes knocking and not thousands.
        let _turn = self.writes.acquire().await;
        let attempt = || async {
            let api = Api::namespaced(self.client.clone(), &pod.namespace);
            match tokio::time::timeout(API_TIMEOUT, write(api)).await? {
                // Gone, or replaced by a pod of the same name.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
                Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => {
                    tracing::warn!(
                        pod = pod.name,
                        error = status.message,
                        "a write was refused"
                    );
                    Ok(())
                }
                outcome => anyhow::Ok(outcome?),
            }
        };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times();
        // The tries end with a success, or when the pod's task is dropped.
        let _ = attempt
            .retry(backoff)
            .notify(|error, _| tracing::warn!(pod = pod.name, %error, "will repeat a write"))
            .await;
    }
}
