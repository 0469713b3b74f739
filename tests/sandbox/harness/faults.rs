//! Breaking a sandbox, and putting it right again.

use std::collections::BTreeSet;
use std::pin::pin;

use anyhow::{Context, ensure};
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use super::{Metrics, Sandbox, Turn, condition, eventually};

pub const SKIP_REBUILD: &str = "roadstead.dev/skip-rebuild";
const HUBS: [&str; 2] = ["hub-0", "hub-1"];

/// What a test has done and not yet undone.
#[derive(Default)]
pub struct Faults {
    cut: BTreeSet<String>,
    stopped: BTreeSet<String>,
    paused: BTreeSet<String>,
    /// Each is a member and one of its nodes.
    cordoned: BTreeSet<(String, String)>,
}

/// Processes are named as in the `pids` folder: `hub-0`, `eu-agent-1`, `hub-apiserver`, `eu-node`.
impl Sandbox {
    pub async fn cut(&self, member: &str) {
        self.faults().cut.insert(member.to_owned());
        self.order(&["cut", member]).await;
    }

    pub async fn cut_replies(&self, member: &str) {
        self.faults().cut.insert(member.to_owned());
        self.order(&["cut", member, "--replies"]).await;
    }

    /// Makes a call at `hub-0` that takes a server of `arena` in `eu`, and loses both the member's
    /// reply and the hub's revocation. `eu` stays cut off, and has `matches` Allocated servers.
    /// Returns `Err` if the hub gave up too soon for that, as it may on a slow machine.
    pub async fn lose_reply<T>(
        &self,
        matches: usize,
        call: impl Future<Output = T>,
    ) -> Result<T, T> {
        const AGENTS: [&str; 2] = ["eu-agent-0", "eu-agent-1"];
        let allocated = async || self.servers("eu", "arena", "Allocated").await.len();
        let taken = eventually("eu to give a server", async || {
            ensure!(allocated().await == matches);
            Ok(())
        });
        // This call opens the connection and fills the cache of permissions, so the next is quick.
        let absent = self.hub(0).allocate(json!({"fleet": "absent"})).await;
        absent.refused(404, "NOT_FOUND");
        self.cut_replies("eu").await;
        let mut call = pin!(call);
        tokio::select! {
            answer = &mut call => return Err(answer),
            () = taken => {}
        }
        // A revocation would arrive on the open connection, so its end has to die. The signal is
        // immediate, where the command that kills takes a moment to start.
        AGENTS.iter().for_each(|agent| self.pause(agent));
        join_all(AGENTS.map(|agent| self.kill(agent))).await;
        let answer = call.await;
        join_all(AGENTS.map(|agent| self.start(agent))).await;
        eventually("an agent to lead", async || {
            ensure!(self.agent("eu").get("unknown").await.status == 404);
            Ok(())
        })
        .await;
        if allocated().await == matches {
            Ok(answer)
        } else {
            Err(answer)
        }
    }

    /// Cuts one hub replica off from a member, or from `store`.
    pub async fn cut_from(&self, hub: &str, target: &str) {
        self.faults().cut.insert(target.to_owned());
        self.order(&["cut", target, "--from", hub]).await;
    }

    /// Adds to each round trip between the hub cluster and the member, until `heal`.
    pub async fn delay(&self, member: &str, milliseconds: u64) {
        self.faults().cut.insert(member.to_owned());
        self.order(&["delay", member, &milliseconds.to_string()])
            .await;
    }

    /// Does not wait for the hubs to notice; `settled` does.
    pub async fn heal(&self, member: &str) {
        self.order(&["heal", member]).await;
        self.faults().cut.remove(member);
    }

    pub async fn cordon_node(&self, member: &str, node: &str, is_cordoned: bool) {
        (self.faults().cordoned).insert((member.to_owned(), node.to_owned()));
        let patch = json!({"spec": {"unschedulable": is_cordoned}});
        self.cluster(member).patch("Node", node, patch).await;
    }

    /// Sends SIGTERM, and returns once the process is gone.
    pub async fn stop(&self, process: &str) {
        self.faults().stopped.insert(process.to_owned());
        self.order(&["stop", process]).await;
    }

    pub async fn kill(&self, process: &str) {
        self.faults().stopped.insert(process.to_owned());
        self.order(&["stop", process, "--kill"]).await;
    }

    /// Returns once the process is ready.
    pub async fn start(&self, process: &str) {
        self.order(&["start", process]).await;
        self.faults().stopped.remove(process);
    }

    /// For a process that cannot become ready yet.
    pub async fn start_unready(&self, process: &str) {
        self.order(&["start", process, "--no-wait"]).await;
    }

    /// Starts a stopped store member without its data, and does not wait for it.
    pub async fn start_wiped(&self, process: &str) {
        self.order(&["start", process, "--wipe", "--no-wait"]).await;
    }

