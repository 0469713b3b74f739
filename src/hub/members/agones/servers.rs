//! Reads and changes an Agones cluster's servers through its API server.

use std::collections::BTreeSet;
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

    /// Returns the servers that are labelled with the request id, whether or not their claim is
    /// live, and the `known` one. A consistent list can read every server of the namespace from
    /// etcd, so the API server's cache gives the names, and only those servers are read afresh.
    pub async fn find(&self, key: &Key, known: Option<String>) -> Result<Vec<Server>, Error> {
        let selector = format!("{REQUEST_LABEL}={}", claims::label(&key.request_id));
        let params = ListParams::default().labels(&selector).match_any();
        let read = async {
            let api = self.api(&key.namespace).await?;
            let listed = self.send(api.list(&params)).await;
            let listed = listed.map_err(|error| failed("list", &error))?.items;
            let mut names = BTreeSet::from_iter(known);
            names.extend(listed.iter().map(ResourceExt::name_any));
            let mut servers = Vec::new();
            for name in names {
                let server = self.send(api.get_opt(&name)).await;
                servers.extend(server.map_err(|error| failed("read", &error))?);
            }
            Ok::<_, Error>(servers)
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
            let (Edit::Store(claim) | Edit::Disown(claim) | Edit::Abandon(claim)) = edit else {
                let unchanged = DeleteParams::background().preconditions(Preconditions {
                    uid: server.uid(),
                    resource_version: version,
                });
                return api.delete(&name, &unchanged).await.map(drop);
            };
            let mut patch = json!({"metadata": {
                "resourceVersion": version,
                "annotations": {CLAIM_ANNOTATION: claim.to_annotation()},
            }});
            if let Edit::Abandon(_) = edit {
                patch["metadata"]["labels"] = json!({REQUEST_LABEL: ABANDONED});
            }
            let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
            api.patch(&name, &params, &patch).await.map(drop)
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
