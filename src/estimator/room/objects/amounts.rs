//! Amounts of named resources.

use std::borrow::Cow;
use std::collections::BTreeMap;

use roadstead_model::allocation::syntax::quote;
use roadstead_model::resources::quantity;
use serde::Deserialize;
use serde_json::Value;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const STORAGE: &str = "ephemeral-storage";
pub const PODS: &str = "pods";
/// Every amount is in thousandths.
pub const ONE: i64 = 1000;

/// The entries are sorted by name. A missing name differs from a zero, because admission tells them
/// apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub struct Amounts(Vec<(Cow<'static, str>, i64)>);

impl TryFrom<BTreeMap<String, Value>> for Amounts {
    type Error = String;

    fn try_from(written: BTreeMap<String, Value>) -> Result<Self, String> {
        let mut amounts = Self(Vec::with_capacity(written.len()));
        for (name, value) in written {
            let text = match value {
                Value::String(text) => text,
                other => other.to_string(),
            };
            let amount = quantity::thousandths(&text)
                .ok_or_else(|| format!("{}: {} is not a quantity", quote(&name), quote(&text)))?;
            amounts.set(&name, amount);
        }
        Ok(amounts)
    }
}

impl Amounts {
    pub fn get(&self, name: &str) -> Option<i64> {
        self.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the name of an amount that exceeds its bound. A name that either side lacks is
    /// skipped.
    pub fn first_above<'a>(&self, bounds: &'a Self) -> Option<&'a str> {
        let exceeded = bounds
            .iter()
            .find(|(name, bound)| self.get(name) > Some(*bound));
        exceeded.map(|it| it.0)
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        *self.entry(name) = amount;
    }

    fn entry(&mut self, name: &str) -> &mut i64 {
        let found = self.0.binary_search_by(|it| (*it.0).cmp(name));
        let index = found.unwrap_or_else(|index| {
            // Every pod has these, so they are not copied.
            let common = [CPU, MEMORY, PODS, STORAGE]
                .into_iter()
                .find(|it| *it == name);
            let name = common.map_or_else(|| Cow::Owned(name.to_owned()), Cow::Borrowed);
            self.0.insert(index, (name, 0));
            index
        });
        &mut self.0[index].1
    }

    fn merge(&mut self, other: &Self, combine: fn(i64, i64) -> i64) {
        for (name, amount) in other.iter() {
            let own = self.entry(name);
            *own = combine(*own, amount);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, i64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.merge(other, i64::saturating_sub);
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, i64::max);
    }

    pub fn fill_from(&mut self, defaults: &Self) {
        for (name, amount) in defaults.iter() {
            if self.get(name).is_none() {
                self.set(name, amount);
            }
        }
    }

    /// Rounds as the scheduler does: everything but CPU goes up to whole units, and zeros are
    /// dropped.
    pub fn rounded(mut self) -> Self {
        self.0.retain(|it| it.1 > 0);
        for (_, amount) in self.0.iter_mut().filter(|it| it.0 != CPU) {
            *amount = amount.saturating_add(ONE - 1) / ONE * ONE;
        }
        self.0.shrink_to_fit();
        self
    }
}

/// Returns how often `each` goes into `free`. `each` must be above zero.
pub fn copies_that_fit(free: i64, each: i64) -> u32 {
    u32::try_from(free.max(0) / each).unwrap_or(u32::MAX)
}
