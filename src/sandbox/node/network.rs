//! Pods share the machine's network, so each gets a loopback address and SDK ports of its own.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

pub fn parse_subnet(text: &str) -> Result<Ipv4Addr, String> {
    format!("{text}.0")
        .parse()
        .ok()
        .filter(Ipv4Addr::is_loopback)
        .ok_or_else(|| "expected the start of a loopback address, such as 127.10.1".to_owned())
}

pub fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    text.split_once('-')
        .and_then(|(low, high)| Some((low.parse().ok()?, high.parse().ok()?)))
        .filter(|(low, high)| 0 < *low && low < high)
        .map(|(low, high)| low..=high)
        .ok_or_else(|| "expected two ports or more, such as 21000-21505".to_owned())
}

pub fn host(subnet: Ipv4Addr, last: u8) -> Ipv4Addr {
    let [a, b, c, _] = subnet.octets();
    Ipv4Addr::new(a, b, c, last)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PodNetwork {
    pub address: Ipv4Addr,
    pub sdk_grpc_port: u16,
    pub sdk_http_port: u16,
}

/// Hands out the address that has been free longest, so that a new pod seldom gets an old one's
/// packets.
pub struct PodNetworkPool {
    free: Arc<Mutex<VecDeque<PodNetwork>>>,
    capacity: usize,
}

/// Returns its address and ports to the pool when it is dropped.
pub struct PodNetworkGuard {
    pub network: PodNetwork,
    free: Arc<Mutex<VecDeque<PodNetwork>>>,
}

impl PodNetworkPool {
    pub fn new(subnet: Ipv4Addr, ports: RangeInclusive<u16>) -> Self {
        let pairs = ports.clone().step_by(2).zip(ports.skip(1).step_by(2));
        let free: VecDeque<_> = (2..=254)
            .zip(pairs)
            .map(|(last, (sdk_grpc_port, sdk_http_port))| PodNetwork {
                address: host(subnet, last),
                sdk_grpc_port,
                sdk_http_port,
            })
            .collect();
        Self {
            capacity: free.len(),
            free: Arc::new(Mutex::new(free)),
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn take(&self) -> Option<PodNetworkGuard> {
        let network = self.free.lock().pop_front()?;
        let free = self.free.clone();
        Some(PodNetworkGuard { network, free })
    }
}

impl Drop for PodNetworkGuard {
    fn drop(&mut self) {
        self.free.lock().push_back(self.network);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_subnets_and_real_ranges_parse() {
        assert_eq!(parse_subnet("127.9.3"), Ok(Ipv4Addr::new(127, 9, 3, 0)));
        for bad in ["10.0.0", "127.9", "127.9.3.1", ""] {
            assert!(parse_subnet(bad).is_err(), "{bad}");
        }
        assert_eq!(parse_ports("10-11"), Ok(10..=11));
        for bad in ["10", "10-10", "11-10", "0-9", "1-65536"] {
            assert!(parse_ports(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn addresses_run_out_and_come_back() {
        let subnet = Ipv4Addr::new(127, 9, 3, 0);
        assert_eq!(PodNetworkPool::new(subnet, 1..=65535).capacity(), 253);
        let network_pool = PodNetworkPool::new(subnet, 100..=104);
        let (first, second) = (network_pool.take().unwrap(), network_pool.take().unwrap());
        let expected = PodNetwork {
            address: Ipv4Addr::new(127, 9, 3, 3),
            sdk_grpc_port: 102,
            sdk_http_port: 103,
        };
        assert_eq!(second.network, expected);
        assert!(network_pool.take().is_none());
        drop((second, first));
        assert_eq!(network_pool.take().unwrap().network, expected);
    }
}
