//! Runs a whole federation on one machine, for the demo and for tests.
//!
//! ```text
//! Sandbox (handle) ──stdin, stdout──► supervisor ──► control planes, nodes, hubs, store, agents
//! cut, heal, down  ──control port───►     └── links between them
//! ```
//!
//! The supervisor is a process of its own, so that a sandbox can outlive the command that
//! started it. `federation` owns the processes and links, `bootstrap` starts them in order, and
//! `node` stands in for the kubelet. `docs/sandbox.md` is the manual.

mod binaries;
mod bootstrap;
mod command;
mod credentials;
pub mod demo;
mod directory;
mod federation;
mod handle;
mod layout;
mod logs;
mod manifest;
pub mod node;
mod options;
mod orphans;
mod probe;
mod shell;
mod supervisor;

pub use binaries::Binaries;
pub use command::{Args, run};
