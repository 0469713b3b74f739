//! Waiting for capacity, and placement by latency.
