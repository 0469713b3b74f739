//! A pod's status, worked out from what has happened to its containers as the kubelet does it.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        Container, ContainerState, ContainerStateRunning, ContainerStateTerminated,
        ContainerStateWaiting, ContainerStatus, HostIP, Pod, PodCondition, PodStatus,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};

use super::process::KILLED;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Init,
    Sidecar,
    Main,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    Always,
    OnFailure,
    Never,
}

/// A pod's containers, in the order in which they start.
pub fn containers(pod: &Pod) -> impl Iterator<Item = (Kind, &Container)> {
    pod.spec.iter().flat_map(|spec| {
        let init = spec.init_containers.iter().flatten().map(|container| {
            match container.restart_policy.as_deref() {
                Some("Always") => (Kind::Sidecar, container),
                _ => (Kind::Init, container),
            }
        });
        init.chain(spec.containers.iter().map(|main| (Kind::Main, main)))
    })
}

impl Restart {
    pub fn of(pod: &Pod, kind: Kind) -> Self {
        let policy = pod.spec.as_ref().and_then(|s| s.restart_policy.as_deref());
        match (kind, policy) {
            (Kind::Sidecar, _) => Self::Always,
            (_, Some("Never")) => Self::Never,
            (Kind::Init, _) | (_, Some("OnFailure")) => Self::OnFailure,
            (Kind::Main, _) => Self::Always,
        }
    }

    pub fn follows(self, exit_code: i32) -> bool {
        self == Self::Always || (self == Self::OnFailure && exit_code != 0)
    }
}

pub enum Event {
    Waiting {
        reason: &'static str,
        message: String,
    },
    Running {
        id: String,
    },
    /// The startup probe has passed, or there is none.
    Started {
        ready: bool,
    },
    Ready(bool),
    Exited {
        code: i32,
    },
    StartFailed {
        message: String,
    },
}

#[derive(Clone, PartialEq)]
pub struct Progress {
    containers: Vec<(Kind, ContainerStatus)>,
    conditions: Vec<PodCondition>,
    start_time: Time,
    host: Ipv4Addr,
    address: Option<Ipv4Addr>,
    /// Nothing runs, and nothing will. Only then may the phase be Succeeded or Failed.
    finished: bool,
}

impl Progress {
    /// Carries on from the pod's stored status. What ran then died with the node that ran it.
    pub fn resume(pod: &Pod, host: Ipv4Addr, now: Timestamp) -> Self {
        let stored = pod.status.clone().unwrap_or_default();
        let known = [&stored.init_container_statuses, &stored.container_statuses];
        let has_init = containers(pod).any(|(kind, _)| kind != Kind::Main);
        let containers = containers(pod).map(|(kind, container)| {
            let mut known = known.into_iter().flatten().flatten();
            let status = known.find(|status| status.name == container.name).cloned();
            let mut status = status.unwrap_or_else(|| unstarted(container, has_init));
            if state(&status).running.is_some() {
                terminate(&mut status, KILLED, "ContainerStatusUnknown", None, now);
            }
            (kind, status)
        });
        let mut progress = Self {
            containers: containers.collect(),
            conditions: stored.conditions.unwrap_or_default(),
            start_time: stored.start_time.unwrap_or(Time(now)),
            host,
            address: None,
            finished: false,
        };
        progress.update_conditions(now);
        progress
    }

    /// A pod that has come up without a hitch.
    pub fn simulated(pod: &Pod, host: Ipv4Addr, now: Timestamp) -> Self {
        let mut progress = Self::resume(pod, host, now);
        progress.set_address(host, now);
        for (index, (kind, container)) in containers(pod).enumerate() {
            let id = format!("simulated://{}", container.name);
            progress.record(index, Event::Running { id }, now);
            let event = match kind {
                Kind::Init => Event::Exited { code: 0 },
                Kind::Sidecar | Kind::Main => Event::Started { ready: true },
            };
            progress.record(index, event, now);
        }
        progress
    }

    pub fn set_address(&mut self, address: Ipv4Addr, now: Timestamp) {
        self.address = Some(address);
        self.update_conditions(now);
    }

    /// `index` counts as [`containers`] does.
    pub fn record(&mut self, index: usize, event: Event, now: Timestamp) {
        let (kind, status) = &mut self.containers[index];
        match event {
            Event::Waiting { reason, message } => enter(status, waiting(reason, Some(message))),
            Event::Running { id } => {
                let started_at = Some(Time(now));
                let running = ContainerState {
                    running: Some(ContainerStateRunning { started_at }),
                    ..Default::default()
                };
                enter(status, running);
                status.restart_count += i32::from(last_exit(status).is_some());
                status.container_id = Some(id);
            }
            Event::Started { ready } => {
                status.started = Some(true);
                status.ready = ready && *kind != Kind::Init;
            }
            Event::Ready(ready) => status.ready = ready,
            Event::Exited { code } => {
                let reason = if code == 0 { "Completed" } else { "Error" };
                terminate(status, code, reason, None, now);
                status.ready = *kind == Kind::Init && code == 0;
            }
            Event::StartFailed { message } => {
                terminate(status, 128, "StartError", Some(message), now);
            }
        }
        self.update_conditions(now);
    }

