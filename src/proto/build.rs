//! Compiles every file under `proto/` with protox, so that a build needs no protoc.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prost::Message;

const PROTO_ROOT: &str = "../../proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO_ROOT}");
    let files = protox::compile(protos_under(Path::new(PROTO_ROOT))?, [PROTO_ROOT])?;
    let descriptors = files.encode_to_vec();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), &descriptors)?;

    json_builder(&descriptors)?.build(&[".roadstead.v1"])?;
    // Other projects' APIs take the JSON dialect of Agones's REST gateway.
    let foreign: BTreeSet<String> = (files.file.iter())
        .map(|file| format!(".{}", file.package()))
        .filter(|name| name.starts_with(".agones.") || name == ".allocation")
        .collect();
    json_builder(&descriptors)?
        .preserve_proto_field_names()
        .emit_fields()
        .ignore_unknown_fields()
        .ignore_unknown_enum_variants()
        .build(&Vec::from_iter(foreign))?;

    tonic_prost_build::configure()
        .btree_map(".")
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .compile_fds(files)?;
    Ok(())
}

fn json_builder(descriptors: &[u8]) -> io::Result<pbjson_build::Builder> {
    let mut builder = pbjson_build::Builder::new();
    builder.register_descriptors(descriptors)?.btree_map(["."]);
    Ok(builder)
}

/// Sorted, so that the output does not depend on the file system.
fn protos_under(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(protos_under(&path)?);
        } else if path.extension().is_some_and(|ending| ending == "proto") {
            found.insert(path);
        }
    }
    Ok(found)
}
