//! The JSON of Thundernetes's request and reply.

use std::net::Ipv4Addr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Map, Value};
use uuid::{Uuid, Variant, Version};

use crate::allocation::{
    Allocation, DEFAULT_POLICY, Error, Request, Selector, Session, syntax, validate_session,
};
use crate::resources::fleet::BUILD_LABEL;

const HYPHENATED_UUID_BYTES: usize = 36;

pub struct Order {
    pub session_id: String,
    /// In lower case, as on the servers' label.
    pub build: String,
    session: Session,
}

impl Order {
    /// As Go's decoder does: keys in any case, `null` for unset, and only the body's first value.
    pub fn read(body: &[u8]) -> Result<Self, Error> {
        let first = Deserializer::from_slice(body).into_iter().next();
        let fields: Map<String, Value> = first
            .ok_or_else(|| Error::invalid("body", "is empty"))?
            .map_err(|error| {
            Error::invalid("body", format!("is not a JSON object: {error}"))
        })?;
        let order = Self {
            session_id: uuid(&fields, "sessionID")?,
            build: uuid(&fields, "buildID")?.to_lowercase(),
            session: Session {
                cookie: field(&fields, "sessionCookie")?,
                initial_players: field(&fields, "initialPlayers")?,
            },
        };
        validate_session(&order.session, "sessionCookie", "initialPlayers")?;
        Ok(order)
    }

    pub fn request_in(&self, namespace: &str) -> Request {
        let selector = Selector {
            match_labels: [(BUILD_LABEL.into(), self.build.clone())].into(),
            ..Selector::default()
        };
        Request {
            namespace: namespace.into(),
            request_id: self.session_id.clone(),
            policy: DEFAULT_POLICY.into(),
            selectors: vec![selector],
            session: Some(self.session.clone()).filter(|it| *it != Session::default()),
            ..Request::default()
        }
    }
}

fn field<T: DeserializeOwned + Default>(
    fields: &Map<String, Value>,
    name: &str,
) -> Result<T, Error> {
    let mut given = fields.iter().filter(|(_, value)| !value.is_null());
    match given.find(|(key, _)| key.eq_ignore_ascii_case(name)) {
        Some((_, value)) => T::deserialize(value).map_err(|error| Error::invalid(name, error)),
        None => Ok(T::default()),
    }
}

fn uuid(fields: &Map<String, Value>, name: &str) -> Result<String, Error> {
    let text: String = field(fields, name)?;
    let random = |id: Uuid| {
        id.get_version() == Some(Version::Random) && id.get_variant() == Variant::RFC4122
    };
    if text.len() == HYPHENATED_UUID_BYTES && Uuid::try_parse(&text).is_ok_and(random) {
        return Ok(text);
    }
    let problem = format!("{} must be a version 4 UUID", syntax::quote(&text));
    Err(Error::invalid(name, problem))
}

#[derive(Serialize)]
pub struct Reply {
    #[serde(rename = "IPV4Address")]
    address: String,
    /// Pairs of the game's port and the public one: `80:10000,81:10001`.
    #[serde(rename = "Ports")]
    ports: String,
    #[serde(rename = "SessionID")]
    session_id: String,
}

impl From<Allocation> for Reply {
    fn from(allocation: Allocation) -> Self {
        let pair = |it: &crate::allocation::Port| {
            format!("{}:{}", it.container_port.unwrap_or(it.port), it.port)
        };
        let mut pairs: Vec<String> = allocation.ports.iter().map(pair).collect();
        // A port for both TCP and UDP is listed twice.
        pairs.dedup();
        Self {
            address: ipv4_address(&allocation).to_owned(),
            ports: pairs.join(","),
            session_id: allocation.request_id,
        }
    }
}

/// Clients parse this field, while a server's address may be a name. A public name is kept rather
/// than replaced by a private number, which players could not reach.
fn ipv4_address(allocation: &Allocation) -> &str {
    let is_ipv4 = |text: &str| text.parse::<Ipv4Addr>().is_ok();
    let (own, all) = (&allocation.address, &allocation.addresses);
    if is_ipv4(own) {
        return own;
    }
    let of_kind = |kind: &str| (all.iter()).find(|it| it.type_ == kind && is_ipv4(&it.address));
    let is_private = (all.iter()).any(|it| it.address == *own && it.type_.starts_with("Internal"));
    let found = of_kind("ExternalIP").or(of_kind("InternalIP").filter(|_| is_private));
    found.map_or(own, |it| &it.address)
}
