//! One of the Secrets in which endings outlast the agent. They are Secrets because a game's log may
//! hold some.

use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use prost::Message;
use roadstead_api::member::Ending;
use roadstead_platform::cluster::{RequestError, with_deadline};
use roadstead_proto::member::Endings;

const KEY: &str = "endings";
const DEADLINE: Duration = Duration::from_secs(5);

/// Its writes are conditional, so a former leader's late write undoes none of its successor's.
pub struct EndingsSecret {
    api: Api<Secret>,
    name: String,
    /// This is `None` if the Secret does not exist.
    version: Option<String>,
    /// This is false at first, and after a write that has failed.
    is_current: bool,
}

impl EndingsSecret {
    pub fn new(api: Api<Secret>, number: usize) -> Self {
        Self {
            api,
            name: format!("roadstead-endings-{number}"),
            version: None,
            is_current: false,
        }
    }

    /// Gives nothing if this replica already knows what the Secret holds.
    pub async fn read_news(&mut self) -> Result<Vec<Ending>, RequestError> {
        if self.is_current {
            return Ok(Vec::new());
        }
        let found = with_deadline(DEADLINE, self.api.get_opt(&self.name)).await?;
        let Secret { metadata, data, .. } = found.unwrap_or_default();
        (self.version, self.is_current) = (metadata.resource_version, true);
        let bytes = data.and_then(|mut it| it.remove(KEY)).unwrap_or_default();
        let decoded = Endings::decode(&bytes.0[..]).inspect_err(|error| {
            tracing::warn!(secret = self.name, %error, "ignoring endings that cannot be read");
        });
        Ok(decoded.unwrap_or_default().endings)
    }

    /// A Secret that would be empty is deleted.
    pub async fn write(&mut self, endings: Vec<Ending>) -> Result<(), RequestError> {
        self.is_current = false;
        let (api, name, version) = (&self.api, &self.name, self.version.take());
        if !endings.is_empty() {
            let secret = Secret {
                metadata: ObjectMeta {
                    name: Some(name.clone()),
                    resource_version: version.clone(),
                    ..ObjectMeta::default()
                },
                data: Some([(KEY.into(), ByteString(Endings { endings }.encode_to_vec()))].into()),
                ..Secret::default()
            };
            let params = PostParams::default();
            let written = match version {
                None => with_deadline(DEADLINE, api.create(&params, &secret)).await?,
                Some(_) => with_deadline(DEADLINE, api.replace(name, &params, &secret)).await?,
            };
            self.version = written.metadata.resource_version;
        } else if version.is_some() {
            let params = DeleteParams::default().preconditions(Preconditions {
                uid: None,
                resource_version: version,
            });
            with_deadline(DEADLINE, api.delete(name, &params)).await?;
        }
        self.is_current = true;
        Ok(())
    }
}
