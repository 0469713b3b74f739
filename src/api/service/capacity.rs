//! The call that estimates how many more servers would fit.

use roadstead_model::allocation::{Error, syntax};
use roadstead_proto::v1;
use serde_json::{Value, json};

use super::{DEFAULT_TIMEOUT, Service, deadline};
use crate::access::Verb;
use crate::backend::EstimateSubject;
use crate::gate::Call;

/// Every node is checked against the pod's selectors, so its size bounds the cost of a call.
const MAX_POD_BYTES: usize = 64 << 10;

impl Service {
    pub async fn estimate(
        &self,
        call: &Call,
        message: v1::EstimateRequest,
    ) -> Result<v1::EstimateResponse, Error> {
        let (namespace, counted) = (&message.namespace, read(&message)?);
        let deadline = deadline(call, DEFAULT_TIMEOUT);
        self.authorize(call, Verb::Get, namespace, deadline).await?;
        self.hub()?.estimate(namespace, &counted).await
    }
}

fn read(message: &v1::EstimateRequest) -> Result<EstimateSubject, Error> {
    syntax::namespace("namespace", &message.namespace)?;
    let pod = match (&*message.fleet, &message.pod) {
        ("", Some(pod)) => pod,
        ("", None) | (_, Some(_)) => {
            return Err(Error::invalid("fleet", "give either this or pod"));
        }
        (fleet, None) => {
            syntax::object_name("fleet", fleet)?;
            return Ok(EstimateSubject::Fleet(fleet.into()));
        }
    };
    let mut pod = serde_json::to_value(pod).map_err(|error| Error::invalid("pod", error))?;
    restore_integers(&mut pod);
    let text = pod.to_string();
    syntax::at_most("pod", text.len(), MAX_POD_BYTES, "bytes")?;
    Ok(EstimateSubject::Pod(text))
}

/// A protobuf Struct holds every number as a float, and a port of 7654.0 would be refused.
fn restore_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0) {
                *value = json!(whole as i64);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::json::decode;

    #[test]
    fn a_request_names_a_fleet_or_gives_a_pod() {
        let numbers = json!({"cpu": 0.5, "port": 7654});
        for (body, expected) in [
            (
                json!({"fleet": "arena"}),
                Ok(EstimateSubject::Fleet("arena".into())),
            ),
            (json!({}), Err("fleet")),
            (json!({"fleet": "Arena"}), Err("fleet")),
            (json!({"fleet": "arena", "pod": {}}), Err("fleet")),
            (
                json!({"pod": {"spec": "x".repeat(MAX_POD_BYTES)}}),
                Err("pod"),
            ),
        ] {
            let mut message: v1::EstimateRequest = decode(body.to_string().as_bytes()).unwrap();
            message.namespace = "games".into();
            let field = |error: Error| error.field.unwrap();
            assert_eq!(
                read(&message).map_err(field),
                expected.map_err(str::to_owned)
            );
        }
        let body = json!({"namespace": "games", "pod": numbers}).to_string();
        let Ok(EstimateSubject::Pod(text)) = read(&decode(body.as_bytes()).unwrap()) else {
            panic!("the pod was refused");
        };
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), numbers);
    }
}
