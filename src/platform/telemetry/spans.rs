//! Follows one request from process to process.
//!
//! ```text
//! hub: Allocate ──► attempt ──► agent: Allocate ──► write
//! ```
//!
//! The request's span always exists, since it puts the request id in every log line within it.
//! Everything else here costs one atomic load while traces are off.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::Status;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tonic::metadata::{Ascii, MetadataKey};
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub(super) const TARGET: &str = "roadstead::request";
/// The manual names this in a log filter, so it must not follow the module's path.
const LOG_TARGET: &str = "roadstead::telemetry::spans";
/// These are the headers of W3C Trace Context.
const HEADERS: [&str; 2] = ["traceparent", "tracestate"];

static TRACES_ARE_ON: AtomicBool = AtomicBool::new(false);

pub(super) fn turn_on() {
    TRACES_ARE_ON.store(true, Ordering::Relaxed);
}

fn is_on() -> bool {
    TRACES_ARE_ON.load(Ordering::Relaxed)
}

/// Creates the span for this process's part in one call. Run the call in it with [`within`].
pub fn request(call: &'static str, key: &dyn Display) -> Span {
    let if_traced = |value: &'static str| is_on().then_some(value);
    info_span!(
        target: TARGET,
        "request",
        request = %key,
        call,
        otel.name = if_traced(call),
        otel.kind = if_traced("server")
    )
}

/// Creates the span for one attempt at one member.
pub fn attempt(member: &str) -> Span {
    match is_on() {
        true => info_span!(target: TARGET, "attempt", member, otel.kind = "client"),
        false => Span::none(),
    }
}

/// Creates the span for one write to the API server. `causes` are the spans that were current when
/// its changes were queued. It belongs to the first request among them, and is linked to the
/// others.
pub fn write<'a>(server: &str, causes: impl IntoIterator<Item = &'a Span>) -> Span {
    let is_ours = |span: &&Span| span.metadata().is_some_and(|it| it.target() == TARGET);
    let mut requests = causes.into_iter().filter(is_ours);
    let Some(first) = requests.next() else {
        return Span::none();
    };
    if !is_on() {
        return first.clone();
    }
    let span = info_span!(target: TARGET, parent: first, "write", server, otel.kind = "client");
    for other in requests {
        span.follows_from(other);
    }
    span
}

/// Runs a call, and notes how it ended.
pub async fn within<T, E: Display>(
    span: Span,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let noted = async {
        let outcome = call.await;
        match &outcome {
            Ok(_) => tracing::debug!(target: LOG_TARGET, "answered"),
            Err(error) => {
                tracing::debug!(target: LOG_TARGET, %error, "answered");
                fail(&Span::current(), error);
            }
        }
        outcome
    };
    noted.instrument(span).await
}

pub fn fail(span: &Span, error: &dyn Display) {
    if is_on() {
        span.set_status(Status::error(error.to_string()));
    }
}

/// Wraps the message in a gRPC request that continues the current trace.
pub fn carrying<M>(message: M) -> tonic::Request<M> {
    let mut request = tonic::Request::new(message);
    if is_on() {
        inject(request.metadata_mut());
    }
    request
}

fn inject(metadata: &mut tonic::metadata::MetadataMap) {
    let mut headers = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    for name in HEADERS {
        if let Some(Ok(value)) = headers.get(name).map(|it| it.parse()) {
            metadata.insert(MetadataKey::<Ascii>::from_static(name), value);
        }
    }
}

/// Makes the spans of these routes continue their callers' traces.
pub fn continuing(routes: Router) -> Router {
    match is_on() {
        true => routes.layer(from_fn(extract)),
        false => routes,
    }
}

async fn extract(request: Request, next: Next) -> Response {
    let header = |name: &str| {
        let value = request.headers().get(name)?.to_str().ok()?;
        Some((name.to_owned(), value.to_owned()))
    };
    let headers: HashMap<String, String> = HEADERS.into_iter().filter_map(header).collect();
    let caller = TraceContextPropagator::new().extract(&headers);
    next.run(request).with_context(caller).await
}
