//! Finds what keeps players from reaching a server, and which object to write next.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use roadstead_model::resources::game_server::{GameServer, REACHABLE, State};
use serde_json::Value;
use tokio::time::Instant;

use super::desired::DesiredRoute;
use super::observed::{Acceptance, Kind, ObservedObject};

/// A routine wait that lasts longer is reported as a fault.
pub const FAULT_AFTER: Duration = Duration::from_secs(10);
/// After a write, this leaves time for the watch to show it. It also slows a fight with someone who
/// keeps editing the object.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// Messages quote the API server and the proxy, which set no limit.
const MAX_MESSAGE: usize = 512;
const NO_ENDPOINT: &str = "EndpointNotReady";
const SETTLING: &str = "Settling";

/// The cluster's objects for one server.
#[derive(Clone, Debug, Default)]
pub struct ObservedRoute {
    pub service: Option<Arc<ObservedObject>>,
    pub has_endpoint: bool,
    pub route: Option<Arc<ObservedObject>>,
    /// These are in the same order as the desired certificates.
    pub certificates: Vec<Acceptance>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RouteBlocker {
    pub reason: &'static str,
    pub message: String,
    /// Waiting will not fix it.
    pub is_fault: bool,
    /// The kind whose object must be written.
    pub write: Option<Kind>,
}

impl RouteBlocker {
    pub fn routine(reason: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: message.as_ref().chars().take(MAX_MESSAGE).collect(),
            is_fault: false,
            write: None,
        }
    }

    pub fn fault(reason: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            is_fault: true,
            ..Self::routine(reason, message)
        }
    }

    pub fn settling() -> Self {
        Self::routine(SETTLING, "the proxy is loading the route")
    }

    pub fn name_taken(kind: Kind) -> Self {
        let message = format!("another {} has this server's name", kind.name());
        Self::fault("NameTaken", message)
    }

    /// All routine waits read the same at first, so that a server's start costs few writes.
    pub fn condition(&self, server: &GameServer, lasted: Duration) -> Condition {
        let is_expected = self.reason == SETTLING
            || (self.reason == NO_ENDPOINT && server.state() == State::Starting);
        let is_reported = server
            .unreachable()
            .is_some_and(|it| it.reason == self.reason);
        let is_stuck = self.is_fault || is_reported || (lasted >= FAULT_AFTER && !is_expected);
        let (status, reason, message) = match is_stuck {
            true => ("False", self.reason, self.message.as_str()),
            false => ("Unknown", "Preparing", "the route is being set up"),
        };
        Condition {
            type_: REACHABLE.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            observed_generation: None,
            last_transition_time: Time(jiff::Timestamp::now()),
        }
    }
}

/// What a leader remembers of one server.
#[derive(Debug, Default)]
pub struct RouteProgress {
    pub server_uid: String,
    service: Writes,
    route: Writes,
    /// The reason of the present blocker, and when it began.
    stage: Option<(&'static str, Instant)>,
}

#[derive(Debug, Default)]
pub struct Writes {
    pub has_existed: bool,
    pub not_before: Option<Instant>,
    pause: Duration,
    refusal: Option<RouteBlocker>,
    /// What we last wrote, and what an admission webhook changed it into.
    rewritten: Option<(Value, Value)>,
}

impl RouteProgress {
    pub fn new(server_uid: String) -> Self {
        Self {
            server_uid,
            ..Self::default()
        }
    }

    pub fn writes(&mut self, kind: Kind) -> &mut Writes {
        match kind {
            Kind::Service => &mut self.service,
            _ => &mut self.route,
        }
    }

    /// Says since when the server has had this blocker.
    pub fn since(&mut self, blocker: &RouteBlocker, now: Instant) -> Instant {
        self.stage.take_if(|(reason, _)| *reason != blocker.reason);
        self.stage.get_or_insert((blocker.reason, now)).1
    }

