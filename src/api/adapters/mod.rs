//! Other projects' allocation protocols, so that their matchmakers work unchanged.
//!
//! Each adapter turns a call into one of our requests, and writes replies and errors in the form
//! that its own clients expect. All of them pass the same gate and the same permission check.

pub mod aggregated;
pub mod agones;
pub mod thundernetes;
