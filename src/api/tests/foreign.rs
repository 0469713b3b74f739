//! What stands behind the router in the tests of other projects' protocols.

use std::collections::{BTreeMap, HashMap};

use axum::body::{Body, Bytes, to_bytes};
use roadstead_model::allocation::{Address, Counter, List};
use tower::ServiceExt;

use super::*;

pub const BUILD: &str = "85ffe8da-c82f-4035-86c5-9d2b5f42d6f6";

/// Gives copies of `server`, on port 7001 and up, and keeps request ids as a member does. A request
/// id that names a reason fails with it.
#[derive(Default)]
pub struct Shop {
    pub is_agent: bool,
    pub server: Allocation,
    /// The namespaces of `BUILD`: seen and possible.
    pub build_in: (Vec<&'static str>, Vec<&'static str>),
    /// By namespace.
    pub failures: Mutex<HashMap<&'static str, Reason>>,
    /// The next allocations are refused for these reasons, the last first.
    pub refusals: Mutex<Vec<Reason>>,
    pub requests: Mutex<Vec<Request>>,
    pub given: Mutex<HashMap<Key, (String, Allocation)>>,
}

impl Shop {
    pub fn open(self) -> (Router, Arc<Self>) {
        let shop = Arc::new(self);
        let access = Access::new(api_server());
        (router(shop.clone(), shop.clone(), None, access), shop)
    }

    pub fn last_request(&self) -> Request {
        self.requests.lock().last().unwrap().clone()
    }
}

pub fn pairs<T: From<&'static str>>(pairs: &[(&str, &'static str)]) -> BTreeMap<String, T> {
    (pairs.iter().map(|&(key, value)| (key.into(), value.into()))).collect()
}

pub fn address(kind: &str, address: &str) -> Address {
    Address {
        type_: kind.into(),
        address: address.into(),
    }
}

pub fn server() -> Allocation {
    let seats = Counter {
        count: 0,
        capacity: 8,
    };
    let players = List {
        capacity: 4,
        values: vec!["ann".into()],
    };
    Allocation {
        cluster: "eu".into(),
        game_server: "arena-x7k2p".into(),
        address: "203.0.113.7".into(),
        ports: vec![Port {
            name: "game".into(),
            port: 7001,
            container_port: Some(80),
        }],
        node_name: "node-1".into(),
        addresses: vec![address("ExternalIP", "203.0.113.7")],
        url: Some("wss://play.example.com".into()),
        labels: pairs(&[("mode", "duel")]),
        counters: [("seats".into(), seats)].into(),
        lists: [("players".into(), players)].into(),
        ..Allocation::default()
    }
}

#[tonic::async_trait]
impl Allocator for Shop {
    async fn perform(&self, operation: Operation, _: Instant) -> Result<Allocation, Error> {
        let request = match operation {
            Operation::Allocate(request) => request,
            Operation::Get(key) => {
                let found = self.given.lock().get(&key).map(|(_, it)| it.clone());
                return found.ok_or_else(|| Error::new(Reason::NotFound, "no such id"));
            }
            other => panic!("these protocols have no {}", other.name()),
        };
        request.validate().unwrap();
        self.requests.lock().push(request.clone());
        // Calls that are made together reach this point before any of them takes a server.
        tokio::task::yield_now().await;
        if let Some(reason) = self.refusals.lock().pop() {
            return Err(Error::new(reason, "as asked"));
        }
        let mut given = self.given.lock();
        if let Some((fingerprint, allocation)) = given.get(&request.key()) {
            return match *fingerprint == request.fingerprint() {
                true => Ok(allocation.clone()),
                false => Err(Error::new(Reason::RequestIdReused, "reused")),
            };
        }
        let others = &request.other_namespaces;
        if (given.keys())
            .any(|it| it.request_id == request.request_id && others.contains(&it.namespace))
        {
            return Err(Error::new(Reason::RequestIdReused, "in another namespace"));
        }
        let failure = self.failures.lock().get(&*request.namespace).copied();
        if let Some(reason) = failure.or(Reason::from_name(&request.request_id)) {
            return Err(Error::new(reason, "as asked"));
        }
        let mut allocation = self.server.clone();
        allocation.request_id = request.request_id.clone();
        for port in &mut allocation.ports {
            port.port += given.len() as u16;
        }
        given.insert(request.key(), (request.fingerprint(), allocation.clone()));
        Ok(allocation)
    }
}

#[tonic::async_trait]
impl Catalog for Shop {
    /// The label `name` is the policy's name.
    fn policy(&self, _: &str, labels: &BTreeMap<String, String>) -> Result<Option<String>, Error> {
        let name = labels.get("name").map_or("default", String::as_str);
        Ok((!self.is_agent).then(|| name.into()))
    }

    async fn find_build(&self, build: &str) -> BuildLocations {
        let own = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        BuildLocations {
            seen: own(if build == BUILD {
                &self.build_in.0
            } else {
                &[]
            }),
            possible: own(&self.build_in.1),
        }
    }
}

pub fn head(method: &str, path: &str, user: &str) -> http::request::Builder {
    let head = http::Request::builder().method(method).uri(path);
    head.header("authorization", format!("Bearer {user}"))
}

pub async fn exchange(
    router: &Router,
    head: http::request::Builder,
    body: impl Into<Body>,
) -> (u16, HeaderMap, Bytes) {
    let request = head.body(body.into()).unwrap();
    let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    (head.status.as_u16(), head.headers, body)
}
