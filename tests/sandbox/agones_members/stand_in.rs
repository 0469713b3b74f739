//! Enough of Agones to be a member: two resources, and an allocator that reads and writes protobuf
//! by field number, without our messages.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::api::{
    Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
};
use parking_lot::Mutex;
use prost::encoding::{decode_varint, encode_varint};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use crate::harness::*;

pub const KINDS: [(&str, &str); 2] = [("GameServer", "gameservers"), ("Fleet", "fleets")];

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Working,
    /// It takes a server, and then fails.
    LosesReplies,
    /// It answers nothing.
    Frozen,
}

#[derive(Clone)]
pub struct Agones {
    client: kube::Client,
    namespace: String,
    mode: Arc<Mutex<Mode>>,
}

/// Dropping it stops the allocator.
pub struct Allocator {
    pub endpoint: String,
    /// The data of a Secret that it admits.
    pub secret: Value,
    _task: AbortOnDropHandle<()>,
}

impl Agones {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self {
            client: cluster.client.clone(),
            namespace: namespace.to_owned(),
            mode: Arc::new(Mutex::new(Mode::Working)),
        }
    }

    pub fn set(&self, mode: Mode) {
        *self.mode.lock() = mode;
    }

    pub async fn install(&self, cluster: &Cluster) {
        for (kind, plural) in KINDS {
            let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            let definition = json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.agones.dev")},
                "spec": {
                    "group": "agones.dev",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": true, "storage": true,
                                  "schema": {"openAPIV3Schema": schema}}],
                },
            });
            cluster.apply(definition).await;
            eventually("the resource to be served", async || {
                Ok(self.api(kind).list(&ListParams::default()).await?)
            })
            .await;
        }
        self.create("Fleet", json!({"metadata": {"name": "arena"}}))
            .await;
    }

    pub async fn add_server(&self) {
        let server = json!({
            "metadata": {"generateName": "arena-", "labels": {"agones.dev/fleet": "arena"}},
            "status": {"state": "Ready", "address": "203.0.113.9", "nodeName": "old-node",
                       "ports": [{"name": "game", "port": 7123}], "addresses": null},
        });
        self.create("GameServer", server).await;
    }

    pub async fn servers(&self, selector: &str) -> Vec<Value> {
        let params = ListParams::default().labels(selector);
        let list = self.api("GameServer").list(&params).await.unwrap();
        list.into_iter().map(|it| json!(it)).collect()
    }

    pub async fn patch(&self, server: &str, patch: Value) -> Value {
        let (api, params) = (self.api("GameServer"), PatchParams::default());
        json!(
            api.patch(server, &params, &Patch::Merge(patch))
                .await
                .unwrap()
        )
    }

    pub async fn delete(&self, server: &str) {
        let api = self.api("GameServer");
        api.delete(server, &Default::default()).await.unwrap();
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("agones.dev", "v1", kind));
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }

    async fn create(&self, kind: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = (json!("agones.dev/v1"), json!(kind));
        let (api, object) = (self.api(kind), serde_json::from_value(object).unwrap());
        api.create(&PostParams::default(), &object).await.unwrap();
    }

    /// Like an older allocator, it has no health service.
    pub fn serve(&self) -> Allocator {
        let [server, client] = ["127.0.0.1", "client"].map(|name| {
            let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
            (made.cert.pem(), made.signing_key.serialize_pem())
        });
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(&server.0, &server.1))
            .client_ca_root(Certificate::from_pem(&client.0));
        let routes = axum::Router::new()
            .route("/allocation.AllocationService/Allocate", post(allocate))
            .fallback(unimplemented)
            .with_state(self.clone());
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let endpoint = incoming.local_addr().unwrap().to_string();
        let mut builder = Server::builder().tls_config(tls).unwrap();
        let serving = builder
            .add_routes(routes.into())
            .serve_with_incoming(incoming);
        Allocator {
            endpoint,
            secret: json!({"tls.crt": client.0, "tls.key": client.1, "ca.crt": server.0}),
            _task: AbortOnDropHandle::new(tokio::spawn(async { serving.await.unwrap() })),
        }
    }

    async fn mode(&self) -> Mode {
        let mode = *self.mode.lock();
        if mode == Mode::Frozen {
            std::future::pending::<()>().await;
        }
        mode
    }
}

