//! What this replica knows of each member, and its connections to them.
//!
//! ```text
//! API server ─► discovery ─► directory ─► a MemberConnection for each member
//!                                           ├─ link ─────► its agent, or Agones's allocator
//!                                           └─ estimate ◄─ estimate_stream ◄─ its estimator
//! ```

mod agones;
mod answer_times;
mod api_server;
pub mod connection;
pub mod dialer;
pub mod directory;
pub mod discovery;
pub mod estimate;
mod estimate_stream;
pub mod estimator_pods;
pub mod link;
mod redial;
pub mod room;
mod room_client;
pub mod shortage;
pub mod throttle;
pub mod tunnel;
