//! Reads objects from YAML or JSON files, in UTF-8 or UTF-16.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::source::Source;

const MAX_FILE_MIB: u64 = 256;

/// One unreadable file fails the whole import, since it may contain the autoscaler of a fleet in
/// another file.
pub fn read(paths: &[PathBuf], recursive: bool) -> Result<Vec<Source>> {
    let mut files = Vec::new();
    for path in paths {
        match path.is_dir() {
            true => list(path, recursive, &mut files)
                .with_context(|| format!("cannot read {}", path.display()))?,
            false => files.push(path.clone()),
        }
    }
    let mut sources = Vec::new();
    for path in files {
        let (origin, bytes) = match path == Path::new("-") {
            true => ("standard input".to_owned(), read_all(std::io::stdin())),
            false => {
                let file = File::open(&path).map_err(anyhow::Error::from);
                (path.display().to_string(), file.and_then(read_all))
            }
        };
        let objects = (bytes.and_then(|bytes| parse(&bytes)))
            .with_context(|| format!("cannot read {origin}"))?;
        sources.extend((objects.into_iter()).map(|object| Source::new(Some(&origin), object)));
    }
    Ok(sources)
}

fn list(folder: &Path, recursive: bool, files: &mut Vec<PathBuf>) -> Result<()> {
    let mut entries = folder.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        // A link to a folder is not followed, so there is no loop.
        if recursive && entry.file_type()?.is_dir() {
            list(&path, recursive, files)?;
        } else if path.is_file() && ["yaml", "yml", "json"].iter().any(|it| extension == *it) {
            files.push(path);
        }
    }
    Ok(())
}

fn read_all(reader: impl Read) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), MAX_FILE_MIB << 20);
    let length = reader.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= limit, "it is over {MAX_FILE_MIB} MiB");
    Ok(bytes)
}

/// Returns the objects of a file, with any lists unpacked.
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>> {
    // Files that were joined with `cat` may each start with a byte order mark.
    let text = decode(bytes)?.replace("\n\u{feff}", "\n");
    let mut objects = Vec::new();
    for (number, document) in (1..).zip(documents(text.trim_start_matches('\u{feff}'))?) {
        unpack(document, &mut objects).with_context(|| format!("document {number}"))?;
    }
    Ok(objects)
}

/// Windows PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> Result<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let text = std::str::from_utf8(bytes).map_err(|error| {
                let lines = bytes[..error.valid_up_to()].split(|it| *it == b'\n');
                anyhow!("line {} is not UTF-8; save it as that", lines.count())
            })?;
            ensure!(!text.contains('\0'), "it is not UTF-8; save it as that");
            return Ok(text.to_owned());
        }
    };
    let (pairs, rest) = bytes.as_chunks::<2>();
    let units: Vec<_> = pairs.iter().copied().map(unit).collect();
    (String::from_utf16(&units).ok())
        .filter(|_| rest.is_empty())
        .context("it is not valid UTF-16")
}

fn documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // kubectl reads `defaultMode: 0644` as an octal number.
        legacy_octal_numbers: true,
        // A dump of a cluster is large. The limits on depth and on aliases stay.
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: (MAX_FILE_MIB << 20) as usize,
            enforce_alias_anchor_ratio: false,
        },
    };
    let error = match serde_saphyr::from_str_multiple_with_options(text, options) {
        Ok(documents) => return Ok(documents),
        Err(error) => error,
    };
    // jq prints one JSON object after another, which is not valid YAML.
    let stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    if !matches!(
        error.without_snippet(),
        serde_saphyr::Error::DuplicateMappingKey { .. }
    ) && let Ok(documents) = stream.collect::<Result<Vec<_>, _>>()
    {
        return Ok(documents);
    }
    let hint = match text.contains("{{") {
        true => "; if it is a template, render it first",
        false => "",
    };
    // The parser's message may quote a value, so it is left out if the file may contain a Secret.
    if text.contains("Secret") {
        let position = error
            .location()
            .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        bail!("invalid YAML or JSON{}{hint}", position.unwrap_or_default());
    }
    bail!("invalid YAML or JSON: {error}{hint}")
}

fn unpack(mut document: Value, objects: &mut Vec<Value>) -> Result<()> {
    let is_list = (document["kind"].as_str()).is_some_and(|kind| kind.ends_with("List"));
    if is_list && let Some(items) = document.get_mut("items") {
        return unpack(items.take(), objects);
    }
    match document {
        Value::Null => {}
        Value::Array(items) => {
            for item in items {
                unpack(item, objects)?;
            }
        }
        Value::Object(_) => objects.push(document),
        _ => bail!("it is not a Kubernetes object"),
    }
    Ok(())
}
