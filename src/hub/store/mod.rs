//! The hub's client of etcd. It knows keys and values, and nothing of request ids.
//!
//! ```text
//! batch ─► endpoints ─► etcd, over grpc
//! one transaction   the best member
//! for many calls
//! ```

mod args;
mod batch;
mod endpoints;
mod etcd;
mod grpc;
mod keyspace;
#[cfg(any(test, feature = "simulation"))]
pub mod memory;
pub mod ops;

pub use self::args::Args;
pub use self::batch::{Batcher, Guard, Urgency};
pub use self::endpoints::{Endpoints, StoreHealth};
pub use self::etcd::{Etcd, Unavailable};
pub use self::grpc::connect;
pub use self::keyspace::Keyspace;
