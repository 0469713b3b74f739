//! Orders to a running supervisor: one line of JSON each way, on a loopback port.
//!
//! Any local user can reach the port, so an order carries a secret from the sandbox's directory.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, stream};
use rustix::process::{self as unix, Pid, Signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::directory::{Directory, write_private};
use super::federation::Federation;
use super::link::Cut;
use super::orphans::session_of;
use super::probe::{self, PATIENCE};

const MAX_LINE: u64 = 64 << 10;
const MAX_CONCURRENT_ORDERS: usize = 64;
const ORDER_ARRIVAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Cut { member: String, cut: Cut },
    Heal { member: String },
    Stop { name: String, kill: bool },
    Start { name: String, wait: bool },
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    secret: String,
    order: Order,
}

type Reply = Result<(), String>;

/// How to reach the supervisor.
#[derive(Serialize, Deserialize)]
struct Contact {
    pid: i32,
    address: SocketAddr,
    secret: String,
}

impl Contact {
    fn path(directory: &Directory) -> PathBuf {
        directory.state("control.json")
    }

    fn read(directory: &Directory) -> anyhow::Result<Self> {
        let text =
            std::fs::read(Self::path(directory)).context("the sandbox is starting or stopping")?;
        Ok(serde_json::from_slice(&text)?)
    }
}

pub struct Server {
    listener: TcpListener,
    secret: String,
}

impl Server {
    pub fn announce(
        listener: std::net::TcpListener,
        directory: &Directory,
    ) -> anyhow::Result<Self> {
        let contact = Contact {
            pid: unix::getpid().as_raw_pid(),
            address: listener.local_addr()?,
            secret: uuid::Uuid::new_v4().simple().to_string(),
        };
        write_private(&Contact::path(directory), serde_json::to_vec(&contact)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: TcpListener::from_std(listener)?,
            secret: contact.secret,
        })
    }

    /// Never returns.
    pub async fn serve(&self, federation: &Federation) {
        stream::repeat(())
            .then(|()| self.listener.accept())
            .for_each_concurrent(MAX_CONCURRENT_ORDERS, |accepted| async move {
                let Ok((mut stream, _)) = accepted else {
                    return sleep(Duration::from_millis(100)).await;
                };
                let outcome = self.answer(&mut stream, federation).await;
                let reply: Reply = outcome.map_err(|error| format!("{error:#}"));
                let _ = write_line(&mut stream, &reply).await;
            })
            .await;
    }

    async fn answer(&self, stream: &mut TcpStream, federation: &Federation) -> anyhow::Result<()> {
        let Envelope { secret, order } =
            timeout(ORDER_ARRIVAL_TIMEOUT, read_line(stream)).await??;
        aws_lc_rs::constant_time::verify_slices_are_equal(
            secret.as_bytes(),
            self.secret.as_bytes(),
        )
        .map_err(|_| anyhow!("the order is for another sandbox"))?;
        tracing::info!(?order, "obeying");
        match order {
            Order::Cut { member, cut } => federation.cut(&member, Some(cut))?,
            Order::Heal { member } => federation.cut(&member, None)?,
            Order::Stop { name, kill } => {
                let limit = if kill { Duration::ZERO } else { Duration::MAX };
                federation.process(&name)?.stop(limit).await;
            }
            Order::Start { name, wait } => {
                let process = federation.process(&name)?;
                process.start().await?;
                if wait {
                    process.ready().await?;
                }
            }
        }
        Ok(())
    }
}

/// Returns once the order has taken effect.
pub async fn send(directory: &Directory, order: Order) -> anyhow::Result<()> {
    ensure!(
        directory.is_running()?,
        "the sandbox in {} is not running",
        directory.root().display()
    );
    let Contact {
        address, secret, ..
    } = Contact::read(directory)?;
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        write_line(&mut stream, &Envelope { secret, order }).await?;
        read_line::<Reply>(&mut stream).await
    };
    let reply = timeout(2 * PATIENCE, exchange)
        .await
        .context("timed out")
        .flatten();
    reply
        .context("the sandbox's supervisor does not answer")?
        .map_err(anyhow::Error::msg)
}

/// Returns once the supervisor, which goes last, is gone. A stopped sandbox is no error.
pub async fn down(directory: &Directory) -> anyhow::Result<()> {
    if !directory.is_running()? {
        return Ok(());
    }
    let supervisor = parking_lot::Mutex::new(None);
    let gone = probe::until(|| async {
        let mut supervisor = supervisor.lock();
        // The lock vouches for the pid: only a live supervisor holds it.
        if supervisor.is_none() && directory.is_running()? {
            let pid = Pid::from_raw(Contact::read(directory)?.pid).context("it has no pid")?;
            unix::kill_process(pid, Signal::TERM)?;
            *supervisor = Some(pid);
        }
        match *supervisor {
            Some(pid) if session_of(pid) == Some(pid) => Err(anyhow!("process {pid} still runs")),
            _ => Ok(()),
        }
    });
    gone.await.context("cannot stop the sandbox's supervisor")
}

async fn read_line<T: DeserializeOwned>(stream: &mut TcpStream) -> anyhow::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE))
        .read_line(&mut line)
        .await?;
    Ok(serde_json::from_str(&line)?)
}

async fn write_line(stream: &mut TcpStream, value: &impl Serialize) -> anyhow::Result<()> {
    let line = serde_json::to_string(value)? + "\n";
    Ok(stream.write_all(line.as_bytes()).await?)
}
