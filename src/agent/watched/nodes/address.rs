//! Which of a node's addresses players are given.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use roadstead_model::resources::game_server::Address;

/// This sets the address of a node that does not know its public one, such as one behind NAT.
pub const ANNOTATION: &str = "roadstead.dev/address";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum AddressKind {
    ExternalDNS,
    ExternalIP,
    ExternalIPv4,
    ExternalIPv6,
    InternalDNS,
    InternalIP,
    InternalIPv4,
    InternalIPv6,
    Hostname,
}

impl AddressKind {
    pub fn matches(self, it: &Address) -> bool {
        let v4 = || it.address.parse::<Ipv4Addr>().is_ok();
        let v6 = || it.address.parse::<Ipv6Addr>().is_ok();
        match (self, it.type_.as_str()) {
            (Self::ExternalIPv4, "ExternalIP") | (Self::InternalIPv4, "InternalIP") => v4(),
            (Self::ExternalIPv6, "ExternalIP") | (Self::InternalIPv6, "InternalIP") => v6(),
            (Self::ExternalIP, "ExternalIP") | (Self::InternalIP, "InternalIP") => v4() || v6(),
            // Some clouds report an empty name for a node that has none.
            (Self::ExternalDNS, "ExternalDNS")
            | (Self::InternalDNS, "InternalDNS")
            | (Self::Hostname, "Hostname") => !it.address.is_empty(),
            _ => false,
        }
    }
}

pub fn choose(addresses: &[Address], preference: &[AddressKind]) -> Result<Address, String> {
    (preference.iter())
        .find_map(|kind| addresses.iter().find(|it| kind.matches(it)).cloned())
        .ok_or_else(|| format!("has no address of the kinds {preference:?}"))
}

/// Reads the annotation. A wrong one is an error, since the node's own address may be unreachable.
pub fn parse(text: &str) -> Result<Address, String> {
    let type_ = if text.parse::<IpAddr>().is_ok() {
        "ExternalIP"
    } else if is_host_name(text) {
        "ExternalDNS"
    } else {
        return Err(format!(
            "has an annotation {ANNOTATION} that is neither an IP address nor a host name"
        ));
    };
    Ok(Address {
        type_: type_.to_owned(),
        address: text.to_owned(),
    })
}

fn is_host_name(text: &str) -> bool {
    !text.ends_with('.') && rustls::pki_types::DnsName::try_from(text).is_ok()
}
