//! Runs a plan, tick by tick, and returns its history.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rand::{random, random_range};
use tokio_util::sync::CancellationToken;

use crate::api_server::ApiServer;
use crate::callers::Callers;
use crate::checker::RECOVERY;
use crate::history::History;
use crate::member::{self, Member};
use crate::plan::{FAULTS_END, Fault, HUB_API, HUBS, Kind, Plan, STORE};
use crate::roles::{self, Estimators};
use crate::runtime::clock::{self, TICK, Time};
use crate::runtime::network::{Name, Network};
use crate::runtime::process::Process;
use crate::runtime::{self, remote};
use crate::store::Store;

/// After the faults, a few calls show when each member is back, and then that all is well.
const LIGHT_LOAD: f64 = 10.0;
const CALLS_END: Time = FAULTS_END + RECOVERY + 4000;
/// This leaves the last faults' leaks their 10 s, after the slowest call and recovery.
const END: Time = CALLS_END + 8000;
const MAX_LATENCY: Duration = Duration::from_millis(8);

struct World<'a> {
    plan: &'a Plan,
    sim: turmoil::Sim<'static>,
    network: Network,
    api_servers: BTreeMap<Name, ApiServer>,
    store: Store,
    callers: Callers,
    estimators: Arc<Estimators>,
    machines: BTreeMap<Name, Machine>,
    /// How many partitions hold each link.
    holds: BTreeMap<(Name, Name), usize>,
}

/// Where a hub or an agent runs.
#[derive(Default)]
struct Machine {
    process: Option<Process>,
    stop: CancellationToken,
    skew: i64,
    paused_until: Time,
    down_until: Time,
}

pub fn run(plan: &Plan) -> anyhow::Result<History> {
    let mut world = World::new(plan)?;
    let first = plan.clusters[0];
    let groups = [
        HUBS.into(),
        vec![first.name, first.agents[0], first.agents[1]],
    ];
    pairs(&groups).for_each(|(a, b)| world.set_usual_latency(a, b));
    for now in (0..END).step_by(TICK as usize) {
        clock::set(now);
        for fault in &plan.faults {
            if fault.from == now {
                world.begin(fault);
            }
            if fault.until == now {
                world.end(fault);
            }
        }
        world.step()?;
    }
    let mut history = History {
        calls: std::mem::take(&mut world.callers.calls.lock()),
        versions: Vec::new(),
        outages: plan.outages(),
        max_skew: plan.max_skew,
        end: END,
    };
    history
        .calls
        .iter_mut()
        .for_each(|it| it.end = it.end.min(END));
    for member in world.callers.members.iter() {
        history.versions.extend(member.take_versions()?);
    }
    // The process is about to end, and nothing in it needs to be cleaned up.
    std::mem::forget(world);
    Ok(history)
}

impl<'a> World<'a> {
    fn new(plan: &'a Plan) -> anyhow::Result<Self> {
        let mut sim = turmoil::Builder::new()
            .rng_seed(random())
            .tick_duration(Duration::from_millis(TICK))
            .simulation_duration(Duration::MAX)
            .max_message_latency(MAX_LATENCY)
            .tcp_capacity(4096)
            .enable_random_order()
            .build();
        let (network, store) = (Network::default(), Store::default());
        let members = plan.clusters.iter().map(|it| Member::new(it.name));
        let callers = Callers {
            members: Arc::new(members.collect::<Result<_, _>>()?),
            ..Callers::default()
        };
        let mut api_servers = BTreeMap::from([(HUB_API, ApiServer::default())]);
        for member in callers.members.iter().cloned() {
            api_servers.insert(member.name, member.api.clone());
            let buffer = plan.buffer;
            network.add(&mut sim, member.name, async move |host| {
                runtime::spawn(member.run_fleets(buffer));
                remote::serve(&host).await;
            });
        }
        network.add(&mut sim, STORE, |host| remote::serve(&host));
        let (load, rate) = (callers.clone(), plan.matches_per_second);
        // The callers need no network, so they share this host.
        network.add(&mut sim, HUB_API, async move |host| {
            tokio::spawn(remote::serve(&host));
            load.run(rate, FAULTS_END).await;
            tokio::join!(load.run(LIGHT_LOAD, CALLS_END), load.probe(CALLS_END));
        });
        let mut machines = BTreeMap::new();
        for name in plan.processes() {
            network.add(&mut sim, name, async |_| {});
            let limit = plan.max_skew as i64;
            let machine = Machine {
                skew: random_range(-limit..=limit),
                ..Machine::default()
            };
            machines.insert(name, machine);
        }
        Ok(Self {
            plan,
            sim,
            network,
            api_servers,
            store,
            callers,
            estimators: Arc::default(),
            machines,
            holds: BTreeMap::new(),
        })
    }

