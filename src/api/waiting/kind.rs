//! Which requests compete for the same servers.

use crate::allocation::Request;

/// If one request of a kind finds no server, neither would another.
#[derive(PartialEq, Eq, Hash)]
pub struct Kind {
    namespace: String,
    /// The fleet, the selectors and the changes to counters.
    fingerprint: String,
    /// How many values go into each list. The values themselves are each request's own.
    list_seats: Vec<(String, usize)>,
    members: Vec<String>,
}

impl Kind {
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
