//! The requests that write a server's Service and route, and the Events that tell of them.

use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use roadstead_model::resources::game_server::GameServer;
use roadstead_platform::cluster::{REQUEST_TIMEOUT, RequestError, delete_by_uid, with_deadline};
use serde_json::{Value, json};

use super::observed::{Kind, ObservedObject};
use super::plan::RouteBlocker;

pub struct RouteClient<'a> {
    pub client: &'a Client,
    pub server: &'a GameServer,
}

pub enum Written {
    Created(ObservedObject),
    Repaired(ObservedObject),
    /// The watch had not shown it yet.
    Unchanged(ObservedObject),
}

impl RouteClient<'_> {
    /// The error is `None` if the object only changed in the meantime.
    pub async fn write(
        &self,
        kind: Kind,
        desired: &Value,
        observed: Option<&ObservedObject>,
    ) -> Result<Written, Option<RouteBlocker>> {
        let api = self.api(&kind.resource());
        let refused = |failure: RequestError| {
            let message = format!("cannot write the {}: {failure}", kind.name());
            match failure.code {
                Some(409) => None,
                None | Some(404 | 429 | 500..) => {
                    Some(RouteBlocker::routine("RoutePending", message))
                }
                Some(_) => Some(RouteBlocker::fault("RouteRefused", message)),
            }
        };
        let found = match observed {
            Some(observed) => observed.clone(),
            None => match create(&api, desired).await {
                Ok(made) => return Ok(Written::Created(ObservedObject::new(kind, made))),
                // An object that has lost its label exists, although the watch does not show it.
                Err(failure) if failure.code == Some(409) => {
                    self.get(kind).await.map_err(refused)?.ok_or(None)?
                }
                Err(failure) => return Err(refused(failure)),
            },
        };
        if !self.owns(&found) {
            return Err(Some(RouteBlocker::name_taken(kind)));
        }
        if found.matches(desired) {
            return Ok(Written::Unchanged(found));
        }
        let (name, patch) = (self.server.name_any(), Patch::Merge(found.repair(desired)));
        let repaired = with_deadline(
            REQUEST_TIMEOUT,
            api.patch(&name, &PatchParams::default(), &patch),
        )
        .await;
        let repaired = ObservedObject::new(kind, repaired.map_err(refused)?);
        Ok(match repaired.version == found.version {
            true => Written::Unchanged(repaired),
            false => Written::Repaired(repaired),
        })
    }

    /// Deletes the server's object of that kind, if it has one.
    pub async fn discard(&self, kind: Kind) -> Result<(), RequestError> {
        match self.get(kind).await?.filter(|it| self.owns(it)) {
            Some(ours) => {
                let (api, name) = (self.api(&kind.resource()), self.server.name_any());
                delete_by_uid(&api, &name, Some(ours.uid)).await
            }
            None => Ok(()),
        }
    }

    /// An Event that cannot be stored is only logged. `type_` is Normal or Warning.
    pub async fn emit_event(&self, type_: &str, reason: &str, message: &str) {
        let now = format!("{:.0}", Timestamp::now());
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}-", self.server.name_any())},
            "involvedObject": self.server.object_ref(&()),
            "source": {"component": "roadstead-agent"},
            "type": type_,
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        let api = self.api(&ApiResource::from_gvk(&GroupVersionKind::gvk(
            "", "v1", "Event",
        )));
        if let Err(failure) = create(&api, &event).await {
            tracing::warn!(server = self.server.name_any(), reason, %failure, "an Event is lost");
        }
    }

    fn owns(&self, observed: &ObservedObject) -> bool {
        observed.belongs_to(&self.server.uid().unwrap_or_default())
    }

    async fn get(&self, kind: Kind) -> Result<Option<ObservedObject>, RequestError> {
        let (api, name) = (self.api(&kind.resource()), self.server.name_any());
        match with_deadline(REQUEST_TIMEOUT, api.get(&name)).await {
            Err(failure) if failure.code == Some(404) => Ok(None),
            found => found.map(|it| Some(ObservedObject::new(kind, it))),
        }
    }

    fn api(&self, resource: &ApiResource) -> Api<DynamicObject> {
        let namespace = self.server.namespace().unwrap_or_default();
        Api::namespaced_with(self.client.clone(), &namespace, resource)
    }
}

async fn create(api: &Api<DynamicObject>, manifest: &Value) -> Result<DynamicObject, RequestError> {
    with_deadline(REQUEST_TIMEOUT, async {
        let object = serde::Deserialize::deserialize(manifest).map_err(kube::Error::SerdeError)?;
        api.create(&PostParams::default(), &object).await
    })
    .await
}
