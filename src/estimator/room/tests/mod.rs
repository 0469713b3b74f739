//! A cluster made of JSON objects, for the tests of the count.

mod admission;
mod fleets;
mod generations;
mod nodes;

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_model::resources::agent_settings::{SETTINGS_CONFIG_MAP, SETTINGS_KEY};
use roadstead_platform::cluster::{Change, ObjectKey};
use roadstead_proto::estimator::room_request::Subject;
use roadstead_proto::estimator::{Room, RoomRequest};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::error::RoomError;
use super::node_cache::Snapshot;
use super::objects::keyed::Keyed;
use super::*;

/// A member whose agent has the ports 7000 to 7009, and sidecars that request 100m.
struct TestCluster(ClusterState);

fn applied<T: DeserializeOwned>(object: &Value) -> Change<T> {
    Change::Applied(serde_json::from_str(&object.to_string()).unwrap())
}

fn applied_entry<T: DeserializeOwned>(object: &Value) -> Change<(ObjectKey, T)> {
    applied(object).map(Keyed::into_entry)
}

/// A JSON merge patch, except that nothing is removed.
fn with(mut base: Value, patch: Value) -> Value {
    match patch {
        Value::Object(fields) if base.is_object() => {
            for (name, value) in fields {
                base[&name] = with(base[&name].take(), value);
            }
            base
        }
        other => other,
    }
}

fn node(name: &str, cpu: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "status": {
            "allocatable": {"cpu": cpu, "memory": "64Gi", "pods": "100"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn container(cpu: &str) -> Value {
    json!({"name": "game", "resources": {"requests": {"cpu": cpu}}})
}

fn spec(cpu: &str) -> Value {
    json!({"containers": [container(cpu)]})
}

/// It waits for a node if `node` is empty.
fn pod(name: &str, node: &str, cpu: &str) -> Value {
    json!({
        "metadata": {"namespace": "games", "name": name},
        "spec": with(spec(cpu), json!({"nodeName": node})),
    })
}

fn in_games(name: &str, body: Value) -> Value {
    with(
        json!({"metadata": {"namespace": "games", "name": name}}),
        body,
    )
}

fn limiting_factor(room: &Room) -> (u32, &str) {
    (room.fits, &room.limited_by)
}

impl TestCluster {
    fn new(nodes: &[Value], pods: &[Value]) -> Self {
        let mut cluster = Self(ClusterState::default());
        pods.iter()
            .for_each(|it| cluster.0.node_cache.observe_pods(applied(it)));
        nodes
            .iter()
            .for_each(|it| cluster.0.node_cache.observe_nodes(applied(it)));
        cluster.set_node_pool(Value::Null);
        cluster
    }

    fn set_node_pool(&mut self, pool: Value) {
        let settings = json!({
            "portRanges": {"default": [7000, 7009], "admin": [9000, 9002]},
            "nodePool": pool,
            "sidecarResources": {"requests": {"cpu": "100m"}},
        });
        self.0.config_maps.apply(applied_entry(&json!({
            "metadata": {"namespace": "roadstead-system", "name": SETTINGS_CONFIG_MAP},
            "data": {SETTINGS_KEY: settings.to_string()},
        })));
    }

    fn estimate(&self, subject: Option<Subject>) -> Result<Room, RoomError> {
        let query = self.0.prepare_query(&RoomRequest {
            namespace: "games".into(),
            fleet: "arena".into(),
            subject,
        })?;
        let mut snapshot = Snapshot::default();
        self.0.node_cache.refresh(&mut snapshot);
        Ok(count::count(&query, &snapshot))
    }

    fn copies_of(&self, spec: Value) -> Room {
        self.estimate(Some(Subject::Pod(json!({"spec": spec}).to_string())))
            .unwrap()
    }

    /// Of the fleet `arena`. Unless `server` says otherwise, each takes one CPU with its sidecar.
    fn servers(&self, server: Value) -> Room {
        let server = with(json!({"template": {"spec": spec("900m")}}), server);
        self.estimate(Some(Subject::ServerSpec(server.to_string())))
            .unwrap()
    }
}

#[tokio::test]
async fn a_partial_picture_gives_no_count() {
    let room_estimator = Arc::new(RoomEstimator::default());
    let request = RoomRequest {
        subject: Some(Subject::Pod(json!({"spec": spec("1")}).to_string())),
        ..Default::default()
    };
    let set_reason = |reason: Option<&str>| {
        let stale_reasons = [
            ("nodes".into(), None),
            ("pods".into(), reason.map(str::to_owned)),
        ];
        room_estimator.lock_state().stale_reasons = stale_reasons.into();
    };
    set_reason(Some("lost"));
    assert_eq!(
        room_estimator.estimate(request.clone()).await,
        Err(RoomError::Unknown("lost".into()))
    );
    set_reason(None);
    assert_eq!(
        limiting_factor(&room_estimator.estimate(request).await.unwrap()),
        (0, "nodes")
    );
}

#[test]
fn a_bad_pod_is_refused_by_field() {
    let above_limit =
        json!({"name": "a", "resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}});
    for (pod, start) in [
        (json!({}), "pod: missing field `spec`"),
        (json!({"spec": {}}), "pod.spec.containers: "),
        (
            json!({"spec": spec("lots")}),
            "pod.spec.containers[0].resources.requests: ",
        ),
        (
            json!({"spec": spec("-1")}),
            "pod.spec.containers[0].resources.requests: ",
        ),
        (
            json!({"spec": {"tolerations": 1}}),
            "pod.spec.tolerations: ",
        ),
        (
            json!({"spec": {"containers": [above_limit]}}),
            "pod.spec: the container a requests more cpu",
        ),
    ] {
        let answer = TestCluster::new(&[], &[]).estimate(Some(Subject::Pod(pod.to_string())));
        assert!(
            matches!(&answer, Err(RoomError::Invalid(it)) if it.starts_with(start)),
            "{answer:?}"
        );
    }
}
