//! Sends spans to an OpenTelemetry collector, if the standard variables name one.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};

/// Returns `None` if traces are off. The SDK reads the other variables, and bounds the queue.
pub fn provider(service: &'static str) -> anyhow::Result<Option<SdkTracerProvider>> {
    let variable = |name: &str| std::env::var(name).ok().filter(|it| !it.is_empty());
    if !is_asked_for(variable)? {
        return Ok(None);
    }
    let exporter = LoggingExporter {
        otlp: opentelemetry_otlp::SpanExporter::builder()
            .with_tonic()
            .build()?,
        failing: AtomicBool::new(false),
    };
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let resource = Resource::builder()
        .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or_else(|| service.into()))
        .with_attribute(version);
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter);
    Ok(Some(provider.build()))
}

fn is_asked_for(variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<bool> {
    let is = |name, value| variable(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
    let otlp = |setting: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    };
    let off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    let Some(endpoint) = otlp("ENDPOINT").filter(|_| !off) else {
        return Ok(false);
    };
    ensure!(
        otlp("PROTOCOL").is_none_or(|it| it == "grpc"),
        "OTEL_EXPORTER_OTLP_PROTOCOL must be grpc"
    );
    ensure!(
        endpoint.starts_with("http://"),
        "OTEL_EXPORTER_OTLP_ENDPOINT must look like http://HOST:4317"
    );
    Ok(true)
}

/// The SDK drops a batch in silence. This logs once for each outage.
#[derive(Debug)]
struct LoggingExporter {
    otlp: opentelemetry_otlp::SpanExporter,
    failing: AtomicBool,
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.otlp.export(batch).await;
        let was_failing = self.failing.swap(outcome.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&outcome, was_failing) {
            tracing::warn!(%error, "dropping traces until the collector takes them");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn traces_need_an_endpoint_that_can_be_used() {
        let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector:4317");
        let own_endpoint = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint.1);
        let http = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
        for (variables, expected) in [
            (vec![], Some(false)),
            (vec![http], Some(false)),
            (vec![endpoint], Some(true)),
            (vec![own_endpoint], Some(true)),
            (vec![endpoint, ("OTEL_SDK_DISABLED", "TRUE")], Some(false)),
            (
                vec![endpoint, ("OTEL_TRACES_EXPORTER", "none")],
                Some(false),
            ),
            (vec![endpoint, http], None),
            (vec![(endpoint.0, "https://collector:4317")], None),
        ] {
            let variable = |name: &str| {
                let found = variables.iter().find(|(it, _)| *it == name);
                found.map(|(_, value)| (*value).to_owned())
            };
            let asked_for = super::is_asked_for(variable).ok();
            assert_eq!(asked_for, expected, "{variables:?}");
        }
    }
}
