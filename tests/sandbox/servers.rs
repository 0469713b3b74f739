//! Ports, addresses, eviction and the ends of pods and nodes.
