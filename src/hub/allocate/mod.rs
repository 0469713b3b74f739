//! The request path. Start at `Dispatcher::perform` in `allocator.rs`, which shows a whole
//! allocation in its phases.
//!
//! ```text
//! allocator ─► round, for a new server ──┬─► call ─► a member
//! one call     bound, for the id's own ──┘   one attempt
//! ```

mod allocator;
mod attempt;
mod bound;
mod call;
mod catalog;
mod demand;
mod errors;
mod exchange;
mod locks;
mod observe;
mod regional_demand;
mod round;
#[cfg(test)]
mod tests;

pub use self::allocator::HubAllocator;
pub use self::catalog::HubCatalog;
