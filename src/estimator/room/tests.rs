mod admission;
mod fleets;
mod generations;
mod nodes;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::cluster::Change;
use crate::proto::estimator::room_request::Subject;
use crate::resources::agent_settings::{SETTINGS_CONFIG_MAP, SETTINGS_KEY};

/// A member whose agent has the ports 7000 to 7009, and sidecars that request 100m.
struct World(Member);

fn applied<T: DeserializeOwned>(object: &Value) -> Change<T> {
    Change::Applied(serde_json::from_str(&object.to_string()).unwrap())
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

fn verdict(room: &Room) -> (u32, &str) {
    (room.fits, &room.limited_by)
}

impl World {
    fn new(nodes: &[Value], pods: &[Value]) -> Self {
        let mut world = Self(Member::default());
        pods.iter()
            .for_each(|it| world.0.cache.observe_pods(applied(it)));
        nodes
            .iter()
            .for_each(|it| world.0.cache.observe_nodes(applied(it)));
        world.set_node_pool(Value::Null);
        world
    }

    fn set_node_pool(&mut self, pool: Value) {
        let settings = json!({
            "portRanges": {"default": [7000, 7009], "admin": [9000, 9002]},
            "nodePool": pool,
            "sidecarResources": {"requests": {"cpu": "100m"}},
        });
        self.0.config_maps.observe(applied(&json!({
            "metadata": {"namespace": "roadstead-system", "name": SETTINGS_CONFIG_MAP},
            "data": {SETTINGS_KEY: settings.to_string()},
        })));
    }

    fn ask(&self, subject: Option<Subject>) -> Result<Room, Unanswered> {
        let inquiry = self.0.inquire(&RoomRequest {
            namespace: "games".into(),
            fleet: "arena".into(),
            subject,
        })?;
        let mut snapshot = Snapshot::default();
        self.0.cache.refresh(&mut snapshot);
        Ok(count::count(&inquiry, &snapshot))
    }

    fn copies_of(&self, spec: Value) -> Room {
        self.ask(Some(Subject::Pod(json!({"spec": spec}).to_string())))
            .unwrap()
    }

    /// Of the fleet `arena`. Unless `server` says otherwise, each takes one CPU with its sidecar.
    fn servers(&self, server: Value) -> Room {
        let server = with(json!({"template": {"spec": spec("900m")}}), server);
        self.ask(Some(Subject::ServerSpec(server.to_string())))
            .unwrap()
    }
}

#[tokio::test]
async fn a_partial_picture_gives_no_count() {
    let surveyor = Arc::new(Surveyor::default());
    let request = RoomRequest {
        subject: Some(Subject::Pod(json!({"spec": spec("1")}).to_string())),
        ..Default::default()
    };
    let doubt = |doubt: Option<&str>| {
        let doubts = [
            ("nodes".into(), None),
            ("pods".into(), doubt.map(str::to_owned)),
        ];
        surveyor.state.lock().doubts = doubts.into();
    };
    doubt(Some("lost"));
    assert_eq!(
        surveyor.ask(request.clone()).await,
        Err(Unanswered::Unknown("lost".into()))
    );
    doubt(None);
    assert_eq!(verdict(&surveyor.ask(request).await.unwrap()), (0, "nodes"));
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
        let answer = World::new(&[], &[]).ask(Some(Subject::Pod(pod.to_string())));
        assert!(
            matches!(&answer, Err(Unanswered::Invalid(it)) if it.starts_with(start)),
            "{answer:?}"
        );
    }
}
