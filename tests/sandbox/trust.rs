//! Certificates, the tunnel and callers' access.
