//! Startup, readiness and liveness probes. They only ever reach the pod's own address.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Container, HTTPGetAction, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::environment::Environment;
use crate::node::durations::seconds;
use crate::node::process::ContainerProcess;

/// Until it first passes, a probe is tried between its periods too, so that pods start promptly.
const FIRST_EAGER_PAUSE: Duration = Duration::from_millis(20);
const MAX_EAGER_PAUSE: Duration = Duration::from_millis(250);

pub struct Prober<'a> {
    probe: &'a Probe,
    container: &'a Container,
    address: Ipv4Addr,
    environment: &'a Environment,
    due: Instant,
    eager_pause: Option<Duration>,
    /// The latest result, and how many times in a row it has come.
    streak: (bool, i32),
}

impl<'a> Prober<'a> {
    pub fn new(
        probe: &'a Probe,
        container: &'a Container,
        address: Ipv4Addr,
        environment: &'a Environment,
    ) -> Self {
        Self {
            probe,
            container,
            address,
            environment,
            due: Instant::now() + seconds(probe.initial_delay_seconds.unwrap_or(0)),
            eager_pause: Some(FIRST_EAGER_PAUSE),
            streak: (false, 0),
        }
    }

    /// Probes until a result has come as many times in a row as its threshold asks.
    pub async fn verdict(&mut self) -> bool {
        loop {
            let passed = self.next_result().await;
            let earlier = if self.streak.0 == passed {
                self.streak.1
            } else {
                0
            };
            self.streak = (passed, earlier.saturating_add(1));
            let threshold = match passed {
                true => self.probe.success_threshold.unwrap_or(1),
                false => self.probe.failure_threshold.unwrap_or(3),
            };
            if self.streak.1 >= threshold {
                return passed;
            }
        }
    }

    /// A failure counts only once in each period, however often the probe is tried.
    async fn next_result(&mut self) -> bool {
        let period = seconds(self.probe.period_seconds.unwrap_or(10));
        sleep_until(self.due).await;
        self.due = Instant::now() + period;
        loop {
            let limit = seconds(self.probe.timeout_seconds.unwrap_or(1));
            if matches!(timeout(limit, self.check()).await, Ok(Ok(()))) {
                self.eager_pause = None;
                return true;
            }
            match self.eager_pause {
                Some(pause) if Instant::now() + pause < self.due => {
                    self.eager_pause = Some(MAX_EAGER_PAUSE.min(pause * 2));
                    sleep(pause).await;
                }
                _ => return false,
            }
        }
    }

    async fn check(&self) -> anyhow::Result<()> {
        let probe = self.probe;
        if let Some(get) = &probe.http_get {
            http_get(self.socket(&get.port)?, get).await?;
        } else if let Some(tcp) = &probe.tcp_socket {
            TcpStream::connect(self.socket(&tcp.port)?).await?;
        } else if let Some(grpc) = &probe.grpc {
            let socket = self.socket(&IntOrString::Int(grpc.port))?;
            grpc_health(socket, grpc.service.clone().unwrap_or_default()).await?;
        } else if let Some(exec) = &probe.exec {
            let mut command = self.environment.command(exec.command.iter().flatten())?;
            command.stdout(Stdio::null()).stderr(Stdio::null());
            let mut process = ContainerProcess::spawn(command)?;
            process.exited().await;
            ensure!(process.finish().await == 0, "the command failed");
        }
        Ok(())
    }

    fn socket(&self, port: &IntOrString) -> anyhow::Result<SocketAddr> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let mut ports = self.container.ports.iter().flatten();
                let port = ports.find(|port| port.name.as_ref() == Some(name));
                port.context("no port has that name")?.container_port
            }
        };
        Ok((self.address, u16::try_from(number)?).into())
    }
}

async fn http_get(socket: SocketAddr, get: &HTTPGetAction) -> anyhow::Result<()> {
    let stream = TcpStream::connect(socket).await?;
    // Probes do not verify certificates, so for HTTPS we only check that the port is open.
    if get.scheme.as_deref() == Some("HTTPS") {
        return Ok(());
    }
    let path = get.path.as_deref().unwrap_or_default();
    let mut request = http::Request::get(format!("/{}", path.trim_start_matches('/')));
    for header in get.http_headers.iter().flatten() {
        request = request.header(&header.name, &header.value);
    }
    let mut request = request.body(String::new())?;
    let host = request.headers_mut().entry(http::header::HOST);
    host.or_insert(socket.to_string().try_into()?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // Dropping the sender and the response ends the connection.
    let exchange = async move { sender.send_request(request).await.map(|r| r.status()) };
    let status = tokio::join!(exchange, connection).0?;
    ensure!(status.is_success() || status.is_redirection(), "{status}");
    Ok(())
}

async fn grpc_health(socket: SocketAddr, service: String) -> anyhow::Result<()> {
    let endpoint = tonic::transport::Endpoint::try_from(format!("http://{socket}"))?;
    let mut client = HealthClient::new(endpoint.connect().await?);
    let reply = client.check(HealthCheckRequest { service }).await?;
    ensure!(
        reply.get_ref().status() == ServingStatus::Serving,
        "not serving"
    );
    Ok(())
}
