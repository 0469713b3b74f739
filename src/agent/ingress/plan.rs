//! What stands between a server and its players, and what to write next.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde_json::Value;
use tokio::time::Instant;

use super::seen::{Kind, Seen, Standing};
use super::wanted::Wanted;
use crate::resources::game_server::{GameServer, REACHABLE, State};

/// A routine wait that lasts longer is reported as a fault.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// After a write, this leaves time for the watch to show it. It also paces a fight with an editor.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Messages quote the API server and the proxy, which set no limit.
const LONGEST_MESSAGE: usize = 512;
const NO_ENDPOINT: &str = "EndpointNotReady";
const SETTLING: &str = "Settling";

/// The cluster's objects for one server.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub service: Option<Arc<Seen>>,
    pub has_endpoint: bool,
    pub route: Option<Arc<Seen>>,
    /// In the order in which they are wanted.
    pub certificates: Vec<Standing>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hitch {
    pub reason: &'static str,
    pub message: String,
    /// Time alone will not mend it.
    pub is_fault: bool,
    /// The kind whose object must be written.
    pub write: Option<Kind>,
}

impl Hitch {
    pub fn routine(reason: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: message.as_ref().chars().take(LONGEST_MESSAGE).collect(),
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
        let is_stuck = self.is_fault || is_reported || (lasted >= PATIENCE && !is_expected);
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
pub struct Progress {
    pub server_uid: String,
    service: Writes,
    route: Writes,
    /// The present hitch, and when it began.
    stage: Option<(&'static str, Instant)>,
}

#[derive(Debug, Default)]
pub struct Writes {
    pub has_existed: bool,
    pub not_before: Option<Instant>,
    pause: Duration,
    refusal: Option<Hitch>,
    /// What was wanted, and the other thing that an admission webhook made of it.
    rewritten: Option<(Value, Value)>,
}

impl Progress {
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

    /// Since when the server has had this hitch.
    pub fn since(&mut self, hitch: &Hitch, now: Instant) -> Instant {
        self.stage.take_if(|(reason, _)| *reason != hitch.reason);
        self.stage.get_or_insert((hitch.reason, now)).1
    }

    /// The first thing that is amiss, in the order in which they are set up.
    pub fn hitch(&mut self, wanted: &Wanted, view: &View, wait_for_status: bool) -> Option<Hitch> {
        let (service, route) = (view.service.as_deref(), view.route.as_deref());
        let (uid, kind) = (&self.server_uid, wanted.route_kind);
        let of_service = self
            .service
            .hitch(uid, Kind::Service, &wanted.service, service);
        let of_route = self.route.hitch(uid, kind, &wanted.route, route);
        let no_endpoint = (!view.has_endpoint).then(|| {
            let message =
                "the Service has no ready endpoint; see the pod's and the Service's events";
            Hitch::routine(NO_ENDPOINT, message)
        });
        // A proxy accepts a route that leads nowhere. So that its status speaks for the endpoint
        // too, a route is made only once there is one.
        let first = match route {
            None => no_endpoint.or(of_route),
            Some(_) => of_route.or(no_endpoint),
        };
        (of_service.or(first))
            .or_else(|| unaccepted(kind, route.filter(|_| wait_for_status)?))
            .or_else(|| uncertified(wanted, view))
    }
}

impl Writes {
    pub fn succeeded(&mut self, wanted: &Value, result: Seen, now: Instant) {
        *self = Self {
            has_existed: true,
            not_before: Some(now + SHORTEST_PAUSE),
            rewritten: (!result.matches(wanted)).then(|| (wanted.clone(), result.content)),
            ..Self::default()
        };
    }

    pub fn failed(&mut self, refusal: Option<Hitch>, now: Instant) {
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.not_before = Some(now + self.pause);
        self.refusal = refusal;
    }

    fn hitch(
        &mut self,
        uid: &str,
        kind: Kind,
        wanted: &Value,
        seen: Option<&Seen>,
    ) -> Option<Hitch> {
        let pending =
            |what: &str| Hitch::routine("RoutePending", format!("the {} {what}", kind.name()));
        if let Some(seen) = seen {
            if !seen.belongs_to(uid) {
                return Some(Hitch::name_taken(kind));
            }
            self.has_existed = true;
            if seen.is_being_deleted {
                return Some(pending("is being deleted, and waits for a finalizer"));
            }
            let is_as_admitted =
                |(asked, got): &(Value, Value)| asked == wanted && *got == seen.content;
            if seen.matches(wanted) || self.rewritten.as_ref().is_some_and(is_as_admitted) {
                self.refusal = None;
                return None;
            }
        }
        Some(Hitch {
            write: Some(kind),
            ..self
                .refusal
                .clone()
                .unwrap_or_else(|| pending("has yet to be written"))
        })
    }
}

fn unaccepted(kind: Kind, route: &Seen) -> Option<Hitch> {
    let field = if kind == Kind::Ingress {
        "className"
    } else {
        "gateway"
    };
    let kind = kind.name();
    match &route.standing {
        Standing::Good => None,
        Standing::Refused(why) => {
            let message = format!("the gateway rejects the {kind}: {why}");
            Some(Hitch::fault("RouteRejected", message))
        }
        Standing::Unanswered => {
            let message = format!(
                "no proxy has written the {kind}'s status; check ingress.{field}, \
                 or set ingress.waitForStatus to false if the proxy reports none"
            );
            Some(Hitch::routine("RouteNotAccepted", message))
        }
    }
}

fn uncertified(wanted: &Wanted, view: &View) -> Option<Hitch> {
    (wanted.certificates.iter().zip(&view.certificates)).find_map(|(name, standing)| {
        let why = match standing {
            Standing::Good => return None,
            Standing::Unanswered => "cert-manager has not issued it",
            Standing::Refused(why) => why.as_str(),
        };
        let message = format!("the Certificate {name} is not ready: {why}");
        Some(Hitch::routine("CertificateNotReady", message))
    })
}
