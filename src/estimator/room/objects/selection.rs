//! Which nodes a pod may use, whatever runs on them.

use serde::Deserialize;

use super::common::Labels;
use super::node::Node;

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeFilter {
    /// This is the pod's `nodeName`.
    pub name: String,
    pub labels: Labels,
    pub affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
}

/// These are in the order of checking, so a later one is closer to a fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    NodeName,
    NodeSelector,
    NodeAffinity,
    NotReady,
    Cordoned,
    Taints,
}

impl Exclusion {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NodeName => "nodeName",
            Self::NodeSelector => "nodeSelector",
            Self::NodeAffinity => "nodeAffinity",
            Self::NotReady => "notReady",
            Self::Cordoned => "cordoned",
            Self::Taints => "taints",
        }
    }
}

impl NodeFilter {
    pub fn excludes(&self, node: &Node) -> Option<Exclusion> {
        let has_label = |(key, value): (&String, &String)| node.labels.get(key) == Some(value);
        // A pod that names its node bypasses the scheduler, and meets only the kubelet's checks.
        let is_scheduled = self.name.is_empty();
        let bars = |key: &str, value: &str, effect: &str| {
            (effect == "NoExecute" || (effect == "NoSchedule" && is_scheduled))
                && !self
                    .tolerations
                    .iter()
                    .any(|it| it.tolerates(key, value, effect))
        };
        if !is_scheduled && self.name != node.name {
            Some(Exclusion::NodeName)
        } else if !self.labels.iter().all(has_label) {
            Some(Exclusion::NodeSelector)
        } else if self.affinity.as_ref().is_some_and(|it| !it.matches(node)) {
            Some(Exclusion::NodeAffinity)
        } else if !node.ready {
            Some(Exclusion::NotReady)
        } else if node.cordoned && bars(CORDON_TAINT, "", "NoSchedule") {
            Some(Exclusion::Cordoned)
        } else if node
            .taints
            .iter()
            .any(|it| bars(&it.key, &it.value, &it.effect))
        {
            Some(Exclusion::Taints)
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        (self.effect.is_empty() || self.effect == effect)
            && (self.key.is_empty() || self.key == key)
            && match &*self.operator {
                "" | "Equal" => self.value == value,
                other => other == "Exists",
            }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeTerm {
    match_expressions: Vec<Requirement>,
    /// The only field is the node's name.
    match_fields: Vec<Requirement>,
}

impl NodeSelector {
    fn matches(&self, node: &Node) -> bool {
        self.node_selector_terms.iter().any(|term| {
            let (expressions, fields) = (&term.match_expressions, &term.match_fields);
            !(expressions.is_empty() && fields.is_empty())
                && expressions
                    .iter()
                    .all(|it| it.is_met_by_labels(&node.labels))
                && fields.iter().all(|it| it.is_met_by_value(Some(&node.name)))
        })
    }
}

/// A condition on a node's label, a pod's label or a quota's scope.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Requirement {
    #[serde(alias = "scopeName")]
    pub key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Requirement {
    pub fn exists(key: String) -> Self {
        Self {
            key,
            operator: Operator::Exists,
            values: Vec::new(),
        }
    }

    fn is_met_by_labels(&self, labels: &Labels) -> bool {
        self.is_met_by_value(labels.get(&self.key).map(String::as_str))
    }

    pub fn is_met_by_value(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let order = || {
            Some(
                value?
                    .parse::<i64>()
                    .ok()?
                    .cmp(&self.values.first()?.parse().ok()?),
            )
        };
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|it| it.is_gt()),
            Operator::Lt => order().is_some_and(|it| it.is_lt()),
        }
    }
}

/// The pods that an affinity is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodTerm {
    label_selector: Option<LabelSelector>,
    namespaces: Vec<String>,
    namespace_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl PodTerm {
    pub fn names_namespaces(&self) -> bool {
        !self.namespaces.is_empty() || self.namespace_selector.is_some()
    }

    /// A term that names no namespace means that of its own pod, which this fills in.
    pub fn of_pod_in(mut self, namespace: &str) -> Self {
        if !self.names_namespaces() {
            self.namespaces.push(namespace.to_owned());
        }
        self
    }

    /// Namespaces' labels are not known, so a selector of them is taken to match.
    pub fn may_match(&self, namespace: &str, labels: &Labels) -> bool {
        (self.namespace_selector.is_some() || self.namespaces.iter().any(|it| it == namespace))
            && self.label_selector.as_ref().is_some_and(|selector| {
                (selector.match_labels.iter()).all(|(key, value)| labels.get(key) == Some(value))
                    && selector
                        .match_expressions
                        .iter()
                        .all(|it| it.is_met_by_labels(labels))
            })
    }
}
