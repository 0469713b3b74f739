//! The federation's CA, which the leader rotates, and this replica's own certificates.
//!
//! ```text
//! the CA's Secret ─► KeyringManager ─► the keyring's Secret ─► every replica's certificate
//!                      ▲                                            │
//!                      └── adoption ◄── agents and estimators ◄─────┘
//! ```

mod adoption;
mod args;
mod certificates;
mod keyring;
mod rotation;

pub use self::adoption::{KeyringAdoption, MemberRole};
pub use self::args::Args;
pub use self::certificates::{Certificates, Gauges};
pub use self::keyring::KeyringManager;
