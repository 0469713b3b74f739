//! Assigns an address and a port to everything in a sandbox.
//!
//! A sandbox takes one block of ports, and with it the addresses `127.A.0.0/16`. It owns the block
//! for as long as it listens on the first port, so the kernel frees the block however the sandbox
//! ends.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::{Range, RangeInclusive};

use anyhow::Context;

pub const HUB: &str = "hub";
pub const STORE: &str = "store";
pub const MAX_MEMBERS: usize = 8;
pub const MAX_STORE_MEMBERS: u16 = 5;
const REPLICAS: usize = 2;

/// The blocks end below 32768, where the kernel starts to hand out ports to outgoing connections,
/// so a stopped process finds its port free when it starts again.
const FIRST_PORT: u16 = 11000;
const BLOCKS: u16 = 14;
const PORTS_PER_BLOCK: u16 = 1500;
/// The start of a block is for the sandbox's own listeners, and the rest for pods' SDK ports.
const LISTENER_PORTS: u16 = 140;
const HUB_SDK_PORTS: u16 = 40;
const FIRST_OCTET_A: u16 = 100;

/// What a sandbox needs addresses for.
pub struct Parts<'a> {
    pub members: &'a [String],
    pub store_members: u16,
    pub store_links: bool,
}

pub struct Layout {
    pub hub: ClusterLayout,
    pub members: Vec<MemberLayout>,
    pub store: Vec<StoreMemberLayout>,
}

pub struct ClusterLayout {
    pub name: String,
    pub api_server: SocketAddr,
    /// This has the form `127.A.B`. The node has `.1`, and its pods have the rest.
    pub subnet: String,
    pub sdk_ports: RangeInclusive<u16>,
    /// The hubs of the hub cluster, or a member's agents.
    pub replicas: Vec<ReplicaLayout>,
    /// This address leads to the replicas, and is never cut.
    pub balancer: SocketAddr,
}

pub struct MemberLayout {
    pub cluster: ClusterLayout,
    /// Where the hub cluster finds the member's API server.
    pub api_server_link: SocketAddr,
    /// Where the hub cluster finds the member's agents.
    pub agent_link: SocketAddr,
}

pub struct ReplicaLayout {
    pub name: String,
    pub api: SocketAddr,
    pub ops: SocketAddr,
}

pub struct StoreMemberLayout {
    pub name: String,
    pub client: SocketAddr,
    pub peer: SocketAddr,
    pub ops: SocketAddr,
    /// If this is set, the hubs connect here and not to `client`. It is optional, because the
    /// extra hop would count against the store in a measurement.
    pub link: Option<SocketAddr>,
}

impl Layout {
    /// The block stays taken for as long as the returned listener is open.
    pub fn take_free_block(parts: &Parts) -> anyhow::Result<(TcpListener, Self)> {
        (0..BLOCKS)
            .find_map(|block| {
                let listener = TcpListener::bind(loopback(first_port(block))).ok()?;
                let layout = Self::plan(block, parts, |address| TcpListener::bind(address).is_ok())?;
                Some((listener, layout))
            })
            .with_context(|| format!("found no free block of loopback ports; at most {BLOCKS} sandboxes can run at once"))
    }

    fn plan(block: u16, parts: &Parts, is_free: impl Fn(SocketAddr) -> bool) -> Option<Self> {
        let (first, members) = (first_port(block), parts.members);
        let mut free = (first + 1..first + LISTENER_PORTS)
            .map(loopback)
            .filter(|&address| is_free(address));
        let subnet = |index: u16| format!("127.{}.{}", FIRST_OCTET_A + block, index + 1);

        let hub_sdk = first + LISTENER_PORTS..first + LISTENER_PORTS + HUB_SDK_PORTS;
        let share =
            (first + PORTS_PER_BLOCK - hub_sdk.end).checked_div(members.len().try_into().ok()?)?;
        let hub = ClusterLayout::plan(HUB, HUB, subnet(0), hub_sdk.clone(), &mut free)?;
        let members = (0..).zip(members).map(|(index, name)| {
            let low = hub_sdk.end + index * share;
            let role = format!("{name}-agent");
            Some(MemberLayout {
                cluster: ClusterLayout::plan(
                    name,
                    &role,
                    subnet(index + 1),
                    low..low + share,
                    &mut free,
                )?,
                api_server_link: free.next()?,
                agent_link: free.next()?,
            })
        });
        let members = members.collect::<Option<_>>()?;
        let store = (0..parts.store_members).map(|index| {
            Some(StoreMemberLayout {
                name: format!("{STORE}-{index}"),
                client: free.next()?,
                peer: free.next()?,
                ops: free.next()?,
                link: Some(free.next()?).filter(|_| parts.store_links),
            })
        });
        Some(Self {
            hub,
            members,
            store: store.collect::<Option<_>>()?,
        })
    }

    pub fn member(&self, name: &str) -> Option<&MemberLayout> {
        self.members
            .iter()
            .find(|member| member.cluster.name == name)
    }

    /// The hub cluster comes first.
    pub fn clusters(&self) -> impl Iterator<Item = &ClusterLayout> {
        std::iter::once(&self.hub).chain(self.members.iter().map(|member| &member.cluster))
    }
}

impl ClusterLayout {
    fn plan(
        name: &str,
        role: &str,
        subnet: String,
        sdk_ports: Range<u16>,
        free: &mut impl Iterator<Item = SocketAddr>,
    ) -> Option<Self> {
        let replicas = (0..REPLICAS).map(|index| {
            Some(ReplicaLayout {
                name: format!("{role}-{index}"),
                api: free.next()?,
                ops: free.next()?,
            })
        });
        Some(Self {
            name: name.to_owned(),
            replicas: replicas.collect::<Option<_>>()?,
            api_server: free.next()?,
            balancer: free.next()?,
            subnet,
            sdk_ports: sdk_ports.start..=sdk_ports.end - 1,
        })
    }

    /// The name of one of this cluster's processes.
    pub fn process(&self, part: &str) -> String {
        format!("{}-{part}", self.name)
    }
}

fn first_port(block: u16) -> u16 {
    FIRST_PORT + block * PORTS_PER_BLOCK
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn nothing_is_given_out_twice_and_busy_ports_are_skipped() {
        let is_free = |address: SocketAddr| !address.port().is_multiple_of(5);
        for count in 1..=MAX_MEMBERS {
            let members: Vec<_> = (0..count).map(|index| format!("m{index}")).collect();
            let parts = Parts {
                members: &members,
                store_members: MAX_STORE_MEMBERS,
                store_links: true,
            };
            let mut ports: HashSet<_> = (0..BLOCKS).map(first_port).collect();
            let mut subnets = HashSet::new();
            for block in 0..BLOCKS {
                let layout = Layout::plan(block, &parts, is_free).unwrap();
                let mut listeners = Vec::new();
                for member in &layout.members {
                    listeners.extend([member.api_server_link, member.agent_link]);
                }
                for member in &layout.store {
                    listeners.extend([member.client, member.peer, member.ops]);
                    listeners.extend(member.link);
                }
                for cluster in layout.clusters() {
                    listeners.extend([cluster.api_server, cluster.balancer]);
                    listeners.extend(cluster.replicas.iter().flat_map(|r| [r.api, r.ops]));
                    assert!(cluster.sdk_ports.clone().all(|port| ports.insert(port)));
                    assert!(subnets.insert(cluster.subnet.clone()));
                }
                assert!(
                    listeners
                        .iter()
                        .all(|&at| is_free(at) && ports.insert(at.port()))
                );
            }
            assert!(ports.iter().all(|&port| port < 32768));
        }
    }
}
