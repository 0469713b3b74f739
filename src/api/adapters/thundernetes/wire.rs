//! The JSON of Thundernetes's request and reply.

use std::net::Ipv4Addr;

use roadstead_model::allocation::{
    Allocation, DEFAULT_POLICY, Error, Request, Selector, Session, syntax, validate_session,
};
use roadstead_model::resources::fleet::BUILD_LABEL;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Map, Value};
use uuid::{Uuid, Variant, Version};

const HYPHENATED_UUID_BYTES: usize = 36;

pub struct AllocateRequest {
    pub session_id: String,
    /// The build id is in lower case, as it is in the servers' label.
    pub build: String,
    session: Session,
}

impl AllocateRequest {
    /// This reads the body as Go's decoder does: keys may be in any case, `null` means unset, and
    /// only the first JSON value counts.
    pub fn read(body: &[u8]) -> Result<Self, Error> {
        let first = Deserializer::from_slice(body).into_iter().next();
        let fields: Map<String, Value> = first
            .ok_or_else(|| Error::invalid("body", "is empty"))?
            .map_err(|error| {
            Error::invalid("body", format!("is not a JSON object: {error}"))
        })?;
        let request = Self {
            session_id: uuid(&fields, "sessionID")?,
            build: uuid(&fields, "buildID")?.to_lowercase(),
            session: Session {
                cookie: field(&fields, "sessionCookie")?,
                initial_players: field(&fields, "initialPlayers")?,
            },
        };
        validate_session(&request.session, "sessionCookie", "initialPlayers")?;
        Ok(request)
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
        let pair = |it: &roadstead_model::allocation::Port| {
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

/// Clients parse this field as an IP address, but a server's address may be a host name. A public
/// name is never replaced by a private IP address, which players could not reach.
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
