//! The deadline of the node's API requests, and durations as Kubernetes writes them.

use std::time::Duration;

/// How long one call to the API server may take before it is tried again.
pub const API_TIMEOUT: Duration = Duration::from_secs(10);

/// Converts Kubernetes's signed seconds, and treats a negative number as zero.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().try_into().unwrap_or(0))
}