async fn unimplemented(State(agones): State<Agones>) -> Response {
    agones.mode().await;
    respond(12, None)
}

async fn allocate(State(agones): State<Agones>, body: Bytes) -> Response {
    let (mode, request) = (agones.mode().await, &body[5..]);
    assert_eq!(fields(request, 1), [agones.namespace.as_bytes()]);
    assert!(fields(request, 2).is_empty(), "it must not route further");
    let wanted = map(fields(request, 8)[0], 1);
    let wanted = wanted.as_object().unwrap().iter();
    let selector: Vec<_> = wanted.map(|(k, v)| format!("{k}={}", text(v))).collect();
    let servers = agones.servers(&selector.join(",")).await;
    let Some(server) = servers.iter().find(|it| it["status"]["state"] == "Ready") else {
        return respond(8, None);
    };

    let (name, metadata) = (text(&server["metadata"]["name"]), fields(request, 7)[0]);
    let mut annotations = map(metadata, 2);
    annotations["agones.dev/last-allocated"] = json!(jiff::Timestamp::now());
    let patch = json!({
        "metadata": {"labels": map(metadata, 1), "annotations": annotations},
        "status": {"state": "Allocated"},
    });
    let stored = agones.patch(name, patch).await;
    if mode == Mode::LosesReplies {
        return respond(14, None);
    }
    let metadata = [(1, "labels"), (2, "annotations")].map(|(number, part)| {
        let entries = stored["metadata"][part].as_object().unwrap().iter();
        let entries = entries.map(|(k, v)| [field(1, k), field(2, text(v))].concat());
        entries.flat_map(|it| field(number, it)).collect::<Vec<_>>()
    });
    let port_7123 = vec![0x10, 0xd3, 0x37];
    let reply = [
        field(2, name),
        field(3, [field(1, "game"), port_7123].concat()),
        field(4, "203.0.113.9"),
        field(5, "old-node"),
        field(6, "local"),
        field(7, metadata.concat()),
    ];
    respond(0, Some(reply.concat()))
}

fn respond(code: u16, message: Option<Vec<u8>>) -> Response {
    let framed = message.map(|it| {
        let length = u32::try_from(it.len()).unwrap().to_be_bytes();
        Frame::data(Bytes::from([&[0], &length[..], &it[..]].concat()))
    });
    let mut trailers = http::HeaderMap::new();
    trailers.insert("grpc-status", code.into());
    let frames = framed.into_iter().chain([Frame::trailers(trailers)]);
    let body = StreamBody::new(futures::stream::iter(frames.map(Ok::<_, Infallible>)));
    let response = Response::builder().header("content-type", "application/grpc");
    response.body(Body::new(body)).unwrap()
}

fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    encode_varint(value.as_ref().len() as u64, &mut bytes);
    [&bytes[..], value.as_ref()].concat()
}

/// The strings or messages that have this number.
fn fields(mut message: &[u8], number: u64) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let tag = decode_varint(&mut message).unwrap();
        let value = decode_varint(&mut message).unwrap();
        if tag & 7 == 2 {
            let (bytes, rest) = message.split_at(value as usize);
            found.extend((tag >> 3 == number).then_some(bytes));
            message = rest;
        }
    }
    found
}

fn map(message: &[u8], number: u64) -> Value {
    let part = |entry, number| String::from_utf8(fields(entry, number).concat()).unwrap();
    let entries = fields(message, number).into_iter();
    Value::Object(
        entries
            .map(|it| (part(it, 1), json!(part(it, 2))))
            .collect(),
    )
}
