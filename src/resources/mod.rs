//! The `roadstead.dev/v1` resources. `crds/` is generated from these types.

pub mod allocation_policy;
pub mod member_cluster;

/// Where both charts install.
pub const SYSTEM_NAMESPACE: &str = "roadstead-system";
