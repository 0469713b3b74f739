//! Scenarios on real control planes. They form one binary, so that they can share a sandbox.
//! `hack/test` runs them, and `harness` says how to write one.
#![cfg(test)]

pub mod harness;

mod allocate_command;
mod allocation;
mod bad_input;
mod charts;
mod demo;
mod failover;
mod faults;
mod fleets;
mod holds;
mod lifecycle;
mod matches;
mod membership;
mod node;
mod placement;
mod policies;
mod probes;
mod sdk;
mod seats;
mod servers;
mod trust;
