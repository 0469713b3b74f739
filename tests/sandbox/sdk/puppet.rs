//! A pod that does nothing, so that a test can play its game over REST.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

pub struct Puppet {
    pub name: String,
    /// What the game's process was started with.
    pub env: BTreeMap<String, String>,
    cluster: Cluster,
    http: reqwest::Client,
}

impl Puppet {
    /// The one server of the fleet `arena` in `eu`, with these fields in its spec.
    pub async fn start(sandbox: &Sandbox, fields: Value) -> Self {
        Self::start_in(sandbox, process_fleet(1, 1), fields).await
    }

    pub async fn start_in(sandbox: &Sandbox, mut fleet: Value, fields: Value) -> Self {
        let notes = tempfile::tempdir().unwrap();
        let note = notes.path().join("first");
        // A GSDK reads its file first of all, so the file must be there by now.
        let script = r#"test -z "$GSDK_CONFIG_FILE" -o -s "$GSDK_CONFIG_FILE" || echo too soon >"$0"
            set -C; { env; echo END; } >"$0"; exec sleep 600"#;
        let server = &mut fleet["template"]["spec"];
        server["health"] = json!({"disabled": true});
        for (field, value) in fields.as_object().unwrap() {
            server[field] = value.clone();
        }
        let game = &mut server["template"]["spec"]["containers"][0];
        game["command"] = json!(["/bin/sh", "-c", script, note]);
        let cluster = sandbox.cluster("eu").clone();
        cluster.apply(resource("Fleet", "arena", fleet)).await;

        let env: BTreeMap<String, String> = eventually("the game to start", async || {
            let lines = std::fs::read_to_string(&note)?;
            ensure!(lines.ends_with("END\n"), "{lines}");
            let pairs = lines.lines().filter_map(|line| line.split_once('='));
            Ok(pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect())
        })
        .await;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Self {
            name: env["HOSTNAME"].clone(),
            env,
            cluster,
            http: http.build().unwrap(),
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.env["AGONES_SDK_HTTP_PORT"])
    }

    /// `call` is a method and a path. An error means that no answer came.
    pub async fn try_send(&self, call: &str, body: Value) -> anyhow::Result<Reply> {
        let (method, path) = call.split_once(' ').context("no method")?;
        let url = format!("http://{}{path}", self.address());
        Ok(Reply::of(self.http.request(method.parse()?, url).json(&body)).await?)
    }

    pub async fn send(&self, call: &str, body: Value) -> Reply {
        self.try_send(call, body).await.unwrap()
    }

    pub async fn call(&self, path: &str) {
        let reply = self.send(&format!("POST {path}"), json!({})).await;
        assert_eq!(reply.ok(), json!({}));
    }

    pub async fn view(&self) -> Value {
        self.send("GET /gameserver", json!({})).await.ok()
    }

    pub async fn until_it_sees(&self, state: &str) -> Value {
        eventually(&format!("the game to see {state}"), async || {
            let view = self.try_send("GET /gameserver", json!({})).await?.body;
            ensure!(view["status"]["state"] == state, "{view}");
            Ok(view)
        })
        .await
    }

    pub async fn stored(&self) -> Value {
        self.cluster.get("GameServer", &self.name).await
    }

    pub async fn until_stored(&self, pointer: &str, expected: Value) {
        eventually(&format!("{pointer} to be {expected}"), async || {
            let server = self.cluster.try_get("GameServer", &self.name).await?;
            ensure!(server.pointer(pointer) == Some(&expected), "{server}");
            Ok(())
        })
        .await;
    }

    pub async fn sidecar(&self) -> Sidecar {
        eventually("the sidecar to run", async || {
            let status = self.cluster.try_get("Pod", &self.name).await?["status"].take();
            let id = status["initContainerStatuses"][0]["containerID"].as_str();
            let pid = id.and_then(|id| id.strip_prefix("process://")?.parse().ok());
            Ok(Sidecar {
                pid: pid.and_then(Pid::from_raw).context("it has no process")?,
                ops: format!("http://{}:9359", self.env["POD_IP"]),
            })
        })
        .await
    }
}

pub struct Sidecar {
    pid: Pid,
    ops: String,
}

impl Sidecar {
    /// Its node starts another.
    pub async fn kill(&self) {
        kill_process(self.pid, Signal::KILL).unwrap();
        eventually("the sidecar to be gone", async || {
            ensure!(rustix::process::test_kill_process(self.pid).is_err());
            Ok(())
        })
        .await;
    }

    /// Until the result is dropped.
    pub fn freeze(&self) -> Frozen {
        kill_process(self.pid, Signal::STOP).unwrap();
        Frozen(self.pid)
    }

    /// The token that it shows the agent when it next connects.
    pub fn token_file(&self) -> String {
        let line = std::fs::read_to_string(format!("/proc/{}/cmdline", self.pid.as_raw_pid()));
        let line = line.unwrap();
        let mut words = line.split('\0').skip_while(|word| *word != "--token-file");
        words.nth(1).unwrap().to_owned()
    }

    pub async fn until_it_has(&self, metric: &str, value: f64) {
        until_sidecar_has(&self.ops, metric, value).await;
    }
}

pub struct Frozen(Pid);

impl Drop for Frozen {
    fn drop(&mut self) {
        // Its node may have killed it.
        let _ = kill_process(self.0, Signal::CONT);
    }
}

pub async fn until_sidecar_has(url: &str, metric: &str, value: f64) {
    eventually(&format!("{metric} to be {value}"), async || {
        let Metrics(text) = Metrics::scrape(url).await?;
        let sample = format!("roadstead_sidecar_{metric} {value}");
        ensure!(text.lines().any(|line| line == sample), "{text}");
        Ok(())
    })
    .await;
}
