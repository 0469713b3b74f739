//! Sets up logs, and traces beside them.

use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use super::repeats::RepeatFilter;
use super::{export, spans};

/// An unreachable collector may delay a shutdown only this long.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends the last spans when it is dropped.
#[must_use]
pub struct Traces(Option<SdkTracerProvider>);

impl Drop for Traces {
    fn drop(&mut self) {
        if let Some(provider) = &self.0 {
            // The exporter has already logged any failure.
            let _ = provider.shutdown_with_timeout(FLUSH_TIMEOUT);
        }
    }
}

/// Logs JSON lines to stderr, filtered by `RUST_LOG` (default `info`).
pub fn init_logs() {
    subscribe(None);
}

/// Roles that serve allocations use this. A mistake in the trace settings does not stop the role.
pub fn init_logs_and_traces(service: &'static str) -> Traces {
    let provider = export::provider(service);
    subscribe(provider.as_ref().ok().and_then(Option::as_ref));
    Traces(provider.unwrap_or_else(|error| {
        tracing::error!(%error, "traces are off");
        None
    }))
}

fn subscribe(provider: Option<&SdkTracerProvider>) {
    let mut filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // The request's span stays on at every log level, so that each line names its request.
    if let Ok(requests) = format!("{}=info", spans::TARGET).parse() {
        filter = filter.add_directive(requests);
    }
    let logs = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_writer(std::io::stderr);
    let traces = provider.map(|provider| {
        spans::turn_on();
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("roadstead"))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_filter(filter_fn(is_traced))
    });
    let subscriber = tracing_subscriber::registry().with(logs).with(traces);
    // An error here means that logs are set up already.
    let _ = subscriber
        .with(RepeatFilter::default())
        .with(filter)
        .try_init();
}

/// We export only a request's spans and what is logged within them. Libraries' spans would bury
/// those.
fn is_traced(metadata: &Metadata<'_>) -> bool {
    metadata.target() == spans::TARGET || (metadata.is_event() && *metadata.level() <= Level::INFO)
}
