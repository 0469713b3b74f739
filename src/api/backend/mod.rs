//! The traits that a hub or an agent implements in order to serve the API.

mod allocator;
mod catalog;
mod overview;

pub use allocator::{Allocator, TracedAllocator};
pub use catalog::{BuildLocations, Catalog};
pub use overview::{EstimateSubject, Overview, Scope};
