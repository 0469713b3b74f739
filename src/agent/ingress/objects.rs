//! The requests that write a server's Service and route, and the Events that tell of them.

use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::plan::Hitch;
use super::seen::{Kind, Seen};
use crate::agent::driver::{ApiFailure, ask, delete};
use crate::resources::game_server::GameServer;

pub struct Objects<'a> {
    pub client: &'a Client,
    pub server: &'a GameServer,
}

pub enum Written {
    Created(Seen),
    Repaired(Seen),
    /// The watch had not shown it yet.
    Unchanged(Seen),
}

impl Objects<'_> {
    /// Fails without a hitch if the object has moved on meanwhile.
    pub async fn write(
        &self,
        kind: Kind,
        wanted: &Value,
        seen: Option<&Seen>,
    ) -> Result<Written, Option<Hitch>> {
        let api = self.api(&kind.resource());
        let refused = |failure: ApiFailure| {
            let message = format!("cannot write the {}: {failure}", kind.name());
            match failure.code {
                Some(409) => None,
                None | Some(404 | 429 | 500..) => Some(Hitch::routine("RoutePending", message)),
                Some(_) => Some(Hitch::fault("RouteRefused", message)),
            }
        };
        let found = match seen {
            Some(seen) => seen.clone(),
            None => match create(&api, wanted).await {
                Ok(made) => return Ok(Written::Created(Seen::new(kind, made))),
                // One that has lost its label is not on the watch.
                Err(failure) if failure.code == Some(409) => {
                    self.get(kind).await.map_err(refused)?.ok_or(None)?
                }
                Err(failure) => return Err(refused(failure)),
            },
        };
        if !self.owns(&found) {
            return Err(Some(Hitch::name_taken(kind)));
        }
        if found.matches(wanted) {
            return Ok(Written::Unchanged(found));
        }
        let (name, patch) = (self.server.name_any(), Patch::Merge(found.repair(wanted)));
        let repaired = ask(api.patch(&name, &PatchParams::default(), &patch)).await;
        let repaired = Seen::new(kind, repaired.map_err(refused)?);
        Ok(match repaired.version == found.version {
            true => Written::Unchanged(repaired),
            false => Written::Repaired(repaired),
        })
    }

    /// Deletes the server's object of that kind, if it has one.
    pub async fn discard(&self, kind: Kind) -> Result<(), ApiFailure> {
        match self.get(kind).await?.filter(|it| self.owns(it)) {
            Some(ours) => {
                let (api, name) = (self.api(&kind.resource()), self.server.name_any());
                delete(&api, &name, Some(ours.uid)).await
            }
            None => Ok(()),
        }
    }

    /// An Event that cannot be stored is only logged. `type_` is Normal or Warning.
    pub async fn tell(&self, type_: &str, reason: &str, message: &str) {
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

    fn owns(&self, seen: &Seen) -> bool {
        seen.belongs_to(&self.server.uid().unwrap_or_default())
    }

    async fn get(&self, kind: Kind) -> Result<Option<Seen>, ApiFailure> {
        let (api, name) = (self.api(&kind.resource()), self.server.name_any());
        match ask(api.get(&name)).await {
            Err(failure) if failure.code == Some(404) => Ok(None),
            found => found.map(|it| Some(Seen::new(kind, it))),
        }
    }

    fn api(&self, resource: &ApiResource) -> Api<DynamicObject> {
        let namespace = self.server.namespace().unwrap_or_default();
        Api::namespaced_with(self.client.clone(), &namespace, resource)
    }
}

async fn create(api: &Api<DynamicObject>, manifest: &Value) -> Result<DynamicObject, ApiFailure> {
    ask(async {
        let object = serde::Deserialize::deserialize(manifest).map_err(kube::Error::SerdeError)?;
        api.create(&PostParams::default(), &object).await
    })
    .await
}
