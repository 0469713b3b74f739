//! Counts the servers and templates that have each attribute.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_model::routing::Attribute;
use roadstead_platform::cluster::ObjectKey;

use super::tracked_map::TrackedMap;

/// A fleet and one of its attributes. All who have it share one copy.
pub type FleetAttribute = Arc<(ObjectKey, Attribute)>;

#[derive(Default)]
pub struct AttributeCounts {
    counts: BTreeMap<FleetAttribute, u32>,
    /// The hub hears only of the first to have an attribute, and of the last to lose it.
    pub present: TrackedMap<FleetAttribute, ()>,
}

impl AttributeCounts {
    /// Returns what to `remove` later.
    pub fn add(
        &mut self,
        fleet: &ObjectKey,
        attributes: impl Iterator<Item = Attribute>,
    ) -> Box<[FleetAttribute]> {
        let add = |attribute| {
            let entry = self.counts.entry(Arc::new((fleet.clone(), attribute)));
            let shared = entry.key().clone();
            let count = entry.or_default();
            *count += 1;
            if *count == 1 {
                self.present.set(shared.clone(), Some(()));
            }
            shared
        };
        attributes.map(add).collect()
    }

    pub fn remove(&mut self, attributes: Box<[FleetAttribute]>) {
        for attribute in attributes {
            match self.counts.get_mut(&attribute) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    self.counts.remove(&attribute);
                    self.present.set(attribute, None);
                }
            }
        }
    }
}
