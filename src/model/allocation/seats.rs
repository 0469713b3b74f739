//! What a request wants of a server's counters and lists, and what it does to them.

use std::collections::BTreeMap;

use super::{Counter, Error, List, syntax};
use crate::resources::counters::MAX_LIST_CAPACITY;

const MAX_ACTIONS: usize = 64;
const MAX_VALUES: usize = 1000;
/// The server stores each value twice: in its list, and in the claim that can undo it.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// Bounds are inclusive, and a maximum of 0 is no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterSelector {
    pub min_count: i64,
    pub max_count: i64,
    pub min_available: i64,
    pub max_available: i64,
}

/// Bounds are inclusive, and a maximum of 0 is no bound.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListSelector {
    pub contains_value: Option<String>,
    pub min_available: i64,
    pub max_available: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterAction {
    /// This is added to the count, and is negative for a decrement.
    pub change: i64,
    pub capacity: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListAction {
    pub add_values: Vec<String>,
    /// These are removed after `add_values` have been added.
    pub delete_values: Vec<String>,
    pub capacity: Option<i64>,
}

impl CounterSelector {
    pub fn matches(&self, counter: &Counter) -> bool {
        within(counter.count, self.min_count, self.max_count)
            && within(counter.available(), self.min_available, self.max_available)
    }

    pub(super) fn validate(&self, field: &str) -> Result<(), Error> {
        validate_bounds(field, "Count", self.min_count, self.max_count)?;
        validate_bounds(field, "Available", self.min_available, self.max_available)
    }
}

impl ListSelector {
    pub fn matches(&self, list: &List) -> bool {
        within(list.available(), self.min_available, self.max_available)
            && (self.contains_value.as_ref()).is_none_or(|value| list.values.contains(value))
    }

    pub(super) fn validate(&self, field: &str) -> Result<(), Error> {
        validate_bounds(field, "Available", self.min_available, self.max_available)
    }
}

fn within(number: i64, least: i64, most: i64) -> bool {
    least <= number && (most == 0 || number <= most)
}

fn validate_bounds(field: &str, of: &str, least: i64, most: i64) -> Result<(), Error> {
    syntax::not_negative(&format!("{field}.min{of}"), least)?;
    let field = format!("{field}.max{of}");
    syntax::not_negative(&field, most)?;
    if most != 0 && most < least {
        return Err(Error::invalid(field, format!("is below min{of}")));
    }
    Ok(())
}

pub(super) fn validate(
    counters: &BTreeMap<String, CounterAction>,
    lists: &BTreeMap<String, ListAction>,
) -> Result<(), Error> {
    syntax::at_most("counters", counters.len(), MAX_ACTIONS, "counters")?;
    for (name, action) in counters {
        syntax::short_text("counters", name)?;
        let field = format!("counters[{name}].capacity");
        syntax::not_negative(&field, action.capacity.unwrap_or(0))?;
    }
    syntax::at_most("lists", lists.len(), MAX_ACTIONS, "lists")?;
    let mut bytes = 0;
    for (name, action) in lists {
        syntax::short_text("lists", name)?;
        if !(0..=MAX_LIST_CAPACITY).contains(&action.capacity.unwrap_or(0)) {
            let problem = format!("must be from 0 to {MAX_LIST_CAPACITY}");
            return Err(Error::invalid(format!("lists[{name}].capacity"), problem));
        }
        for (part, values) in [
            ("addValues", &action.add_values),
            ("deleteValues", &action.delete_values),
        ] {
            let field = format!("lists[{name}].{part}");
            syntax::at_most(&field, values.len(), MAX_VALUES, "values")?;
            if values.iter().any(String::is_empty) {
                return Err(Error::invalid(field, "has an empty value"));
            }
            bytes += values.iter().map(String::len).sum::<usize>();
        }
    }
    syntax::at_most("lists", bytes, MAX_VALUE_BYTES, "bytes of values")
}
