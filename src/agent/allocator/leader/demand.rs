//! Finds the fleet that should start a server for a waiting request.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use roadstead_model::allocation::{Request, Selector, ServerState};
use roadstead_model::resources::server_spec::ServerSpec;

use crate::keys::FleetKey;
use crate::watched::fleets::Fleets;

/// Requests that would share a server count under this one name, which is no valid request id.
const SHARERS: &str = "(sharers)";

/// Finds the first fleet that would do, and the name under which the request counts there.
pub fn demand_of<'a>(all: &Fleets, request: &'a Request) -> Option<(FleetKey, &'a str)> {
    let fleet_for = |selector: &Selector| {
        let fleets = match &request.fleet {
            Some(fleet) => vec![FleetKey::new(&request.namespace, fleet)],
            None => all.matching(&request.namespace, |it| selector.matches_labels(it)),
        };
        fleets.into_iter().find_map(|key| {
            let fleet = all.get(&key)?;
            (fleet.would_serve(request, selector))
                .then(|| (key, counted_as(request, fleet.server_spec())))
        })
    };
    (request.selectors_or_any().iter())
        .filter(|selector| selector.state == ServerState::Ready && !request.picked_only)
        .find_map(fleet_for)
}

/// Each name that waits starts a server. Where a server seats `n` such requests, about one in `n`
/// counts under its own name, and the rest under one name together.
fn counted_as<'a>(request: &'a Request, spec: &ServerSpec) -> &'a str {
    let counters = request.counters.iter().filter_map(|(name, action)| {
        let counter = spec.counters.get(name)?;
        let free = match action.change {
            ..0 => counter.count,
            _ => action.capacity.unwrap_or(counter.capacity) - counter.count,
        };
        free.unsigned_abs()
            .checked_div(action.change.unsigned_abs())
    });
    let lists = request.lists.iter().filter_map(|(name, action)| {
        let list = spec.lists.get(name)?;
        let free = action.capacity.unwrap_or(list.capacity) - list.count();
        (free.unsigned_abs()).checked_div(action.add_values.len() as u64)
    });
    let per_server = counters.chain(lists).min().unwrap_or(u64::MAX).max(1);
    let lot = BuildHasherDefault::<DefaultHasher>::new().hash_one(&request.request_id);
    match request.may_share() && !lot.is_multiple_of(per_server) {
        true => SHARERS,
        false => &request.request_id,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use roadstead_model::fixtures::{request, seat, shared_server};

    use super::*;

    #[test]
    fn those_who_would_share_ask_for_about_as_many_servers_as_they_fill() {
        let spec = ServerSpec {
            counters: shared_server("a", 10).status().counters.clone(),
            ..ServerSpec::default()
        };
        let servers = |make: fn(&str) -> Request| {
            let requests: Vec<_> = (0..1000).map(|n| make(&format!("r{n}"))).collect();
            BTreeSet::from_iter(requests.iter().map(|it| counted_as(it, &spec))).len()
        };
        assert_eq!(servers(request), 1000);
        assert!((60..140).contains(&servers(seat)), "{}", servers(seat));
    }
}