    pub fn finish(&mut self, now: Timestamp) {
        self.finished = true;
        for (_, status) in &mut self.containers {
            // One that waited for a restart ends as its last run did.
            if state(status).waiting.is_some() && last_exit(status).is_some() {
                status.state = status.last_state.take();
            }
        }
        self.update_conditions(now);
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    pub fn has_started(&self, index: usize) -> bool {
        self.containers[index].1.started == Some(true)
    }

    pub fn exit_code(&self, index: usize) -> Option<i32> {
        exit_code(&self.containers[index].1)
    }

    pub fn status(&self) -> PodStatus {
        let statuses = |main: bool| {
            let chosen = self.containers.iter();
            let chosen = chosen.filter(|(kind, _)| (*kind == Kind::Main) == main);
            Some(chosen.map(|(_, status)| status.clone()).collect())
        };
        let ip = self.host.to_string();
        PodStatus {
            phase: Some(self.phase().to_owned()),
            conditions: Some(self.conditions.clone()),
            host_ip: Some(ip.clone()),
            host_ips: Some(vec![HostIP { ip }]),
            // The API server fills in podIPs.
            pod_ip: self.address.map(|address| address.to_string()),
            start_time: Some(self.start_time.clone()),
            init_container_statuses: statuses(false),
            container_statuses: statuses(true),
            ..Default::default()
        }
    }

    fn main(&self) -> impl Iterator<Item = &ContainerStatus> {
        let main = self.containers.iter().filter(|(k, _)| *k == Kind::Main);
        main.map(|(_, status)| status)
    }

    fn phase(&self) -> &'static str {
        match self.finished {
            true if self.main().all(|status| exit_code(status) == Some(0)) => "Succeeded",
            true => "Failed",
            false if self.main().all(has_run) => "Running",
            false => "Pending",
        }
    }

    fn update_conditions(&mut self, now: Timestamp) {
        let initialized = self.main().any(has_run)
            || self.containers.iter().all(|(kind, status)| match kind {
                Kind::Init => exit_code(status) == Some(0),
                Kind::Sidecar => status.started == Some(true),
                Kind::Main => true,
            });
        let ready = self.containers.iter().all(|(_, status)| status.ready);
        let why_unready = match self.phase() {
            "Succeeded" => "PodCompleted",
            "Failed" => "PodFailed",
            _ => "ContainersNotReady",
        };
        let has_network = self.address.is_some() && !self.finished;
        let conditions = [
            ("PodReadyToStartContainers", has_network, ""),
            ("Initialized", initialized, "ContainersNotInitialized"),
            ("Ready", ready, why_unready),
            ("ContainersReady", ready, why_unready),
            ("PodScheduled", true, ""),
        ];
        let conditions = conditions.map(|(name, holds, why_not)| {
            let status = if holds { "True" } else { "False" };
            let mut earlier = self.conditions.iter();
            let unchanged = earlier.find(|old| old.type_ == name && old.status == status);
            let since = unchanged.and_then(|old| old.last_transition_time.clone());
            PodCondition {
                type_: name.to_owned(),
                status: status.to_owned(),
                // Empty and not absent, or a patch would leave the old reason standing.
                reason: Some(if holds { "" } else { why_not }.to_owned()),
                last_transition_time: since.or(Some(Time(now))),
                ..Default::default()
            }
        });
        self.conditions = conditions.into();
    }
}

fn unstarted(container: &Container, pod_has_init: bool) -> ContainerStatus {
    let reason = if pod_has_init {
        "PodInitializing"
    } else {
        "ContainerCreating"
    };
    ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        started: Some(false),
        state: Some(waiting(reason, None)),
        ..Default::default()
    }
}

fn waiting(reason: &str, message: Option<String>) -> ContainerState {
    let reason = Some(reason.to_owned());
    ContainerState {
        waiting: Some(ContainerStateWaiting { reason, message }),
        ..Default::default()
    }
}

fn terminate(
    status: &mut ContainerStatus,
    exit_code: i32,
    reason: &str,
    message: Option<String>,
    now: Timestamp,
) {
    let running = state(status).running.as_ref();
    let terminated = Some(ContainerStateTerminated {
        exit_code,
        reason: Some(reason.to_owned()),
        message,
        container_id: status.container_id.clone(),
        started_at: running.and_then(|running| running.started_at.clone()),
        finished_at: Some(Time(now)),
        signal: None,
    });
    enter(
        status,
        ContainerState {
            terminated,
            ..Default::default()
        },
    );
}

fn enter(status: &mut ContainerStatus, next: ContainerState) {
    let left = status.state.replace(next);
    if left.as_ref().is_some_and(|left| left.terminated.is_some()) {
        status.last_state = left;
    }
    status.started = Some(false);
    status.ready = false;
}

fn state(status: &ContainerStatus) -> &ContainerState {
    static UNKNOWN: ContainerState = ContainerState {
        running: None,
        terminated: None,
        waiting: None,
    };
    status.state.as_ref().unwrap_or(&UNKNOWN)
}

fn exit_code(status: &ContainerStatus) -> Option<i32> {
    Some(state(status).terminated.as_ref()?.exit_code)
}

fn last_exit(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.last_state.as_ref()?.terminated.as_ref()
}

fn has_run(status: &ContainerStatus) -> bool {
    state(status).waiting.is_none() || last_exit(status).is_some()
}

#[cfg(test)]
mod tests;
