//! An estimate's totals for each fleet.

use std::collections::HashMap;

use roadstead_proto::v1;

use super::Estimate;

pub struct FleetCounts<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub ready: u32,
    pub allocated: u32,
    pub room: u32,
    pub unhealthy: Option<&'a v1::Unhealthy>,
}

impl Estimate {
    pub fn fleet_counts(&self) -> impl Iterator<Item = FleetCounts<'_>> {
        self.fleets.iter().flat_map(move |(namespace, fleets)| {
            let mut ready = HashMap::<&str, u32>::new();
            for (pool, count) in self.pools.get(namespace).into_iter().flatten() {
                let total = ready.entry(&pool.fleet).or_default();
                *total = total.saturating_add(*count);
            }
            let allocated = move |fleet: &str| match self.has_attributes {
                true => self.allocated.get(namespace)?.get(fleet).copied(),
                false => Some(self.occupancies.get(namespace)?.get(fleet)?.servers),
            };
            fleets.iter().map(move |(name, fleet)| FleetCounts {
                namespace,
                name,
                ready: ready.get(name.as_str()).copied().unwrap_or(0),
                allocated: allocated(name).unwrap_or(0),
                room: fleet.room,
                unhealthy: fleet.unhealthy.as_ref(),
            })
        })
    }
}
