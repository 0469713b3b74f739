//! The plain HTTP port for probes and scrapes.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use anyhow::Context;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use prometheus_client::encoding::{prometheus_text, text as open_metrics};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A role's metrics and readiness. Clones share them.
#[derive(Clone)]
pub struct Ops(Arc<Shared>);

struct Shared {
    registry: Mutex<Registry>,
    blockers: Mutex<Vec<Weak<str>>>,
    stopping: AtomicBool,
}

/// Fails `/readyz` until it is dropped.
#[must_use]
pub struct BlockReady {
    _name: Arc<str>,
}

impl Default for Ops {
    fn default() -> Self {
        Self::new()
    }
}

impl Ops {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("roadstead");
        let build = Info::new(vec![("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("build", "The running version", build);
        Self(Arc::new(Shared {
            registry: Mutex::new(registry),
            blockers: Mutex::default(),
            stopping: AtomicBool::new(false),
        }))
    }

    /// The name gains the prefix `roadstead_`, and a counter's the suffix `_total`.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.0.registry.lock().register(name, help, metric);
    }

    /// Registers series that are computed at each scrape. Their names gain the prefix too.
    pub fn collect(&self, collector: impl prometheus_client::collector::Collector) {
        self.0
            .registry
            .lock()
            .register_collector(Box::new(collector));
    }

    pub fn block(&self, name: &str) -> BlockReady {
        let name: Arc<str> = name.into();
        let mut blockers = self.0.blockers.lock();
        blockers.retain(|blocker| blocker.strong_count() > 0);
        blockers.push(Arc::downgrade(&name));
        BlockReady { _name: name }
    }

    /// Serves until `stop`. Fails at once if the address is taken.
    pub fn serve(
        &self,
        address: SocketAddr,
        stop: CancellationToken,
    ) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        let routes = axum::Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readyz))
            .route("/metrics", get(metrics))
            .with_state(self.clone());
        let ops = self.clone();
        async move {
            let listener = TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?;
            let serving = axum::serve(listener, routes).into_future();
            let served = stop.run_until_cancelled(serving).await;
            // Connections that are kept alive outlast the listener.
            ops.0.stopping.store(true, Ordering::Relaxed);
            Ok(served.transpose().map(drop)?)
        }
    }

    fn waiting_for(&self) -> Vec<String> {
        let blockers = self.0.blockers.lock();
        let blocked = blockers.iter().filter_map(Weak::upgrade);
        blocked.map(|name| name.to_string()).collect()
    }
}

async fn readyz(State(ops): State<Ops>) -> (StatusCode, String) {
    if ops.0.stopping.load(Ordering::Relaxed) {
        return (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into());
    }
    match ops.waiting_for().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        names => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("waiting for: {}\n", names.join(", ")),
        ),
    }
}

/// We send OpenMetrics only to clients that ask for it, since promtool and many collectors cannot
/// read it.
async fn metrics(State(ops): State<Ops>, headers: HeaderMap) -> Response {
    let accepted = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok());
    let (mut text, registry) = (String::new(), ops.0.registry.lock());
    let format = match accepted.is_some_and(|it| it.contains("application/openmetrics-text")) {
        true => open_metrics::encode(&mut text, &registry).map(|()| OPEN_METRICS),
        false => {
            prometheus_text::encode(&mut text, &registry).map(|()| prometheus_text::CONTENT_TYPE)
        }
    };
    match format {
        Ok(format) => ([(header::CONTENT_TYPE, format)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::counter::Counter;

    use super::*;

    #[tokio::test]
    async fn readiness_names_what_it_waits_for() {
        let ops = Ops::new();
        let blockers = (ops.block("policies"), ops.block("leader"));
        let (status, text) = readyz(State(ops.clone())).await;
        assert_eq!(status, StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(text, "waiting for: policies, leader\n");

        drop(blockers);
        assert_eq!(readyz(State(ops)).await.0, StatusCode::OK);
    }

    #[tokio::test]
    async fn both_formats_have_the_same_series() {
        let (ops, calls) = (Ops::new(), <Counter>::default());
        ops.register("calls", "Calls", calls);
        let version = env!("CARGO_PKG_VERSION");
        let build = format!("roadstead_build_info{{version=\"{version}\"}} 1");
        for accept in ["application/openmetrics-text;version=1.0.0,*/*", "*/*"] {
            let headers = HeaderMap::from_iter([(header::ACCEPT, accept.parse().unwrap())]);
            let (head, body) = metrics(State(ops.clone()), headers).await.into_parts();
            let text = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let text = std::str::from_utf8(&text).unwrap();
            let samples = Vec::from_iter(text.lines().filter(|it| !it.starts_with('#')));
            assert_eq!(samples, [build.as_str(), "roadstead_calls_total 0"]);
            let is_open = accept != "*/*";
            assert_eq!(head.headers[header::CONTENT_TYPE] == OPEN_METRICS, is_open);
            assert_eq!(text.ends_with("# EOF\n"), is_open);
        }
    }
}