    fn step(&mut self) -> anyhow::Result<()> {
        self.sim.step().map_err(|error| anyhow!("{error}"))?;
        for (name, machine) in &mut self.machines {
            if let Some(exited) = machine.process.take_if(|it| it.host.closed.is_cancelled()) {
                exited.kill();
            }
            if machine.process.is_none() && clock::now() >= machine.down_until {
                let (host, plan) = (self.network.host(name), self.plan);
                let process = machine.process.insert(Process::start(host.clone())?);
                let _runtime = process.handle().enter();
                machine.stop = CancellationToken::new();
                if HUBS.contains(name) {
                    roles::start_hub(
                        &host,
                        plan,
                        &self.callers,
                        &self.api_servers[HUB_API],
                        &self.store,
                        &self.estimators,
                    )?;
                } else {
                    let mut members = self.callers.members.iter();
                    let member = members.find(|it| name.starts_with(it.name));
                    let member = member.context("an agent has no member")?.clone();
                    runtime::spawn(roles::run_agent(host, member, machine.stop.clone()));
                }
            }
            if let Some(process) = &machine.process
                && clock::now() >= machine.paused_until
            {
                process.run(machine.skew);
            }
        }
        Ok(())
    }

    fn set_usual_latency(&self, a: Name, b: Name) {
        let crosses = |a, b: Name| HUBS.contains(&a) && b.starts_with(self.plan.clusters[0].name);
        let distance = if crosses(a, b) || crosses(b, a) {
            self.plan.distance
        } else {
            0
        };
        let least = Duration::from_millis(distance);
        self.sim.set_link_latency(a, b, least);
        self.sim
            .set_link_max_message_latency(a, b, least + MAX_LATENCY);
    }

    fn machine(&mut self, name: Name) -> &mut Machine {
        self.machines.entry(name).or_default()
    }

    fn begin(&mut self, fault: &Fault) {
        tracing::info!("FAULT until {}: {:?}", fault.until, fault.kind);
        let until = fault.until;
        match &fault.kind {
            Kind::Kill(name) => {
                self.callers.lose(name);
                let machine = self.machine(name);
                machine.process.take().into_iter().for_each(Process::kill);
                (machine.down_until, machine.paused_until) = (machine.down_until.max(until), 0);
            }
            Kind::Stop(name) => {
                let machine = self.machine(name);
                machine.stop.cancel();
                machine.down_until = machine.down_until.max(until);
            }
            Kind::Pause(name) => {
                let machine = self.machine(name);
                machine.paused_until = machine.paused_until.max(until);
            }
            Kind::Partition { groups, .. } => {
                for (a, b) in pairs(groups) {
                    *self.holds.entry((a.min(b), a.max(b))).or_default() += 1;
                    self.sim.hold(a, b);
                }
            }
            Kind::Stall(groups) => pairs(groups).for_each(|(a, b)| self.network.stall(a, b, until)),
            Kind::Delay(groups, delay) => {
                let delay = Duration::from_millis(*delay);
                pairs(groups).for_each(|(a, b)| self.sim.set_link_latency(a, b, delay));
            }
            Kind::SetClock(name, skew) => self.machine(name).skew = *skew,
            Kind::ApiServerFails(name, failures) => {
                self.api_servers[name].requests.fail(*failures, until)
            }
            Kind::WatchesLag { cluster, .. } => {
                *self.api_servers[cluster].watches_lag_until.lock() = until
            }
            Kind::DeleteLease(cluster) => {
                let _ = self.api_servers[cluster].with(|it| it.delete(&member::lease()));
            }
            Kind::StoreFails(members, failures) => {
                (members.iter()).for_each(|it| self.store.members[*it].fail(*failures, until));
            }
            Kind::WipeStore => self.store.data.wipe(),
            Kind::EstimatesStop { is_noticed } => {
                self.estimators.stopped_until.store(until, Relaxed);
                self.estimators.is_noticed.store(*is_noticed, Relaxed);
            }
        }
    }

    fn end(&mut self, fault: &Fault) {
        match &fault.kind {
            Kind::Partition { groups, loses } => {
                for (a, b) in pairs(groups) {
                    if *loses {
                        self.network.reset(a, b);
                    }
                    let holds = self.holds.entry((a.min(b), a.max(b))).or_default();
                    *holds -= 1;
                    if *holds == 0 {
                        self.sim.release(a, b);
                    }
                }
            }
            Kind::Delay(groups, _) => {
                pairs(groups).for_each(|(a, b)| self.set_usual_latency(a, b));
            }
            Kind::WatchesLag {
                cluster,
                compacts: true,
            } => self.api_servers[cluster].with(|it| it.compact()),
            _ => {}
        }
    }
}

fn pairs([first, second]: &[Vec<Name>; 2]) -> impl Iterator<Item = (Name, Name)> {
    (first.iter()).flat_map(move |a| second.iter().map(move |b| (*a, *b)))
}
