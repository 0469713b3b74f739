//! Works out how many pods a node's free host ports allow.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub fn named(name: &str) -> Self {
        match name {
            "UDP" => Self::Udp,
            "SCTP" => Self::Sctp,
            _ => Self::Tcp,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub number: u16,
    pub protocol: Protocol,
    /// `None` stands for all of the node's addresses.
    pub address: Option<Box<IpAddr>>,
    /// The agent counts this port against its range. It counts each number of a server only once.
    pub assigned_by_agent: bool,
}

impl HostPort {
    pub fn new(number: u16, protocol: Protocol) -> Self {
        Self {
            number,
            protocol,
            address: None,
            assigned_by_agent: false,
        }
    }

    /// `used` must be sorted by number, as everywhere in this file.
    pub fn is_taken(&self, used: &[HostPort]) -> bool {
        within(used, self.number, self.number).iter().any(|it| {
            it.protocol == self.protocol
                && (it.address.is_none() || self.address.is_none() || it.address == self.address)
        })
    }
}

fn within(used: &[HostPort], first: u16, last: u16) -> &[HostPort] {
    let rest = &used[used.partition_point(|it| it.number < first)..];
    &rest[..rest.partition_point(|it| it.number <= last)]
}

/// The numbers that each server is given from one of the agent's ranges.
#[derive(Debug)]
pub struct PortDemand {
    pub first: u16,
    pub last: u16,
    pub protocols: Vec<Protocol>,
    /// Each entry is the length of a run of consecutive numbers. There is at least one, and none is
    /// zero.
    pub blocks: Vec<u32>,
}

impl PortDemand {
    pub fn numbers_per_server(&self) -> u32 {
        self.blocks.iter().sum()
    }

    pub fn range_length(&self) -> u32 {
        (u32::from(self.last) + 1).saturating_sub(self.first.into())
    }

    pub fn servers_that_fit(&self, used: &[HostPort]) -> u32 {
        let runs_of = |length: u32| self.gaps(used).map(|gap| gap / length).sum::<u32>();
        let blocks = self.blocks.iter().filter(|length| **length > 1);
        blocks.fold(runs_of(1) / self.numbers_per_server(), |most, length| {
            let wanted: u32 = self.blocks.iter().map(|other| other / length).sum();
            most.min(runs_of(*length) / wanted)
        })
    }

    /// Returns the lengths of the runs of free numbers.
    fn gaps(&self, used: &[HostPort]) -> impl Iterator<Item = u32> {
        let taken = (within(used, self.first, self.last).iter())
            .filter(|it| self.protocols.contains(&it.protocol))
            .map(|it| u32::from(it.number));
        let mut start = u32::from(self.first);
        (taken.chain([u32::from(self.last) + 1]))
            .map(move |end| end.saturating_sub(std::mem::replace(&mut start, end + 1)))
    }

    /// Returns how many of these ports the agent counts against this range.
    pub fn assigned_by_agent(&self, ports: &[HostPort]) -> u64 {
        let range = self.first..=self.last;
        let counted = ports
            .iter()
            .filter(|it| it.assigned_by_agent && range.contains(&it.number));
        counted.count() as u64
    }
}
