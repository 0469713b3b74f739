//! Keeps one of an estimator's objects as it should be.
//!
//! It replaces rather than applies, because an apply leaves what others have added: a second
//! container, or one more key in a selector. The API server fills in defaults and webhooks add
//! more, so the stored object never equals the wanted one. What the last write returned is
//! therefore the measure of drift, and a new leader makes one write that changes nothing.

use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use roadstead_platform::cluster::unless_gone;
use serde_json::{Value, json};

use super::context::Context;
use super::estimator::Kind;

pub struct ObjectWriter {
    kind: Kind,
    /// These are the hub's fields of the last write, as they were sent and as they were stored.
    settled: Option<[Value; 2]>,
}

impl ObjectWriter {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            settled: None,
        }
    }

    pub async fn write_if_changed(
        &mut self,
        context: &Context,
        wanted: &DynamicObject,
        live: Option<&DynamicObject>,
    ) -> kube::Result<()> {
        let sent = self.parts(wanted);
        if let Some(stored) = live.map(|live| self.parts(live))
            && (sent == stored || self.settled == Some([sent.clone(), stored]))
        {
            return Ok(());
        }
        let api = context.api(self.kind);
        context.writes.inc();
        let stored = match live {
            Some(_) => replace(&api, wanted).await?,
            None => api.create(&PostParams::default(), wanted).await?,
        };
        if stored.resource_version() != wanted.resource_version() {
            tracing::info!(kind = ?self.kind, "wrote an estimator's object");
        }
        self.settled = Some([sent, self.parts(&stored)]);
        Ok(())
    }

    fn parts(&self, object: &DynamicObject) -> Value {
        json!([
            object.labels(),
            object.owner_references(),
            object.data[self.kind.body()]
        ])
    }
}

/// An object that cannot be put right in place is deleted, and the next pass creates it.
async fn replace(api: &Api<DynamicObject>, wanted: &DynamicObject) -> kube::Result<DynamicObject> {
    let name = wanted.name_any();
    let outcome = api.replace(&name, &PostParams::default(), wanted).await;
    if let Err(kube::Error::Api(status)) = &outcome
        && status.is_invalid()
        && status.message.contains("field is immutable")
    {
        let unchanged = Preconditions {
            uid: wanted.uid(),
            resource_version: wanted.resource_version(),
        };
        let params = DeleteParams::background().preconditions(unchanged);
        unless_gone(api.delete(&name, &params).await)?;
    }
    outcome
}
