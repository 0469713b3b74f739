//! The traits that a hub or an agent implements in order to serve the API.

mod allocator;
mod catalog;
mod matches;
mod overview;

use std::sync::Arc;

pub use allocator::{Allocator, TracedAllocator};
pub use catalog::{BuildLocations, Catalog};
pub use matches::Matches;
pub use overview::{EstimateSubject, Overview, Scope};

/// What a hub has, and an agent has not.
pub struct HubBackend {
    pub overview: Arc<dyn Overview>,
    pub matches: Arc<dyn Matches>,
}
