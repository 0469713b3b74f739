//! Reports a failed server in an Event and in the log, with its request ids and the cause.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Resource};
use roadstead_model::resources::game_server::{GameServer, State};
use roadstead_platform::cluster::with_deadline;

use super::controller::{EVENT_MEMORY, ServerController};
use crate::endings::claims_ended_with;
use crate::keys::ServerKey;

/// An Event's message should stay near 1 KiB. The log names every request.
const MAX_IDS: usize = 5;
const DEADLINE: Duration = Duration::from_secs(5);
const COMPONENT: &str = "roadstead-agent";

impl ServerController<'_> {
    /// An Event that cannot be made must not hold up its server, so it is tried once.
    pub(super) async fn report_failure(&self, server: &GameServer) {
        let Some((name, event)) = event(server, Timestamp::now()) else {
            return;
        };
        if !self.recent.events.entry(name).or_default().is_fresh() {
            return;
        }
        let (key, params) = (ServerKey::of(server), PostParams::default());
        let events = Api::<Event>::namespaced(self.client.clone(), &key.namespace);
        let creation = with_deadline(DEADLINE, events.create(&params, &event));
        match self.store.in_background(creation).await {
            Ok(_) => {}
            // A former leader has reported it.
            Err(failure) if failure.code == Some(409) => return,
            Err(failure) => {
                tracing::warn!(server = %key, cause = failure.message, "cannot make an Event");
            }
        }
        let (status, ids) = (server.status(), request_ids(server).join(","));
        tracing::warn!(
            server = %key,
            request_id = Some(ids.as_str()).filter(|it| !it.is_empty()),
            node = status.node_name,
            reason = status.reason.as_deref(),
            cause = status.message.as_deref(),
            "a server has failed"
        );
    }
}

fn request_ids(server: &GameServer) -> Vec<&str> {
    Vec::from_iter(claims_ended_with(server).map(|it| it.request_id.as_str()))
}

/// Every leader gives one failure's Event the same name. A cause that is corrected gets another.
fn event(server: &GameServer, now: Timestamp) -> Option<(String, Event)> {
    let status = server.status();
    let failed_at = (status.end_time).filter(|_| server.state() == State::Unhealthy)?;
    if now.duration_since(failed_at).unsigned_abs() >= EVENT_MEMORY {
        return None;
    }
    let reason = status.reason.as_deref()?;
    let word = reason.chars().filter(char::is_ascii_alphanumeric).take(64);
    let word = word.collect::<String>().to_ascii_lowercase();
    let name = format!("{}.{word}", server.metadata.uid.as_ref()?);
    let cause = status.message.as_deref().unwrap_or(reason);
    let ids = request_ids(server);
    let named = ids[..ids.len().min(MAX_IDS)].join(", ");
    let message = match ids.len() {
        0 => format!("The server failed without a match: {cause}"),
        1 => format!("The server failed with the request {named}: {cause}"),
        2..=MAX_IDS => format!("The server failed with the requests {named}: {cause}"),
        count => {
            let more = count - MAX_IDS;
            format!("The server failed with the requests {named} and {more} more: {cause}")
        }
    };
    let event = Event {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            ..ObjectMeta::default()
        },
        involved_object: server.object_ref(&()),
        type_: Some("Warning".into()),
        reason: Some(reason.into()),
        message: Some(message),
        source: Some(EventSource {
            component: Some(COMPONENT.into()),
            host: None,
        }),
        first_timestamp: Some(Time(failed_at)),
        last_timestamp: Some(Time(failed_at)),
        count: Some(1),
        ..Event::default()
    };
    Some((name, event))
}
