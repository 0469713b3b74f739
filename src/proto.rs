//! The code that `build.rs` generates from `proto/`.

pub use packages::roadstead::member::v1 as member;

pub use packages::roadstead::v1;

/// Every file under `proto/` as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Nested as the packages are, because generated code reaches other packages by relative path.
#[allow(clippy::all, reason = "generated code")]
mod packages {
    pub mod roadstead {
        pub mod v1 {
            tonic::include_proto!("roadstead.v1");
            tonic::include_proto!("roadstead.v1.serde");
        }
        pub mod member {
            pub mod v1 {
                tonic::include_proto!("roadstead.member.v1");
            }
        }
    }
}
