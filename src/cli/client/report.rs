//! Prints the API's answer, for a person or for a program.

use std::io::Write;

use roadstead_api::status;
use roadstead_model::allocation::Error;
use roadstead_platform::cluster::host_and_port;
use roadstead_platform::globals::Output;
use roadstead_proto::v1;
use serde::Serialize;

use crate::exit::ExitError;

pub fn report(answer: Result<v1::Allocation, Error>, output: Option<Output>) -> anyhow::Result<()> {
    print(answer, output, describe)
}

/// With `-o`, standard output has what REST would have answered, even when that is an error.
pub fn print<T: Serialize>(
    answer: Result<T, Error>,
    output: Option<Output>,
    describe: impl Fn(&T) -> String,
) -> anyhow::Result<()> {
    let text = match (&answer, output) {
        (Ok(reply), Some(output)) => output.render(reply)?,
        (Ok(reply), None) => describe(reply),
        (Err(error), Some(output)) => output.render(&status::to_json(error))?,
        (Err(_), None) => String::new(),
    };
    std::io::stdout().write_all(text.as_bytes())?;
    if let Err(error) = answer {
        let members = error
            .members
            .iter()
            .map(|(member, why)| format!("\n  {member}: {why}"));
        let message = format!("{error}{}", members.collect::<String>());
        return Err(ExitError(error.reason.into(), message).into());
    }
    Ok(())
}

fn describe(allocation: &v1::Allocation) -> String {
    let address = &allocation.address;
    let mut addresses: Vec<String> = (allocation.ports.iter())
        .map(|port| format!("{} ({})", host_and_port(address, port.port), port.name))
        .collect();
    if addresses.is_empty() {
        addresses.push(address.clone());
    }
    let expires = (allocation.expire_time)
        .and_then(|time| jiff::Timestamp::from_second(time.seconds).ok())
        .map(|time| time.to_string())
        .unwrap_or_default();
    let counters = (allocation.counters.iter())
        .map(|(name, it)| format!("{}/{} ({name})", it.count(), it.capacity()));
    let lists = (allocation.lists.iter())
        .map(|(name, it)| format!("{}/{} ({name})", it.values.len(), it.capacity()));
    let seats: Vec<String> = counters.chain(lists).collect();
    let facts = [
        ("Request", &*allocation.request_id),
        ("State", allocation.state().as_str_name()),
        ("Expires", &expires),
        ("Cluster", &allocation.cluster),
        ("Region", &allocation.region),
        ("Server", &allocation.game_server),
        ("URL", &allocation.url),
    ];
    (facts
        .into_iter()
        .chain(addresses.iter().map(|address| ("Address", &**address))))
    .chain(seats.iter().map(|seats| ("Seats", &**seats)))
    .filter(|(_, value)| !value.is_empty())
    .map(|(name, value)| format!("{name:<9}{value}\n"))
    .collect()
}
