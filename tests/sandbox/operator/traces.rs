//! Runs a hub and a member's agents with traces on, against a stand-in for a collector.

use std::fs::{self, File};
use std::sync::Arc;

use axum::routing::post;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpListener;
use tokio::process::Child;

use super::*;

const TRACE: [u8; 16] = [0x11; 16];
const CALLERS_SPAN: [u8; 8] = [0x22; 8];

/// The parts of OTLP's ExportTraceServiceRequest that are read here.
#[derive(prost::Message)]
struct Export {
    #[prost(message, repeated, tag = "1")]
    processes: Vec<Process>,
}

#[derive(prost::Message)]
struct Process {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, repeated, tag = "2")]
    scopes: Vec<Scope>,
}

#[derive(prost::Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(prost::Message)]
struct Scope {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(prost::Message)]
struct Span {
    #[prost(bytes = "vec", tag = "1")]
    trace: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    parent: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<Attribute>,
    #[prost(message, required, tag = "15")]
    status: Status,
}

#[derive(prost::Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

#[derive(prost::Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: Text,
}

#[derive(prost::Message)]
struct Text {
    #[prost(string, tag = "1")]
    text: String,
}

/// The first of these keys that is there.
fn attribute(attributes: &[Attribute], keys: &[&str]) -> String {
    let found = attributes.iter().find(|it| keys.contains(&&*it.key));
    found.map(|it| it.value.text.clone()).unwrap_or_default()
}

/// Each with the name of its service.
type Spans = Arc<Mutex<Vec<(String, Span)>>>;

async fn collector() -> (String, Spans) {
    let spans = Spans::default();
    let kept = spans.clone();
    let keep = tower::service_fn(move |export: tonic::Request<Export>| {
        for process in export.into_inner().processes {
            let service = attribute(&process.resource.attributes, &["service.name"]);
            let spans = process.scopes.into_iter().flat_map(|it| it.spans);
            kept.lock().extend(spans.map(|it| (service.clone(), it)));
        }
        std::future::ready(Ok::<_, tonic::Status>(tonic::Response::new(())))
    });
    let export = move |request: axum::extract::Request| async move {
        let codec = tonic_prost::ProstCodec::<(), Export>::default();
        tonic::server::Grpc::new(codec).unary(keep, request).await
    };
    let path = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = axum::Router::new().route(path, post(export));
    tokio::spawn(axum::serve(listener, routes).into_future());
    (url, spans)
}

/// Runs the process's own command line in its place, with the log `PROCESS-traced`.
async fn restart_with_traces(sandbox: &Sandbox, process: &str, collector: &str) -> Child {
    let pid = sandbox.pid(process).unwrap().as_raw_nonzero();
    let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
    sandbox.stop(process).await;
    let log = sandbox.dir().join(format!("logs/{process}-traced.log"));
    roadstead(words.split_terminator('\0').skip(1))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector)
        // Nothing is sent before the stop, which must then send it all.
        .env("OTEL_BSP_SCHEDULE_DELAY", "600000")
        .env("RUST_LOG", "warn,roadstead::telemetry=debug")
        .stderr(File::create(log).unwrap())
        .spawn()
        .unwrap()
}

/// Leaves `hub-0` and the agents of `eu` stopped.
pub async fn follow_a_request(sandbox: &Sandbox) {
    let (url, spans) = collector().await;
    let processes = ["hub-0", "eu-agent-0", "eu-agent-1"];
    let restarts = processes.map(|it| restart_with_traces(sandbox, it, &url));
    let children = futures::future::join_all(restarts).await;
    let hub = sandbox.hub(0);
    let ready = "eu UP FRESH, us UP FRESH";
    status_has(&hub, "members", &["name", "health", "estimate"], ready).await;

    let traceparent = format!("00-{}-{}-01", "11".repeat(16), "22".repeat(8));
    let call = hub.request(Method::POST, "/allocations");
    let call = call.header("traceparent", traceparent);
    let request = json!({"requestId": "followed", "fleet": "arena"});
    let given = Reply::of(call.json(&request)).await.unwrap().ok();
    assert_eq!(given["cluster"], "eu");
    let lost = hub.allocate(json!({"fleet": "absent"})).await;
    lost.refused(404, "NOT_FOUND");
    futures::future::join_all(children.into_iter().map(async |mut child| {
        let pid = Pid::from_raw(child.id().unwrap() as i32).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        child.wait().await.unwrap();
    }))
    .await;

    let spans = spans.lock();
    let (mut parent, mut path) = (&CALLERS_SPAN[..], Vec::new());
    let child_of = |parent: &[u8]| {
        let mut spans = spans.iter();
        spans.find(|(_, it)| it.trace == TRACE && it.parent == parent)
    };
    while let Some((service, span)) = child_of(parent) {
        let subject = attribute(&span.attributes, &["request", "member", "server"]);
        path.push(format!("{service} {} {subject}", span.name));
        parent = &span.id;
    }
    // A follower passes the call to its leader.
    path.dedup();
    let key = format!("{}/followed", sandbox.namespace);
    let expected = [
        format!("roadstead-hub Allocate {key}"),
        "roadstead-hub attempt eu".into(),
        format!("roadstead-agent Allocate {key}"),
        format!("roadstead-agent write {}", text(&given["gameServer"])),
    ];
    assert_eq!(path, expected, "{spans:#?}");
    for name in ["Allocate", "attempt"] {
        let failed = |span: &Span| span.name == name && span.status.message.contains("NOT_FOUND");
        assert!(spans.iter().any(|(_, it)| failed(it)), "{spans:#?}");
    }

    let [hub, first, second] = processes.map(|it| sandbox.log(&format!("{it}-traced")));
    for log in [hub, first + &second] {
        let mut answers = log.lines().filter(|line| line.contains("\"answered\""));
        assert!(answers.any(|line| line.contains(&key)), "{log}");
    }
}
