//! Checks an object against its schema, as an API server would.

use std::sync::LazyLock;

use roadstead_model::allocation::Error;
use serde_json::Value;

/// Each unknown field becomes a warning header, so their number is limited.
const MAX_UNKNOWN: usize = 8;

pub static SCHEMA: LazyLock<Value> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("schema.yaml")).unwrap_or_default());

/// Drops the fields that are unset or unknown, and returns the paths of the first unknown ones.
pub fn prune(object: &mut Value) -> Result<Vec<String>, Error> {
    let mut unknown = Vec::new();
    check(object, &SCHEMA, "", &mut unknown)?;
    Ok(unknown)
}

fn check(
    value: &mut Value,
    schema: &Value,
    path: &str,
    unknown: &mut Vec<String>,
) -> Result<(), Error> {
    let choices = schema["enum"].as_array();
    if choices.is_some_and(|choices| !choices.contains(value)) {
        let problem = format!("must be one of {}", schema["enum"]);
        return Err(Error::invalid(path, problem));
    }
    match (schema["type"].as_str().unwrap_or_default(), value) {
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => Ok(()),
        ("integer", Value::Number(number)) if number.is_i64() => Ok(()),
        ("array", Value::Array(items)) => {
            (items.iter_mut().enumerate()).try_for_each(|(n, item)| {
                check(item, &schema["items"], &format!("{path}[{n}]"), unknown)
            })
        }
        ("object", Value::Object(entries)) if schema["additionalProperties"].is_object() => {
            entries.iter_mut().try_for_each(|(key, entry)| {
                let path = format!("{path}[{key}]");
                check(entry, &schema["additionalProperties"], &path, unknown)
            })
        }
        ("object", Value::Object(fields)) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, mut field) in std::mem::take(fields) {
                let (known, path) = (
                    schema["properties"].get(&name),
                    format!("{path}{dot}{name}"),
                );
                match known {
                    _ if field.is_null() => continue,
                    // Go clients write an unset enum as an empty string.
                    Some(known) if known["enum"].is_array() && field == "" => continue,
                    Some(known) => check(&mut field, known, &path, unknown)?,
                    None if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                    None => {
                        unknown.extend((unknown.len() < MAX_UNKNOWN).then_some(path));
                        continue;
                    }
                }
                fields.insert(name, field);
            }
            let required = schema["required"].as_array().into_iter().flatten();
            let mut required = required.filter_map(Value::as_str);
            match required.find(|name| !fields.contains_key(*name)) {
                Some(name) => Err(Error::invalid(format!("{path}{dot}{name}"), "is required")),
                None => Ok(()),
            }
        }
        (kind, _) => Err(Error::invalid(path, format!("must be of type {kind}"))),
    }
}
