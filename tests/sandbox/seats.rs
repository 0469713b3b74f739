//! Shared servers, counters and lists, and the order of allocation.
