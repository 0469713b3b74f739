//! A seeded random cluster, and a pod to fill it with.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const GPU: &str = "example.com/gpu";

pub struct Layout {
    pub nodes: Vec<Value>,
    /// Specs of other pods: on the nodes, or never to be.
    pub neighbours: Vec<Value>,
    /// The RuntimeClass that is named like the pool.
    pub runtime_class: Value,
    pub limit_range: Option<Value>,
    pub quota: Option<Value>,
    pub pod: Value,
    /// How many copies wait for the scheduler when the estimate is made.
    pub pending: usize,
}

struct Dice(StdRng);

impl Layout {
    pub fn new(seed: u64, pool: &str) -> Self {
        let mut dice = Dice(StdRng::seed_from_u64(seed));
        let names: Vec<_> = (0..dice.between(5, 8))
            .map(|it| format!("{pool}-{it}"))
            .collect();
        let neighbours = (0..dice.between(3, 9)).map(|_| dice.neighbour(pool, &names));
        Self {
            neighbours: neighbours.collect(),
            nodes: names.iter().map(|name| dice.node(name, pool)).collect(),
            runtime_class: json!({
                "apiVersion": "node.k8s.io/v1",
                "kind": "RuntimeClass",
                "metadata": {"name": pool, "labels": {POOL: pool}},
                "handler": "vm",
                "overhead": {"podFixed": {"cpu": dice.millis(50, 400), "memory": "100Mi"}},
                "scheduling": {"tolerations": [{"key": "spot", "operator": "Exists"}]},
            }),
            limit_range: dice.chance(0.4).then(|| dice.limit_range()),
            quota: dice.chance(0.4).then(|| dice.quota()),
            pod: dice.pod(pool, &names),
            pending: if seed % 3 == 2 { dice.between(1, 3) } else { 0 },
        }
    }
}

impl Dice {
    fn chance(&mut self, chance: f64) -> bool {
        self.0.random_bool(chance)
    }

    fn between(&mut self, least: usize, most: usize) -> usize {
        self.0.random_range(least..=most)
    }

    fn millis(&mut self, least: usize, most: usize) -> String {
        format!("{}m", self.between(least / 50, most / 50) * 50)
    }

    fn one_of(&mut self, choices: Value) -> Value {
        choices
            .as_array()
            .unwrap()
            .choose(&mut self.0)
            .unwrap()
            .clone()
    }

