//! Reduces each provider's servers and fleets to the form that the inventory takes.

pub mod agones;
pub mod native;
