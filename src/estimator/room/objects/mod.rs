//! The Kubernetes objects that decide whether a pod fits, reduced to the fields that matter.

pub mod amounts;
pub mod common;
pub mod keyed;
pub mod limit_range;
pub mod node;
pub mod pod;
pub mod pod_spec;
pub mod ports;
pub mod quota;
pub mod selection;