    fn node(&mut self, name: &str, pool: &str) -> Value {
        let allocatable = json!({
            "cpu": self.millis(1500, 6000),
            "memory": format!("{}Mi", self.between(1500, 6000)),
            "ephemeral-storage": format!("{}G", self.between(3, 20)),
            "pods": self.between(3, 10).to_string(),
            GPU: self.between(0, 4).to_string(),
        });
        let mut node = node(name, pool, allocatable);
        node["metadata"]["labels"]["zone"] = self.one_of(json!(["a", "b", "c"]));
        node["metadata"]["labels"]["generation"] = json!(self.between(1, 5).to_string());
        let effect = self.one_of(json!(["NoSchedule", "NoExecute", "PreferNoSchedule"]));
        match self.between(0, 9) {
            0 => node["spec"]["unschedulable"] = json!(true),
            1 => {
                // A sandbox lacks the controller that adds this taint.
                node["status"]["conditions"][0]["status"] = json!("False");
                node["spec"]["taints"] =
                    json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]);
            }
            2 => node["spec"]["taints"] = json!([{"key": "spot", "effect": effect}]),
            3 | 4 => {
                node["spec"]["taints"] = json!([{"key": "team", "value": "red", "effect": effect}])
            }
            _ => {}
        }
        node
    }

    fn container(&mut self, name: &str, most_millis: usize) -> Value {
        let (cpu, memory) = (
            self.millis(100, most_millis),
            format!("{}M", self.between(50, most_millis)),
        );
        let resources = self.one_of(json!([
            {"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": "1500m", "memory": "2Gi"}},
            {"requests": {"cpu": cpu, "memory": memory}},
            {"limits": {"cpu": cpu, "memory": memory}},
            {"limits": {"cpu": cpu, "memory": "0.3Gi", "ephemeral-storage": "2Gi"}},
            {},
        ]));
        json!({"name": name, "image": "none", "resources": resources})
    }

    fn spec(&mut self, port_chance: f64) -> Value {
        let mut game = self.container("game", 900);
        if self.chance(0.15) {
            game["resources"]["limits"][GPU] = json!("1");
        }
        let mut spec = json!({});
        if self.chance(port_chance) {
            let protocol = self.one_of(json!(["UDP", "UDP", "TCP"]));
            game["ports"] =
                json!([{"containerPort": 9000, "hostPort": 9000, "protocol": protocol}]);
            match self.between(0, 3) {
                0 => game["ports"][0]["hostIP"] = self.one_of(json!(["10.0.0.1", "10.0.0.2"])),
                1 => {
                    (spec["hostNetwork"], game["ports"][0]["hostPort"]) = (json!(true), json!(null))
                }
                _ => {}
            }
        }
        let first = (0..self.between(0, 3)).map(|number| {
            let is_sidecar = self.chance(0.5);
            let mut container = self.container(
                &format!("init-{number}"),
                if is_sidecar { 250 } else { 1200 },
            );
            container["restartPolicy"] = json!(is_sidecar.then_some("Always"));
            container
        });
        spec["initContainers"] = json!(Vec::from_iter(first));
        spec["containers"] = json!([game]);
        spec
    }

    fn neighbour(&mut self, pool: &str, nodes: &[String]) -> Value {
        let mut spec = self.spec(0.5);
        spec["nodeSelector"] = json!({POOL: pool});
        match self.between(0, 7) {
            0 => spec["schedulingGates"] = json!([{"name": "example.com/never"}]),
            1 => spec["containers"][0]["resources"] = json!({"requests": {"cpu": "64"}}),
            _ => spec["nodeName"] = self.one_of(json!(nodes)),
        }
        spec
    }

    fn pod(&mut self, pool: &str, nodes: &[String]) -> Value {
        let mut spec = self.spec(0.2);
        spec["nodeSelector"] = json!({POOL: pool});
        if self.chance(0.3) {
            spec["runtimeClassName"] = json!(pool);
        }
        if self.chance(0.4) {
            let terms = (0..self.between(1, 2)).map(|_| {
                self.one_of(json!([
                    {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}]},
                    {"matchExpressions": [
                        {"key": "zone", "operator": "NotIn", "values": ["a"]},
                        {"key": "generation", "operator": "Lt", "values": ["5"]},
                    ]},
                    {"matchExpressions": [{"key": "generation", "operator": "Gt", "values": ["2"]}]},
                    {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [nodes[0]]}]},
                ]))
            });
            spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!({"nodeSelectorTerms": Vec::from_iter(terms)});
        }
        let tolerations = (0..self.between(0, 3)).map(|_| {
            self.one_of(json!([
                {"key": "team", "value": "red"},
                {"key": "team", "value": "blue"},
                {"key": "team", "operator": "Exists", "effect": "NoSchedule"},
                {"operator": "Exists", "effect": "NoExecute"},
                {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
            ]))
        });
        spec["tolerations"] = json!(Vec::from_iter(tolerations));
        if self.chance(0.2) {
            spec["resources"] = self.one_of(json!([
                {"requests": {"cpu": "1"}},
                {"limits": {"cpu": "1500m", "memory": "3Gi"}},
            ]));
        }
        spec
    }

    fn limit_range(&mut self) -> Value {
        let mut limit = json!({
            "type": "Container",
            "default": {"cpu": "1200m", "memory": "1500Mi"},
            "defaultRequest": {"cpu": self.millis(100, 600), "memory": "200Mi"},
        });
        match self.between(0, 5) {
            0 => limit["max"] = json!({"cpu": "1200m"}),
            1 => limit["maxLimitRequestRatio"] = json!({"memory": "10"}),
            _ => {}
        }
        let mut limits = vec![limit];
        if self.chance(0.3) {
            limits.push(json!({"type": "Pod", "max": {"cpu": "3"}}));
        }
        json!({"limits": limits})
    }

    fn quota(&mut self) -> Value {
        let (count, cpu) = (self.between(2, 12).to_string(), self.millis(2000, 12_000));
        self.one_of(json!([
            {"hard": {"pods": count}},
            {"hard": {"pods": count}, "scopes": ["NotBestEffort"]},
            {"hard": {"pods": "1"}, "scopes": ["Terminating"]},
            {"hard": {"requests.cpu": cpu, "memory": "8Gi"}},
            {"hard": {"limits.cpu": cpu}},
            {"hard": {"requests.example.com/gpu": "2", "requests.ephemeral-storage": "9Gi", "count/pods": count}},
        ]))
    }
}
