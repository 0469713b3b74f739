//! The request path. Start at `Dispatcher::perform` in `allocator.rs`, which shows a whole
//! allocation in its phases.
//!
//! ```text
//! allocator ─► round, commit or lookup ─► call ─► a member
//! one call     one round                  one attempt
//! ```

mod allocator;
mod attempt;
mod call;
mod catalog;
mod commit;
mod demand;
mod errors;
mod locks;
mod lookup;
mod round;
#[cfg(test)]
mod tests;

pub use self::allocator::HubAllocator;
pub use self::catalog::HubCatalog;