    /// Finds the first blocker, in the order in which the objects are set up.
    pub fn blocker(
        &mut self,
        desired: &DesiredRoute,
        view: &ObservedRoute,
        wait_for_status: bool,
    ) -> Option<RouteBlocker> {
        let (service, route) = (view.service.as_deref(), view.route.as_deref());
        let (uid, kind) = (&self.server_uid, desired.route_kind);
        let of_service = self
            .service
            .blocker(uid, Kind::Service, &desired.service, service);
        let of_route = self.route.blocker(uid, kind, &desired.route, route);
        let no_endpoint = (!view.has_endpoint).then(|| {
            let message =
                "the Service has no ready endpoint; see the pod's and the Service's events";
            RouteBlocker::routine(NO_ENDPOINT, message)
        });
        // A proxy accepts even a route that leads nowhere. So we make the route only once there is
        // an endpoint, and its status then vouches for both.
        let first = match route {
            None => no_endpoint.or(of_route),
            Some(_) => of_route.or(no_endpoint),
        };
        (of_service.or(first))
            .or_else(|| unaccepted(kind, route.filter(|_| wait_for_status)?))
            .or_else(|| uncertified(desired, view))
    }
}

impl Writes {
    pub fn succeeded(&mut self, desired: &Value, result: ObservedObject, now: Instant) {
        *self = Self {
            has_existed: true,
            not_before: Some(now + MIN_PAUSE),
            rewritten: (!result.matches(desired)).then(|| (desired.clone(), result.content)),
            ..Self::default()
        };
    }

    pub fn failed(&mut self, refusal: Option<RouteBlocker>, now: Instant) {
        self.pause = (self.pause * 2).clamp(MIN_PAUSE, MAX_PAUSE);
        self.not_before = Some(now + self.pause);
        self.refusal = refusal;
    }

    fn blocker(
        &mut self,
        uid: &str,
        kind: Kind,
        desired: &Value,
        observed: Option<&ObservedObject>,
    ) -> Option<RouteBlocker> {
        let pending = |what: &str| {
            RouteBlocker::routine("RoutePending", format!("the {} {what}", kind.name()))
        };
        if let Some(observed) = observed {
            if !observed.belongs_to(uid) {
                return Some(RouteBlocker::name_taken(kind));
            }
            self.has_existed = true;
            if observed.is_being_deleted {
                return Some(pending("is being deleted, and waits for a finalizer"));
            }
            let is_as_admitted =
                |(asked, got): &(Value, Value)| asked == desired && *got == observed.content;
            if observed.matches(desired) || self.rewritten.as_ref().is_some_and(is_as_admitted) {
                self.refusal = None;
                return None;
            }
        }
        Some(RouteBlocker {
            write: Some(kind),
            ..self
                .refusal
                .clone()
                .unwrap_or_else(|| pending("has yet to be written"))
        })
    }
}

fn unaccepted(kind: Kind, route: &ObservedObject) -> Option<RouteBlocker> {
    let field = if kind == Kind::Ingress {
        "className"
    } else {
        "gateway"
    };
    let kind = kind.name();
    match &route.acceptance {
        Acceptance::Good => None,
        Acceptance::Refused(why) => {
            let message = format!("the gateway rejects the {kind}: {why}");
            Some(RouteBlocker::fault("RouteRejected", message))
        }
        Acceptance::Unanswered => {
            let message = format!(
                "no proxy has written the {kind}'s status; check ingress.{field}, \
                 or set ingress.waitForStatus to false if the proxy reports none"
            );
            Some(RouteBlocker::routine("RouteNotAccepted", message))
        }
    }
}

fn uncertified(desired: &DesiredRoute, view: &ObservedRoute) -> Option<RouteBlocker> {
    (desired.certificates.iter().zip(&view.certificates)).find_map(|(name, acceptance)| {
        let why = match acceptance {
            Acceptance::Good => return None,
            Acceptance::Unanswered => "cert-manager has not issued it",
            Acceptance::Refused(why) => why.as_str(),
        };
        let message = format!("the Certificate {name} is not ready: {why}");
        Some(RouteBlocker::routine("CertificateNotReady", message))
    })
}
