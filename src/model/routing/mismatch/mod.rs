//! Tells a request that no server could match from one that finds the servers taken.
//!
//! Each condition is tested alone, so a mismatch is never reported for a request that some server
//! or template meets. Nothing is put into words until a mismatch is described.

use std::collections::BTreeSet;

use super::attributes::{Capacities, FleetAttributes};
use crate::allocation::syntax::quote;
use crate::allocation::{Expression, ListAction, Operator, Request, Selector, ServerState};
use crate::resources::game_server::{AGONES_FLEET_LABEL, FLEET_LABEL};

/// This is a member's reason, in an error and in an explanation.
pub const NO_MATCHING_SERVER: &str = "NO_MATCHING_SERVER";
/// A message suggests at most this many counters or lists.
const MAX_SUGGESTIONS: usize = 4;

/// A fleet that the request may use. Standalone servers count as a fleet without a name.
#[derive(Clone, Copy)]
pub struct ObservedFleet<'a> {
    pub name: &'a str,
    pub attributes: &'a FleetAttributes,
    pub has_match_to_join: bool,
}

/// A condition of the request that nothing in a fleet meets.
pub struct Mismatch<'a> {
    selector: usize,
    condition: Condition<'a>,
    attributes: &'a FleetAttributes,
    /// This is `None` if no other fleet meets the condition either.
    fleet: Option<&'a str>,
}

#[derive(Clone, Copy)]
enum Condition<'a> {
    Label(&'a str, &'a str),
    Expression(usize, &'a Expression),
    Seats(SeatCondition<'a>),
    Joinable,
}

#[derive(Clone, Copy)]
struct SeatCondition<'a> {
    is_list: bool,
    is_action: bool,
    name: &'a str,
    /// No smaller capacity will do.
    needs: i64,
    /// An action can bring a capacity of its own.
    sets: Option<i64>,
}

/// Returns `None` if some fleet could meet some selector. Otherwise it names what stops the last
/// selector, which is the caller's last resort, in the fleet that comes closest.
pub fn find_mismatch<'a>(
    request: &'a Request,
    fleets: impl Iterator<Item = ObservedFleet<'a>> + Clone,
) -> Option<Mismatch<'a>> {
    let mut found = None;
    for (index, selector) in request.selectors_or_any().iter().enumerate() {
        let mut closest = None;
        for fleet in fleets.clone() {
            let mut all = conditions(request, selector).enumerate();
            let (met, condition) = all.find(|(_, it)| !it.is_met_in(&fleet))?;
            if closest.is_none_or(|(most, _, _)| met > most) {
                closest = Some((met, condition, fleet));
            }
        }
        let (met, condition, fleet) = closest?;
        found = Some(Mismatch {
            selector: index,
            condition,
            attributes: fleet.attributes,
            fleet: (met > 0 || request.fleet.is_some()).then_some(fleet.name),
        });
    }
    found
}

/// The labels that name a fleet come first, so that the closest fleet is the one that was meant.
fn conditions<'a>(
    request: &'a Request,
    selector: &'a Selector,
) -> impl Iterator<Item = Condition<'a>> {
    let labels = |of_fleet: bool| {
        (selector.match_labels.iter())
            .filter(move |(key, _)| matches!(&***key, FLEET_LABEL | AGONES_FLEET_LABEL) == of_fleet)
            .map(|(key, value)| Condition::Label(key, value))
    };
    let expressions = selector.match_expressions.iter().enumerate();
    let seats = |is_list, is_action, name, needs, sets| {
        Condition::Seats(SeatCondition {
            is_list,
            is_action,
            name,
            needs,
            sets,
        })
    };
    let counters = selector.counters.iter().map(move |(name, it)| {
        let needs = it.min_count.saturating_add(it.min_available);
        seats(false, false, name, needs, None)
    });
    let lists = selector.lists.iter().map(move |(name, it)| {
        let needs = (it.min_available).saturating_add(it.contains_value.is_some().into());
        seats(true, false, name, needs, None)
    });
    let counter_actions = request.counters.iter().map(move |(name, it)| {
        // A decrement needs its amount under the old capacity, and nothing of a new one.
        let sets = it.capacity.filter(|_| it.change >= 0);
        seats(false, true, name, it.change.saturating_abs(), sets)
    });
    let list_actions = (request.lists.iter())
        .map(move |(name, it)| seats(true, true, name, added_values(it), it.capacity));
    (labels(true).chain(labels(false)))
        .chain(expressions.map(|(index, it)| Condition::Expression(index, it)))
        .chain(counters.chain(lists))
        .chain(counter_actions.chain(list_actions))
        .chain((selector.state == ServerState::Allocated).then_some(Condition::Joinable))
}

