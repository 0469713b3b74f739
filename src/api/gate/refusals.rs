//! Counts the calls that never reach an allocator, and says which calls the server may shed.

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use http::StatusCode;
use prometheus_client::metrics::{counter::Counter, family::Family};
use roadstead_model::allocation::{Error, Reason};
use roadstead_platform::telemetry::Ops;
use roadstead_platform::transport::Shed;

use crate::encoding::status;

/// Marks a response that the gate gave.
#[derive(Clone)]
pub struct Refused(pub Reason);

/// Permission is checked past the gate, and every protocol says no in one of these two ways.
fn refusal(response: &Response) -> Option<Reason> {
    let code = response.headers().get("grpc-status");
    let code = code.map(|code| tonic::Code::from_bytes(code.as_bytes()));
    if response.status() == StatusCode::FORBIDDEN || code == Some(tonic::Code::PermissionDenied) {
        return Some(Reason::Forbidden);
    }
    response.extensions().get().map(|Refused(reason)| *reason)
}

/// Only these calls come in floods. A commit or a release finishes what was begun, so it is never
/// shed.
const SHEDDABLE: [&str; 2] = [
    "/roadstead.v1.AllocationService/Allocate",
    "/allocation.AllocationService/Allocate",
];

/// Counts the calls to `routes` that are turned away at the gate or for lack of permission, and
/// those that the server sheds. No allocator sees those.
pub fn count_refusals(routes: Router, ops: &Ops) -> (Router, Shed) {
    let refusals = Family::<[(&'static str, &'static str); 1], Counter>::default();
    // Each series starts at 0, because Prometheus computes no rate for one that first appears at 1.
    for reason in [
        Reason::InvalidRequest,
        Reason::Unauthenticated,
        Reason::Forbidden,
        Reason::Unreachable,
        Reason::Overloaded,
    ] {
        drop(refusals.get_or_create(&[("reason", reason.as_str())]));
    }
    let help = "Calls turned away before they were routed";
    ops.register("api_refusals", help, refusals.clone());
    let shed = shed((refusals.get_or_create(&[("reason", Reason::Overloaded.as_str())])).clone());
    let routes = routes.layer(map_response(move |response: Response| {
        if let Some(reason) = refusal(&response) {
            refusals.get_or_create(&[("reason", reason.as_str())]).inc();
        }
        std::future::ready(response)
    }));
    (routes, shed)
}

fn shed(count: Counter) -> Shed {
    let error = Error::new(
        Reason::Overloaded,
        "calls come faster than this replica can start them",
    );
    let (head, ()) = status::to_status(error).into_http().into_parts();
    Box::new(move |path| {
        SHEDDABLE.contains(&path).then(|| {
            count.inc();
            let mut refusal = Response::default();
            *refusal.headers_mut() = head.headers.clone();
            refusal
        })
    })
}

#[cfg(test)]
mod tests {
    use roadstead_proto::v1::allocation_service_server::SERVICE_NAME;

    use super::*;
    use crate::adapters::agones;

    #[test]
    fn only_requests_for_a_server_are_shed_and_they_hear_when_to_retry() {
        let count = Counter::default();
        let shed = shed(count.clone());
        for service in [SERVICE_NAME, agones::SERVICE_NAME] {
            let refusal = shed(&format!("/{service}/Allocate")).unwrap();
            let error = status::read(&tonic::Status::from_header_map(refusal.headers()).unwrap());
            assert!(
                error.is_some_and(|it| it.reason == Reason::Overloaded && it.retry_after.is_some())
            );
        }
        assert!(shed(&format!("/{SERVICE_NAME}/Release")).is_none());
        assert_eq!(count.get(), 2);
    }
}
