//! An allocation as Agones's `AllocationResponse`.

use roadstead_model::allocation::wire::map_values;
use roadstead_model::allocation::{Address, Allocation, Port};
use roadstead_proto::agones_allocation::AllocationResponse;
use roadstead_proto::agones_allocation::allocation_response::{
    CounterStatus, GameServerMetadata, GameServerStatusAddress, GameServerStatusPort, ListStatus,
};

/// Agones's reply has no field for a URL.
const URL_ANNOTATION: &str = "roadstead.dev/url";

pub fn write(allocation: Allocation, routed: bool) -> AllocationResponse {
    let port = |it: Port| GameServerStatusPort {
        name: it.name,
        port: it.port.into(),
    };
    let address = |it: Address| GameServerStatusAddress {
        r#type: it.type_,
        address: it.address,
    };
    let mut annotations = allocation.annotations;
    annotations.extend(allocation.url.map(|url| (URL_ANNOTATION.to_owned(), url)));
    AllocationResponse {
        game_server_name: allocation.game_server,
        ports: allocation.ports.into_iter().map(port).collect(),
        address: allocation.address,
        node_name: allocation.node_name,
        source: match routed {
            true => allocation.cluster,
            false => "local".into(),
        },
        metadata: Some(GameServerMetadata {
            labels: allocation.labels,
            annotations,
        }),
        addresses: allocation.addresses.into_iter().map(address).collect(),
        counters: map_values(allocation.counters, |it| CounterStatus {
            count: Some(it.count.into()),
            capacity: Some(it.capacity.into()),
        }),
        lists: map_values(allocation.lists, |it| ListStatus {
            values: it.values,
            capacity: Some(it.capacity.into()),
        }),
    }
}
