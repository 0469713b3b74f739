//! Gives servers their host ports. What is in use follows from the servers, so a restart loses
//! nothing.

mod autopilot;
mod range;
mod report;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_model::resources::game_server::{GameServerStatus, Port, State};
use roadstead_model::resources::server_spec::{DEFAULT_RANGE, PortSpec, Sdk, ServerSpec};
use tokio::time::Instant;

use self::range::{PortCursor, PortRange};
use self::report::report;
use crate::cause::Cause;
use crate::store::PortUse;

/// How long a number that another program seems to hold is given out last.
const AVOIDED_FOR: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct PortArgs {
    /// The host ports that servers are given
    #[arg(long, value_name = "FIRST-LAST", default_value = "7000-8000")]
    port_range: PortRange,
    /// Another range, for ports that name it; may be repeated
    #[arg(long, value_name = "NAME=FIRST-LAST", value_parser = parse_named_range)]
    named_port_range: Vec<(String, PortRange)>,
    /// The kind of cluster. GKE Autopilot chooses host ports itself
    #[arg(long, value_name = "PRODUCT", default_value = "generic")]
    cloud_product: CloudProduct,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum CloudProduct {
    Generic,
    GkeAutopilot,
}

fn parse_named_range(text: &str) -> Result<(String, PortRange), &'static str> {
    let named = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, range) = named.ok_or("expected NAME=FIRST-LAST, such as admin=9000-9100")?;
    Ok((name.to_owned(), range.parse()?))
}

pub struct PortRegistry {
    cursors: BTreeMap<String, PortCursor>,
    is_autopilot: bool,
    /// The ports that are given out last, each with the time at which that ends.
    avoided: Mutex<HashMap<u16, Instant>>,
}

impl PortRegistry {
    pub fn new(args: PortArgs) -> anyhow::Result<Self> {
        let mut cursors =
            BTreeMap::from([(DEFAULT_RANGE.to_owned(), PortCursor::new(args.port_range))]);
        for (name, range) in args.named_port_range {
            anyhow::ensure!(
                !cursors.contains_key(&name),
                "--named-port-range: there is already a range named {name}"
            );
            cursors.insert(name, PortCursor::new(range));
        }
        let is_autopilot = args.cloud_product == CloudProduct::GkeAutopilot;
        if is_autopilot {
            for (name, cursor) in &cursors {
                autopilot::check_range(name, cursor.range)?;
            }
        }
        Ok(Self {
            cursors,
            is_autopilot,
            avoided: Mutex::default(),
        })
    }

    /// Gives the first and the last port of each range, by its name.
    pub fn ranges(&self) -> BTreeMap<String, (u16, u16)> {
        let cursors = self.cursors.iter();
        cursors
            .map(|(name, it)| (name.clone(), (it.range.first, it.range.last)))
            .collect()
    }

    pub fn is_autopilot(&self) -> bool {
        self.is_autopilot
    }

    /// Gives the first and the last port of the range of the spec's first assigned port.
    pub fn range_of(&self, spec: &ServerSpec) -> Option<(u16, u16)> {
        let port = spec.ports.iter().find(|it| it.is_assigned())?;
        let range = self.cursors.get(port.range())?.range;
        Some((range.first, range.last))
    }

    /// The status of a new server. The caller records it under the lock that guards `used`.
    pub fn first_status(
        &self,
        used: &PortUse,
        spec: &ServerSpec,
        nodes: u32,
    ) -> Result<GameServerStatus, Cause> {
        let (ports, sidecar_ports) = if self.is_autopilot {
            for port in spec.ports.iter().filter(|it| it.is_assigned()) {
                self.cursor(port.range())?;
            }
            (autopilot::provisional_ports(spec)?, Vec::new())
        } else {
            // When the nodes' ports are used up, only a pending pod makes an autoscaler add a node.
            let assign = |nodes| self.assign(used, spec, nodes, |_| Some(0));
            assign(nodes).or_else(|_| assign(u32::MAX))?
        };
        Ok(GameServerStatus {
            state: Some(State::Starting),
            ports,
            sidecar_ports,
            counters: spec.counters.clone(),
            lists: spec.lists.clone(),
            ..GameServerStatus::default()
        })
    }

