//! Which requests compete for the same servers.

use roadstead_model::allocation::Request;

/// Requests with the same key share a line. If one of them finds no server, neither would another.
#[derive(PartialEq, Eq, Hash)]
pub struct LineKey {
    namespace: String,
    /// This covers the fleet, the selectors and the changes to counters.
    fingerprint: String,
    /// Only the number of values for each list matters, since the values differ from request to
    /// request.
    list_seats: Vec<(String, usize)>,
    members: Vec<String>,
}

impl LineKey {
    pub fn of(request: &Request, members: Vec<String>) -> Self {
        let wanted = Request {
            fleet: request.fleet.clone(),
            selectors: request.selectors.clone(),
            counters: request.counters.clone(),
            ..Request::default()
        };
        let lists = request.lists.iter();
        Self {
            namespace: request.namespace.clone(),
            fingerprint: wanted.fingerprint(),
            list_seats: (lists.map(|(name, it)| (name.clone(), it.add_values.len()))).collect(),
            members,
        }
    }
}
