//! Keeps a finished server's room for its fleet's next one.
//!
//! Its placeholder never loses its gate. The scheduler so never tries it, and it preempts nothing.

use std::time::Duration;

use moka::sync::Cache;
use tokio::time::Instant;

use super::hand_over::SETTLE;
use super::marks::Stage;
use super::mould::{Mould, kept_name};
use super::{create, trouble_with};
use crate::agent::fleets::RETIRED;
use crate::agent::index::fleet_of;
use crate::agent::key::ObjectKey;
use crate::agent::pods::PodFacts;
use crate::agent::store::ServerKey;
use crate::agent::term::Term;
use crate::resources::game_server::GameServer;
use crate::resources::server_spec::ServerSpec;

/// A finished server's pod waits no longer for its placeholder.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

/// By the uid of a finished server's pod: until when it waits.
pub struct Keeping(Cache<String, Instant>);

impl Default for Keeping {
    fn default() -> Self {
        Self(
            Cache::builder()
                .time_to_live(Duration::from_secs(60))
                .build(),
        )
    }
}

/// Returns whether the finished server's pod may be deleted. If not, its key comes again.
pub async fn keep_room(
    term: &Term,
    server: &GameServer,
    spec: &ServerSpec,
    pod: &PodFacts,
) -> bool {
    let (key, keeping) = (ServerKey::of(server), &term.rooms.keeping.0);
    let deadline = match keeping.get(&pod.uid) {
        Some(deadline) => deadline,
        None => {
            let Some(placeholder) = placeholder(term, server, spec, pod) else {
                return true;
            };
            let mut deadline = Instant::now();
            match create(term, &key.namespace, placeholder).await {
                Ok(()) => deadline = Instant::now() + PATIENCE,
                Err(failure) => {
                    tracing::warn!(server = %key, cause = failure.message, "cannot keep the room");
                }
            }
            keeping.insert(pod.uid.clone(), deadline);
            deadline
        }
    };
    let placeholder = ObjectKey::new(&key.namespace, &kept_name(&key.name));
    let is_held = (term.rooms.board.lock().get(&placeholder))
        .is_some_and(|it| it.pod.stage == Stage::Nominated && it.since.elapsed() >= SETTLE);
    if is_held || deadline <= Instant::now() {
        return true;
    }
    term.queues.servers.add_after(key, POLL);
    false
}

fn placeholder(
    term: &Term,
    server: &GameServer,
    spec: &ServerSpec,
    pod: &PodFacts,
) -> Option<serde_json::Value> {
    let key = fleet_of(server)?;
    let fleet = term.fleet(&key)?;
    let seconds = fleet.keep_room_seconds()?;
    // A fleet retires the servers that it has no use for.
    if server.status().reason.as_deref() == Some(RETIRED)
        || trouble_with(term, &pod.node_name).is_some()
    {
        return None;
    }
    let mould = Mould::new(&key, spec, &term.sidecar).ok()?;
    let name = server.metadata.name.as_deref()?;
    Some(mould.for_kept_room(name, &pod.node_name, seconds, [&key.name, fleet.uid()?]))
}
