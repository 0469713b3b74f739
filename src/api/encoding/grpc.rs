//! What every gRPC service here needs: a route, and the headers that tonic does not expose.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use tonic::server::NamedService;

/// Unlike tonic's own router this has no fallback, so it merges with others.
pub fn mount<S>(service: S) -> Router
where
    S: tower::Service<axum::extract::Request, Error = Infallible> + NamedService,
    S: Clone + Send + Sync + 'static,
    S::Response: axum::response::IntoResponse,
    S::Future: Send,
{
    Router::new().route_service(&format!("/{}/{{method}}", S::NAME), service)
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    (headers.get(CONTENT_TYPE)).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Reads the caller's gRPC timeout. tonic has a parser for it, but keeps it private.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}
