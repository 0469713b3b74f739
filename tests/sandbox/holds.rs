//! Holds: commit, release and expiry.
