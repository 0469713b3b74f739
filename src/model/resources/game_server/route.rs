//! What a server's status says of its route.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::GameServer;
use crate::resources::set_condition;

/// The condition that a server has only while its URL does not work: Unknown while the route is
/// being set up, and False when that is stuck.
pub const REACHABLE: &str = "Reachable";
/// The word for withholding such a server.
pub const NOT_REACHABLE: &str = "NotReachable";

impl GameServer {
    /// Whether the agent has begun to keep a route for it.
    pub fn has_route(&self) -> bool {
        self.status().url.is_some() || self.route_condition().is_some()
    }

    pub fn is_reachable(&self) -> bool {
        self.status().url.is_some() && self.route_condition().is_none()
    }

    /// Why its route is stuck.
    pub fn unreachable(&self) -> Option<&Condition> {
        self.route_condition().filter(|it| it.status == "False")
    }

    /// The reason and message for what holds up a server that is not available yet. A route that is
    /// being set up is only a matter of time.
    pub fn obstacle(&self) -> Option<(&str, Option<&str>)> {
        let status = self.status();
        let withheld = status.withheld.as_ref().filter(|it| *it != NOT_REACHABLE);
        match status.reason.as_ref().or(withheld) {
            Some(reason) => Some((reason.as_str(), status.message.as_deref())),
            None => (self.unreachable()).map(|it| (it.reason.as_str(), Some(it.message.as_str()))),
        }
    }

    /// With a condition the server is withheld. Another reason for that stands.
    pub fn set_route(&mut self, url: Option<String>, condition: Option<Condition>) {
        let status = self.status_mut();
        status.url = url;
        if (status.withheld.as_deref()).is_none_or(|word| word == NOT_REACHABLE) {
            status.withheld = condition.is_some().then(|| NOT_REACHABLE.to_owned());
        }
        match condition {
            Some(condition) => set_condition(&mut status.conditions, condition),
            None => status.conditions.retain(|it| it.type_ != REACHABLE),
        }
    }

    fn route_condition(&self) -> Option<&Condition> {
        (self.status().conditions.iter()).find(|it| it.type_ == REACHABLE)
    }
}
