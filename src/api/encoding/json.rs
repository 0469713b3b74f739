//! Reads a body in protobuf's JSON mapping, and names the field at fault if it cannot.

use roadstead_model::allocation::Error;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// These fields are maps, so their keys are the caller's data and not field names.
const MAP_FIELDS: [&str; 6] = [
    "matchLabels",
    "match_labels",
    "labels",
    "annotations",
    "latencyMs",
    "latency_ms",
];

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    // A good body is read once. Only a refused one pays for finding the field at fault.
    let first_error = match serde_json::from_slice(body) {
        Ok(message) => return Ok(message),
        Err(error) => error,
    };
    let mut json: Value = serde_json::from_slice(body)
        .map_err(|error| Error::invalid("body", format!("is not JSON: {error}")))?;
    if !json.is_object() {
        return Err(Error::invalid("body", "must be a JSON object"));
    }
    let had_nulls = drop_null_fields(&mut json);
    match serde_path_to_error::deserialize(json) {
        Ok(message) if had_nulls => Ok(message),
        // The body has the same key twice, which parsing it as a `Value` hides.
        Ok(_) => Err(Error::invalid("body", first_error)),
        Err(error) if error.path().iter().len() == 0 => Err(Error::invalid("body", error.inner())),
        Err(error) => Err(Error::invalid(error.path().to_string(), error.inner())),
    }
}

/// Protobuf's JSON reads `null` as unset, and Go and C# write it for an empty list. The generated
/// code refuses it. Returns whether there was any.
fn drop_null_fields(json: &mut Value) -> bool {
    let mut found = false;
    match json {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| found |= drop_null_fields(item)),
        Value::Object(fields) => fields.retain(|name, value| {
            found |= value.is_null()
                || (!MAP_FIELDS.contains(&name.as_str()) && drop_null_fields(value));
            !value.is_null()
        }),
        _ => {}
    }
    found
}
