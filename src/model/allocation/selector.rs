//! Which servers will do. The rules are those of Kubernetes label selectors.

use std::collections::{BTreeMap, BTreeSet};

use super::{Counter, CounterSelector, Error, List, ListSelector, syntax};

/// Selectors are matched against every group of servers, so their size bounds a request's cost.
const MAX_TERMS: usize = 64;
const MAX_VALUES: usize = 256;
/// Only a fleet sets the labels whose keys begin like this.
const FLEET_PREFIXES: [&str; 2] = ["roadstead.dev/", "agones.dev/fleet"];

/// Every condition must be met, so the default matches any Ready server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    pub match_labels: BTreeMap<String, String>,
    pub match_expressions: Vec<Expression>,
    pub state: ServerState,
    pub counters: BTreeMap<String, CounterSelector>,
    pub lists: BTreeMap<String, ListSelector>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServerState {
    #[default]
    Ready,
    /// The request joins a match.
    Allocated,
}

impl ServerState {
    pub const ALL: [Self; 2] = [Self::Ready, Self::Allocated];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::Allocated => "Allocated",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression {
    pub key: String,
    pub operator: Operator,
    pub values: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn matches_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        (self.match_labels.iter()).all(|(key, value)| labels.get(key) == Some(value))
            && (self.match_expressions.iter()).all(|expression| expression.matches(labels))
    }

    /// A server that lacks a named counter or list does not match.
    pub fn matches_seats(
        &self,
        counters: &BTreeMap<String, Counter>,
        lists: &BTreeMap<String, List>,
    ) -> bool {
        (self.counters.iter())
            .all(|(name, wanted)| counters.get(name).is_some_and(|it| wanted.matches(it)))
            && (self.lists.iter())
                .all(|(name, wanted)| lists.get(name).is_some_and(|it| wanted.matches(it)))
    }

    /// Whether the lists have the values that it asks for, however full they are.
    pub fn matches_values(&self, lists: &BTreeMap<String, List>) -> bool {
        self.lists.iter().all(|(name, wanted)| {
            let has = |value| lists.get(name).is_some_and(|it| it.values.contains(value));
            wanted.contains_value.as_ref().is_none_or(has)
        })
    }

    /// Whether it asks for something that may tell one match from the others of its fleet: a value
    /// in a list, or a label that a request or the game has set. `in_template` takes a label's key.
    pub fn may_pick_out(&self, in_template: impl Fn(&str) -> bool) -> bool {
        let required = (self.match_expressions.iter())
            .filter(|it| matches!(it.operator, Operator::In | Operator::Exists));
        let mut keys = self.match_labels.keys().chain(required.map(|it| &it.key));
        self.lists.values().any(|it| it.contains_value.is_some())
            || keys.any(|key| {
                !FLEET_PREFIXES.iter().any(|it| key.starts_with(it)) && !in_template(key)
            })
    }

    pub(super) fn validate(&self, field: &str) -> Result<(), Error> {
        let terms = self.match_labels.len()
            + self.match_expressions.len()
            + self.counters.len()
            + self.lists.len();
        syntax::at_most(field, terms, MAX_TERMS, "terms")?;
        for (key, value) in &self.match_labels {
            syntax::label_key(&format!("{field}.matchLabels"), key)?;
            syntax::label_value(&format!("{field}.matchLabels[{key}]"), value)?;
        }
        for (index, expression) in self.match_expressions.iter().enumerate() {
            expression.validate(&format!("{field}.matchExpressions[{index}]"))?;
        }
        for (name, counter) in &self.counters {
            syntax::short_text(&format!("{field}.counters"), name)?;
            counter.validate(&format!("{field}.counters[{name}]"))?;
        }
        for (name, list) in &self.lists {
            syntax::short_text(&format!("{field}.lists"), name)?;
            list.validate(&format!("{field}.lists[{name}]"))?;
        }
        Ok(())
    }
}

impl Expression {
    fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }

    fn validate(&self, field: &str) -> Result<(), Error> {
        syntax::label_key(&format!("{field}.key"), &self.key)?;
        let field = format!("{field}.values");
        let takes_values = matches!(self.operator, Operator::In | Operator::NotIn);
        if takes_values == self.values.is_empty() {
            let wanted = if takes_values {
                "needs a value"
            } else {
                "takes no values"
            };
            return Err(Error::invalid(
                field,
                format!("{} {wanted}", self.operator.as_str()),
            ));
        }
        syntax::at_most(&field, self.values.len(), MAX_VALUES, "values")?;
        (self.values.iter()).try_for_each(|value| syntax::label_value(&field, value))
    }
}

impl Operator {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::In => "In",
            Self::NotIn => "NotIn",
            Self::Exists => "Exists",
            Self::DoesNotExist => "DoesNotExist",
        }
    }

    /// The error names `field`.
    pub fn parse(field: &str, name: &str) -> Result<Self, Error> {
        let all = [Self::In, Self::NotIn, Self::Exists, Self::DoesNotExist];
        syntax::one_of(field, name, &all, Self::as_str)
    }
}