    /// Picks the game's ports and the sidecar's, either all or none, among those that are free on
    /// one of the `nodes`. A number with a lower `penalty` goes first, and one without is left out.
    /// Then the least used goes first, since the pod may fit on only some of the nodes.
    pub fn assign(
        &self,
        used: &PortUse,
        spec: &ServerSpec,
        nodes: u32,
        penalty: impl Fn(u16) -> Option<u16>,
    ) -> Result<(Vec<Port>, Vec<u16>), Cause> {
        let (mut avoided, now) = (self.avoided.lock(), Instant::now());
        avoided.retain(|_, end| *end > now);
        let mut taken = spec.fixed_host_ports();
        let mut take = |name: &str, length: usize| {
            let cursor = self.cursor(name)?;
            let cost = |port: u16| {
                let users = used.users(port);
                let is_free = users < nodes.max(1) && !taken.contains(&port);
                let penalty =
                    u64::from(penalty(port)?) * 2 + u64::from(avoided.contains_key(&port));
                is_free.then_some((penalty << u32::BITS) + u64::from(users))
            };
            let start =
                (cursor.pick(length, cost)).ok_or_else(|| exhausted(name, cursor.range, length))?;
            let run: Vec<u16> = (start..=u16::MAX).take(length).collect();
            taken.extend(&run);
            Ok::<_, Cause>(run)
        };

        let mut numbers = HashMap::new();
        for block in blocks(spec) {
            let run = take(block[0].range(), block.len())?;
            numbers.extend(block.iter().map(|port| &port.name).zip(run));
        }
        let mut sidecar_ports = Vec::new();
        if spec.host_network() && spec.sdk() != Sdk::None {
            for port in spec.chosen_sidecar_ports() {
                match port {
                    Some(port) => sidecar_ports.push(port),
                    None => sidecar_ports.extend(take(DEFAULT_RANGE, 1)?),
                }
            }
        }
        // Agones lists the UDP halves last, and callers take ports by their position.
        let (mut ports, mut udp_halves) = (Vec::new(), Vec::new());
        for port in &spec.ports {
            let assigned = numbers.get(&port.name).copied();
            let mut reported = report(port, assigned, spec.host_network())?.into_iter();
            ports.extend(reported.next());
            udp_halves.extend(reported);
        }
        ports.extend(udp_halves);
        Ok((ports, sidecar_ports))
    }

    /// Gives these ports out last for a while. A port that another program holds looks unused to
    /// us, and would otherwise be chosen again and again.
    pub fn avoid(&self, ports: &[u16]) {
        let end = Instant::now() + AVOIDED_FOR;
        (self.avoided.lock()).extend(ports.iter().map(|port| (*port, end)));
    }

    fn cursor(&self, name: &str) -> Result<&PortCursor, Cause> {
        self.cursors.get(name).ok_or_else(|| {
            let known: Vec<_> = self.cursors.keys().collect();
            let message = format!("spec.ports: the agent has no range {name:?}, only {known:?}");
            Cause::new("UnknownPortRange", message)
        })
    }
}

/// Groups the ports that need consecutive numbers. The longest groups come first, before single
/// ports break up the free runs.
fn blocks(spec: &ServerSpec) -> Vec<Vec<&PortSpec>> {
    let mut blocks: Vec<Vec<&PortSpec>> = Vec::new();
    for port in spec.ports.iter().filter(|port| port.is_assigned()) {
        let own = (blocks.iter_mut()).find(|it| port.block.is_some() && it[0].block == port.block);
        match own {
            Some(block) => block.push(port),
            None => blocks.push(vec![port]),
        }
    }
    blocks.sort_by_key(|block| Reverse(block.len()));
    blocks
}

fn exhausted(name: &str, range: PortRange, length: usize) -> Cause {
    let wanted = match length {
        1 => "port".to_owned(),
        _ => format!("run of {length} ports"),
    };
    let message = format!("spec.ports: the range {name} ({range}) has no further {wanted}");
    Cause::new("NoFreePort", message)
}

#[cfg(test)]
mod tests;
