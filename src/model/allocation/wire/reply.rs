//! `Allocation` and its parts.

use roadstead_proto::v1;

use super::{given, map_values, read_time, write_time};
use crate::allocation::{Address, Allocation, Counter, Error, List, Port, State};

impl From<Allocation> for v1::Allocation {
    fn from(allocation: Allocation) -> Self {
        let state = match allocation.state {
            State::Allocated => v1::allocation::State::Allocated,
            State::Held => v1::allocation::State::Held,
            State::Released => v1::allocation::State::Released,
        };
        let port = |port: Port| v1::Port {
            name: port.name,
            port: port.port.into(),
            container_port: port.container_port.map(Into::into),
        };
        let address = |it: Address| v1::Address {
            r#type: it.type_,
            address: it.address,
        };
        let metadata = v1::Metadata {
            labels: allocation.labels,
            annotations: allocation.annotations,
        };
        Self {
            request_id: allocation.request_id,
            state: state.into(),
            cluster: allocation.cluster,
            region: allocation.region,
            game_server: allocation.game_server,
            address: allocation.address,
            ports: allocation.ports.into_iter().map(port).collect(),
            node_name: allocation.node_name,
            expire_time: allocation.expire_time.map(write_time),
            revision: allocation.revision,
            start_time: allocation.start_time.map(write_time),
            addresses: allocation.addresses.into_iter().map(address).collect(),
            url: allocation.url.unwrap_or_default(),
            metadata: Some(metadata).filter(|it| *it != v1::Metadata::default()),
            counters: map_values(allocation.counters, |counter| v1::Counter {
                count: Some(counter.count),
                capacity: Some(counter.capacity),
            }),
            lists: map_values(allocation.lists, |list| v1::List {
                values: list.values,
                capacity: Some(list.capacity),
            }),
        }
    }
}

impl TryFrom<v1::Allocation> for Allocation {
    type Error = Error;

    fn try_from(message: v1::Allocation) -> Result<Self, Error> {
        let state = match message.state() {
            v1::allocation::State::Allocated => State::Allocated,
            v1::allocation::State::Held => State::Held,
            v1::allocation::State::Released => State::Released,
            v1::allocation::State::Unspecified => {
                let problem = "is not one that this version knows";
                return Err(Error::invalid("state", problem));
            }
        };
        let address = |it: v1::Address| Address {
            type_: it.r#type,
            address: it.address,
        };
        let expire_time = (message.expire_time).map(|time| read_time("expireTime", Some(time)));
        let start_time = (message.start_time).map(|time| read_time("startTime", Some(time)));
        let metadata = message.metadata.unwrap_or_default();
        Ok(Self {
            request_id: message.request_id,
            state,
            cluster: message.cluster,
            region: message.region,
            game_server: message.game_server,
            address: message.address,
            ports: (message.ports.into_iter().map(read_port)).collect::<Result<_, _>>()?,
            node_name: message.node_name,
            expire_time: expire_time.transpose()?,
            revision: message.revision,
            start_time: start_time.transpose()?,
            loading: None,
            addresses: message.addresses.into_iter().map(address).collect(),
            url: given(message.url),
            labels: metadata.labels,
            annotations: metadata.annotations,
            counters: map_values(message.counters, |counter| Counter {
                count: counter.count(),
                capacity: counter.capacity(),
            }),
            lists: map_values(message.lists, |list| List {
                capacity: list.capacity(),
                values: list.values,
            }),
        })
    }
}

fn read_port(message: v1::Port) -> Result<Port, Error> {
    let number = |number: i32| {
        u16::try_from(number)
            .map_err(|_| Error::invalid("ports", format!("{number} is not a port")))
    };
    Ok(Port {
        name: message.name,
        port: number(message.port)?,
        container_port: message.container_port.map(number).transpose()?,
    })
}
