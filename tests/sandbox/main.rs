//! Scenarios on real control planes. They form one binary, so that they can share a sandbox.
//! `hack/test` runs them, and `harness` says how to write one.
#![cfg(test)]

pub mod harness;

mod allocate_command;
mod allocation;
mod bad_input;
mod demo;
mod failover;
mod fleets;
mod lifecycle;
mod matches;
mod membership;
mod node;
mod policies;
mod probes;