fn added_values(action: &ListAction) -> i64 {
    let mut added: BTreeSet<_> = action.add_values.iter().collect();
    for value in &action.delete_values {
        added.remove(value);
    }
    added.len().try_into().unwrap_or(i64::MAX)
}

impl Condition<'_> {
    fn is_met_in(&self, fleet: &ObservedFleet<'_>) -> bool {
        match self {
            Self::Label(key, value) => fleet.attributes.has_label(key, value),
            Self::Expression(_, term) => fleet.attributes.meets(term),
            Self::Seats(it) => (it.largest(fleet.attributes)).is_some_and(|most| it.needs <= most),
            Self::Joinable => fleet.has_match_to_join,
        }
    }
}

impl SeatCondition<'_> {
    fn kind(&self) -> &'static str {
        if self.is_list { "list" } else { "counter" }
    }

    fn all_of_its_kind<'a>(&self, attributes: &'a FleetAttributes) -> &'a Capacities {
        match self.is_list {
            true => &attributes.lists,
            false => &attributes.counters,
        }
    }

    /// Returns the largest capacity that the request can meet, if the name is known at all.
    fn largest(&self, attributes: &FleetAttributes) -> Option<i64> {
        let largest = self.all_of_its_kind(attributes).get(self.name)?.last()?;
        Some(self.sets.unwrap_or(*largest))
    }

    fn describe(&self, attributes: &FleetAttributes) -> String {
        let (kind, name, needs) = (self.kind(), quote(self.name), self.needs);
        if let Some(most) = self.largest(attributes) {
            return format!("has room for {needs} in the {kind} {name}, whose capacity is {most}");
        }
        let known = self.all_of_its_kind(attributes);
        let other_kind = Self {
            is_list: !self.is_list,
            ..*self
        };
        let hint = if other_kind.largest(attributes).is_some() {
            format!(" (that is a {})", other_kind.kind())
        } else if (1..=MAX_SUGGESTIONS).contains(&known.len()) {
            let names = Vec::from_iter(known.keys().map(|it| quote(it)));
            format!(" (only {})", names.join(", "))
        } else {
            String::new()
        };
        format!("has the {kind} {name}{hint}")
    }
}

impl Mismatch<'_> {
    /// The request's field, as a JSON path.
    pub fn field(&self) -> String {
        let selector = format!("selectors[{}]", self.selector);
        match self.condition {
            Condition::Label(key, _) => format!("{selector}.matchLabels[{key}]"),
            Condition::Expression(index, _) => format!("{selector}.matchExpressions[{index}]"),
            Condition::Seats(it) if it.is_action => format!("{}s[{}]", it.kind(), it.name),
            Condition::Seats(it) => format!("{selector}.{}s[{}]", it.kind(), it.name),
            Condition::Joinable => format!("{selector}.gameServerState"),
        }
    }

    /// Starts with the field. `searched` says what the attributes were taken from. It shows no
    /// other value of a label, since that may be another match's secret.
    pub fn describe(&self, searched: &str) -> String {
        let has_key = |key: &str| self.attributes.labels.contains_key(key);
        let lack = match self.condition {
            // Another fleet may have the key, so only one fleet can be said to lack it.
            Condition::Label(key, _) if self.fleet.is_some() && !has_key(key) => {
                format!("has the label {key}")
            }
            Condition::Label(key, value) => format!("has the label {key}={value}"),
            Condition::Expression(_, Expression { key, operator, .. }) => match operator {
                Operator::In => format!("has the label {key} with one of these values"),
                Operator::NotIn => format!("is without these values of the label {key}"),
                Operator::Exists => format!("has the label {key}"),
                Operator::DoesNotExist => format!("is without the label {key}"),
            },
            Condition::Seats(it) => it.describe(self.attributes),
            Condition::Joinable => "has a match that can be joined".into(),
        };
        let place = match self.fleet {
            None => "in the namespace".into(),
            Some("") => "outside a fleet".into(),
            Some(name) => format!("of the fleet {name}"),
        };
        format!("{}: no {searched} {place} {lack}", self.field())
    }
}

#[cfg(test)]
mod tests;
