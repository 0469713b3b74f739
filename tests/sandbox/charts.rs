//! The Helm charts, against a real API server.
