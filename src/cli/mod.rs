//! Commands that an operator types, and the flags that every command shares.

pub mod allocate;
mod caller;
pub mod commit;
pub mod crds;
pub mod credential;
mod globals;
pub mod import;
pub mod join;
pub mod leave;
pub mod release;

pub use globals::{Globals, Output};
