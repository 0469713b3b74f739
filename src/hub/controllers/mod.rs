//! The work that only the leading replica does, and the clean-up after the last hub.

pub mod federated;
mod object_states;
pub mod policy_status;
pub mod registration;
pub mod trust;
pub mod uninstall;
