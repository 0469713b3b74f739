//! Which members a request may use, and the order in which they are asked. It is a pure function,
//! so replicas that see the same things agree.

mod explain;
mod member;
mod order;
mod policy;

pub use explain::explain;
pub use member::{Availability, Health, MemberProfile};
pub use order::{Candidate, RegionFit, Route, route};
pub use policy::{AdmittedMembers, Exclusion, Weighting, admit, agones_lacks, matcher};
