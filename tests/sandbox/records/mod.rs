//! What became of each match: its record, its evidence and its limits.

mod endings;
mod history;
mod limits;
mod loading;
mod reports;
