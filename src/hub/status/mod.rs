//! Answers the calls that only look: the status, estimates, explanations and the web page.

pub mod overview;
pub mod page;
mod report;
pub mod requests;
pub mod rollouts;
