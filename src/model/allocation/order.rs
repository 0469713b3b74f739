//! Which of the servers that match is taken first.

use std::collections::BTreeMap;

use super::{Counter, Error, List, syntax};

const MAX_PRIORITIES: usize = 16;

/// Orders servers by the capacity that is still available in a counter or list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Priority {
    pub kind: PriorityKind,
    pub key: String,
    pub order: Order,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PriorityKind {
    #[default]
    Counter,
    List,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Ascending,
    Descending,
}

impl Priority {
    /// The server with the lowest rank is taken first. A server that lacks the key is last in
    /// either order.
    pub fn rank(
        &self,
        counters: &BTreeMap<String, Counter>,
        lists: &BTreeMap<String, List>,
    ) -> i128 {
        let available = match self.kind {
            PriorityKind::Counter => counters.get(&self.key).map(Counter::available),
            PriorityKind::List => lists.get(&self.key).map(List::available),
        };
        match (available, self.order) {
            (None, _) => i128::MAX,
            (Some(available), Order::Ascending) => available.into(),
            (Some(available), Order::Descending) => -i128::from(available),
        }
    }
}

pub(super) fn validate(priorities: &[Priority]) -> Result<(), Error> {
    syntax::at_most("priorities", priorities.len(), MAX_PRIORITIES, "entries")?;
    (priorities.iter().enumerate()).try_for_each(|(index, it)| {
        syntax::short_text(&format!("priorities[{index}].key"), &it.key)
    })
}

impl PriorityKind {
    pub const ALL: [Self; 2] = [Self::Counter, Self::List];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Counter => "Counter",
            Self::List => "List",
        }
    }
}

impl Order {
    pub const ALL: [Self; 2] = [Self::Ascending, Self::Descending];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ascending => "Ascending",
            Self::Descending => "Descending",
        }
    }
}
