//! The parts of gRPC and JSON that every protocol here shares.

pub mod grpc;
pub mod json;
pub mod status;