    /// Freezes a process, as a stalled machine would.
    pub fn pause(&self, process: &str) {
        self.faults().paused.insert(process.to_owned());
        kill_process_group(self.pid(process).expect("it runs"), Signal::STOP).unwrap();
    }

    pub fn resume(&self, process: &str) {
        if let Some(pid) = self.pid(process) {
            kill_process_group(pid, Signal::CONT).unwrap();
        }
        self.faults().paused.remove(process);
    }

    /// `None` while the process is stopped.
    pub fn pid(&self, process: &str) -> Option<Pid> {
        let text = std::fs::read_to_string(self.dir().join("pids").join(process)).ok()?;
        Pid::from_raw(text.trim().parse().ok()?)
    }

    /// Registers a member as `sandbox up` did, through the link that `cut` affects.
    pub async fn join(&self, member: &str) {
        let region = match member {
            "eu" => "eu-west",
            "us" => "us-east",
            other => other,
        };
        let server = &self.manifest().links[member].api_server;
        self.cli(&[
            "join",
            member,
            "--region",
            region,
            "--member-server",
            server,
            "--all-fleet-namespaces",
        ])
        .await
        .ok();
    }

    /// Waits until every role is ready, and every hub can use every member and the store.
    pub async fn settled(&self) {
        eventually("the sandbox to settle", async || {
            for (process, url) in &self.manifest().ops {
                super::metrics::get(url, "/readyz")
                    .await
                    .with_context(|| process.clone())?;
            }
            for member in self.members() {
                let registration = self.cluster("hub").try_get("MemberCluster", member).await?;
                ensure!(
                    condition(&registration, "Ready")["status"] == "True",
                    "{registration}"
                );
                for hub in HUBS {
                    let metrics = Metrics::scrape(&self.manifest().ops[hub]).await?;
                    for gauge in ["roadstead_hub_member_up", "roadstead_hub_estimate_fresh"] {
                        let value = metrics.sum(gauge, &[("member", member)]);
                        ensure!(value == 1.0, "{hub} has {gauge} {value} for {member}");
                    }
                }
            }
            Ok(())
        })
        .await;
        self.hubs_report("store_up", 1).await;
        self.hubs_report("store_members_up", self.manifest().store.len())
            .await;
        self.hubs_report("store_rebuilding_members", 0).await;
    }

    /// Waits until the gauge `roadstead_hub_NAME` has this total at both replicas.
    pub async fn hubs_report(&self, name: &str, expected: usize) {
        for hub in HUBS {
            self.hub_reports(hub, name, expected).await;
        }
    }

    pub async fn hub_reports(&self, hub: &str, name: &str, expected: usize) {
        eventually(&format!("{name} to be {expected} at {hub}"), async || {
            let metrics = Metrics::scrape(&self.manifest().ops[hub]).await?;
            let value = metrics.sum(&format!("roadstead_hub_{name}"), &[]);
            ensure!(value == expected as f64, "it is {value}");
            Ok(())
        })
        .await;
    }

    /// Besides the recorded faults, this undoes `leave`, a cordon and a skipped rebuild.
    pub(super) async fn restore(&self, faults: Faults) {
        for process in &faults.paused {
            self.resume(process);
        }
        for member in &faults.cut {
            self.heal(member).await;
        }
        // One may need another in order to become ready.
        for process in &faults.stopped {
            self.start_unready(process).await;
        }
        for process in &faults.stopped {
            self.start(process).await;
        }
        for (member, node) in &faults.cordoned {
            let patch = json!({"spec": {"unschedulable": false}});
            self.cluster(member).patch("Node", node, patch).await;
        }
        let hub = self.cluster("hub");
        for member in self.members() {
            let registration = eventually("a leaving member to be gone", async || {
                let found = hub.find("MemberCluster", member).await;
                ensure!(
                    found
                        .iter()
                        .all(|it| it["metadata"]["deletionTimestamp"].is_null())
                );
                Ok(found)
            });
            match registration.await {
                None => self.join(member).await,
                Some(it) => {
                    if it["spec"]["cordoned"] == true {
                        let patch = json!({"spec": {"cordoned": false}});
                        hub.patch("MemberCluster", member, patch).await;
                    }
                    if !it["metadata"]["annotations"][SKIP_REBUILD].is_null() {
                        let patch = json!({"metadata": {"annotations": {SKIP_REBUILD: null}}});
                        hub.patch("MemberCluster", member, patch).await;
                    }
                }
            }
        }
        self.settled().await;
    }

    fn faults(&self) -> parking_lot::MutexGuard<'_, Faults> {
        assert!(
            !matches!(self.turn, Some(Turn::Shared(_))),
            "faults need Sandbox::exclusive"
        );
        self.faults.lock()
    }

    async fn order(&self, order: &[&str]) {
        let dir = self.dir().to_str().unwrap();
        self.cli(&[&["sandbox"], order, &["--dir", dir]].concat())
            .await
            .ok();
    }
}
