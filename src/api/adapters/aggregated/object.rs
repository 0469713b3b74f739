//! A `GameServerAllocation` as a call of Agones's allocation service, and that call's reply as a
//! status. The two differ in a few names.

use std::collections::BTreeMap;

use roadstead_model::allocation::Error;
use roadstead_proto::agones_allocation::{AllocationRequest, AllocationResponse};
use serde_json::{Value, json};

use crate::encoding::json;

/// Each pair is a field's name in the object, and its name in the allocation service.
const RENAMED: [(&str, &str); 3] = [
    ("selectors", "gameServerSelectors"),
    ("preferred", "preferredGameServerSelectors"),
    ("required", "requiredGameServerSelector"),
];

/// `spec` has been checked against the schema.
pub fn read(spec: &Value, namespace: &str) -> Result<AllocationRequest, Error> {
    if spec["multiClusterSetting"]["policySelector"]["matchExpressions"][0].is_object() {
        let field = "multiClusterSetting.policySelector.matchExpressions";
        return Err(Error::invalid(field, "is not supported; use matchLabels"));
    }
    let mut message = spec.as_object().cloned().unwrap_or_default();
    for (ours, theirs) in RENAMED {
        let Some(mut value) = message.remove(ours) else {
            continue;
        };
        let selectors = match &mut value {
            Value::Array(all) => all.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        for selector in selectors {
            if let Some(Value::String(state)) = selector.get_mut("gameServerState") {
                state.make_ascii_uppercase();
            }
        }
        message.insert(theirs.into(), value);
    }
    message.insert("namespace".into(), namespace.into());
    json::decode(Value::Object(message).to_string().as_bytes())
}

/// Rewrites an error about a field of the service's message, so that it names the object's field.
pub fn rename_field(mut error: Error) -> Error {
    let Some(field) = &mut error.field else {
        return error;
    };
    // The message starts with the field.
    for text in [field, &mut error.message] {
        if let Some((ours, theirs)) = RENAMED.iter().find(|(_, theirs)| text.starts_with(theirs)) {
            text.replace_range(..theirs.len(), ours);
        }
        let is_in_spec = !text.starts_with("namespace");
        text.insert_str(0, if is_in_spec { "spec." } else { "metadata." });
    }
    error
}

pub fn allocated(reply: AllocationResponse) -> Value {
    let number = |it: Option<pbjson_types::Int64Value>| it.unwrap_or_default().value;
    let counters = reply.counters.into_iter().map(|(name, it)| {
        let counter = json!({"count": number(it.count), "capacity": number(it.capacity)});
        (name, counter)
    });
    let lists = reply.lists.into_iter().map(|(name, it)| {
        let list = json!({"values": it.values, "capacity": number(it.capacity)});
        (name, list)
    });
    json!({
        "state": "Allocated",
        "gameServerName": reply.game_server_name,
        "address": reply.address,
        "addresses": reply.addresses,
        "ports": reply.ports,
        "nodeName": reply.node_name,
        "source": reply.source,
        "metadata": reply.metadata,
        "counters": BTreeMap::from_iter(counters),
        "lists": BTreeMap::from_iter(lists),
    })
}

pub fn unallocated(error: &Error) -> Value {
    json!({"state": "UnAllocated", "gameServerName": "", "source": "", "message": error.message})
}
