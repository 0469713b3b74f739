//! Reads and changes an Agones cluster's servers through its API server.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use roadstead_api::member::Error;
use roadstead_model::allocation::{self, Key, Reason};
use roadstead_model::resources::agones::{ABANDONED, CLAIM_ANNOTATION, REQUEST_LABEL, Server};
use roadstead_platform::cluster::{RequestError, kubeconfig, with_deadline};
use serde_json::json;
use tokio::sync::{Mutex, watch};

use super::claims;
use super::claims::Edit;

/// After this, the client's connections are taken to be frozen.
const DEADLINE: Duration = Duration::from_secs(3);

pub type Kubeconfig = Option<Arc<[u8]>>;

pub struct Servers {
    kubeconfig: watch::Receiver<Kubeconfig>,
    allow_unsafe: bool,
    /// The client is kept with the kubeconfig that it was made from.
    client: Mutex<Option<(Arc<[u8]>, Client)>>,
}

impl Servers {
    pub fn new(kubeconfig: watch::Receiver<Kubeconfig>, allow_unsafe: bool) -> Self {
        Self {
            kubeconfig,
            allow_unsafe,
            client: Mutex::default(),
        }
    }

    #[cfg(test)]
    pub fn with_client(client: Client) -> Self {
        let text = Arc::<[u8]>::from([]);
        Self {
            client: Mutex::new(Some((text.clone(), client))),
            ..Self::new(watch::channel(Some(text)).1, false)
        }
    }

    /// Returns the server with that name, or else all that are labelled with the request id,
    /// whether or not their claim is live. Both reads are consistent. The name saves a list, for
    /// which an API server may read every server of the namespace from etcd.
    pub async fn find(&self, key: &Key, name: Option<&str>) -> Result<Vec<Server>, Error> {
        let read = async {
            let api = self.api(&key.namespace).await?;
            if let Some(name) = name {
                let server = self.send(api.get_opt(name)).await;
                return Ok(Vec::from_iter(server.map_err(|it| failed("read", &it))?));
            }
            let selector = format!("{REQUEST_LABEL}={}", claims::label(&key.request_id));
            let params = ListParams::default().labels(&selector);
            let listed = self.send(api.list(&params)).await;
            Ok::<_, Error>(listed.map_err(|error| failed("list", &error))?.items)
        };
        // A read that fails has changed nothing, so it leaves no attempt to revoke.
        let refusal = |error: Error| refuse(Reason::Unreachable, &error.to_string());
        read.await.map_err(refusal)
    }

    /// Returns false if the server is no longer as it was seen.
    pub async fn edit(&self, server: &Server, edit: &Edit) -> Result<bool, Error> {
        let api = self.api(&server.namespace().unwrap_or_default()).await?;
        let (name, version) = (server.name_any(), server.resource_version());
        let write = async {
            let (Edit::Store(claim)
            | Edit::Disown(claim)
            | Edit::Abandon(claim)
            | Edit::Delete(claim)) = edit;
            let mut patch = json!({"metadata": {
                "resourceVersion": version,
                "annotations": {CLAIM_ANNOTATION: claim.to_annotation()},
            }});
            if let Edit::Abandon(_) = edit {
                patch["metadata"]["labels"] = json!({REQUEST_LABEL: ABANDONED});
            }
            let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
            let patched = api.patch(&name, &params, &patch).await?;
            if let Edit::Delete(_) = edit {
                let unchanged = DeleteParams::background().preconditions(Preconditions {
                    uid: server.uid(),
                    resource_version: patched.resource_version(),
                });
                api.delete(&name, &unchanged).await?;
            }
            Ok(())
        };
        match self.send(write).await {
            Ok(()) => Ok(true),
            Err(error) if matches!(error.code, Some(404 | 409)) => Ok(false),
            Err(error) => Err(failed("change", &error)),
        }
    }

    async fn api(&self, namespace: &str) -> Result<Api<Server>, Error> {
        let text = self.kubeconfig.borrow().clone();
        let text = text.ok_or_else(|| Error::Unknown("the member has no kubeconfig".into()))?;
        let mut kept = self.client.lock().await;
        if let Some((_, client)) = kept.as_ref().filter(|(from, _)| *from == text) {
            return Ok(Api::namespaced(client.clone(), namespace));
        }
        let unusable = |error: kubeconfig::Error| Error::Unknown(error.to_string());
        let file = kubeconfig::parse(&text, self.allow_unsafe).map_err(unusable)?;
        let client = kubeconfig::connect(file).await.map_err(unusable)?;
        *kept = Some((text, client.clone()));
        Ok(Api::namespaced(client, namespace))
    }

    /// Drops the client after a timeout, since its connections may be frozen.
    async fn send<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, RequestError> {
        with_deadline(DEADLINE, request).await.inspect_err(|error| {
            // While the lock is held, a new client is being made anyway.
            if error.timed_out
                && let Ok(mut kept) = self.client.try_lock()
            {
                *kept = None;
            }
        })
    }
}

fn failed(verb: &str, error: &RequestError) -> Error {
    Error::Unknown(format!("cannot {verb} game servers: {error}"))
}

pub fn refuse(reason: Reason, message: &str) -> Error {
    allocation::Error::new(reason, message).into()
}
