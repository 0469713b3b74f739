//! Reads a server's claims, which the API server does not check.
//!
//! One that somebody has mistyped must not hide its server, or every match there would be denied.

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::Claim;

/// A claim keeps the fields that could not be read under this name.
const UNREADABLE: &str = "unreadable";

#[derive(Deserialize)]
#[serde(untagged)]
#[allow(clippy::large_enum_variant, reason = "nearly every claim is whole")]
enum Stored {
    Whole(Claim),
    Damaged(Map<String, Value>),
}

pub fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Claim>, D::Error> {
    let claim = |stored| match stored {
        Stored::Whole(claim) => claim,
        Stored::Damaged(fields) => salvage(fields),
    };
    Ok(Vec::from_iter(
        Vec::deserialize(deserializer)?.into_iter().map(claim),
    ))
}

/// The claim is never revoked, since its attempts may be what was lost.
fn salvage(fields: Map<String, Value>) -> Claim {
    let blank = json!({"requestId": "", "fingerprint": ""});
    let (mut readable, mut unreadable) = (blank.clone(), Map::new());
    for (name, value) in fields {
        let mut alone = blank.clone();
        alone[&name] = value.clone();
        match Claim::deserialize(alone) {
            Ok(_) => readable[name] = value,
            Err(_) => drop(unreadable.insert(name, value)),
        }
    }
    let mut claim = Claim::deserialize(readable).unwrap_or_default();
    claim.kept = true;
    (claim.later).extend((!unreadable.is_empty()).then(|| (UNREADABLE.into(), unreadable.into())));
    claim
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::claims::{covers, late_attempts};
    use crate::resources::game_server::GameServer;

    #[test]
    fn a_mistyped_claim_keeps_its_match_and_loses_nothing() {
        let whole = |id| {
            let attempts = json!([{"id": "first", "epoch": 1}]);
            json!({"requestId": id, "fingerprint": "f", "attempts": attempts})
        };
        let server = |claim: &Value| {
            let status = json!({"state": "Allocated", "claims": [claim, whole("b")]});
            let text = json!({"metadata": {}, "spec": {}, "status": status}).to_string();
            serde_json::from_str::<GameServer>(&text).unwrap()
        };
        for (field, value) in [
            ("since", json!("yesterday")),
            ("fingerprint", Value::Null),
            ("seats", json!(3)),
            ("attempts", json!([{"id": 7}])),
        ] {
            let mut claim = whole("a");
            claim[field] = value.clone();
            let read = server(&claim);
            assert!(covers(&read, "a", "first") && covers(&read, "b", "first"));
            let late = late_attempts(Some(&read), &server(&whole("a")), 2);
            assert_eq!(late, [], "{field}");

            let written = serde_json::to_value(&read.live_claims()[0]).unwrap();
            assert_eq!(written[UNREADABLE], json!({field: value}));
            assert_eq!(server(&written), read);
        }
    }
}
