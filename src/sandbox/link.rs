//! TCP proxies that stand for load balancers, and for the network between clusters.
//!
//! A cut link stops moving bytes and reports nothing, not even a close. Healing delivers what
//! was held up, as TCP does after an outage, so late requests reach the far side for real.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::probe;

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 4096;
/// Reads, of up to 16 KiB, that one direction holds. More waits in the kernel's buffers.
const MAX_HELD_READS: usize = 256;
const HEALTH_INTERVAL: Duration = Duration::from_millis(500);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cut {
    All,
    /// Requests arrive and take effect, and their answers do not come back.
    Replies,
    /// Answers come back, each this much later.
    Delay(Duration),
}

#[derive(Clone, Copy)]
enum Direction {
    Requests,
    Replies,
}

impl Direction {
    /// How long bytes take to cross. `None` means that they do not.
    fn transit(self, cut: Option<Cut>) -> Option<Duration> {
        match (cut, self) {
            (Some(Cut::All), _) | (Some(Cut::Replies), Self::Replies) => None,
            (Some(Cut::Delay(delay)), Self::Replies) => Some(delay),
            _ => Some(Duration::ZERO),
        }
    }
}

/// The state of one link. `None` lets everything through.
pub type Switch = watch::Sender<Option<Cut>>;
type Gate = watch::Receiver<Option<Cut>>;

pub struct Backend {
    address: SocketAddr,
    ready: AtomicBool,
}

impl Backend {
    pub fn new(address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            address,
            ready: AtomicBool::new(false),
        })
    }

    pub async fn follow_readiness(self: Arc<Self>, ops: SocketAddr) {
        loop {
            let answer = timeout(HEALTH_TIMEOUT, probe::get(ops, "/readyz")).await;
            self.ready
                .store(matches!(answer, Ok(Ok(_))), Ordering::Relaxed);
            sleep(HEALTH_INTERVAL).await;
        }
    }
}

pub struct Link {
    listener: TcpListener,
    backends: Vec<Arc<Backend>>,
    switch: Switch,
}

impl Link {
    pub async fn bind(address: SocketAddr, backends: Vec<Arc<Backend>>) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self {
            listener,
            backends,
            switch: Switch::new(None),
        })
    }

    pub fn switch(&self) -> Switch {
        self.switch.clone()
    }

    pub async fn serve(mut self) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                    let Ok((client, _)) = accepted else {
                        // Out of file descriptors, most likely; closing connections will free some.
                        sleep(Duration::from_millis(100)).await;
                        continue;
                    };
                    self.backends.rotate_left(1);
                    connections.spawn(relay(client, self.backends.clone(), self.switch.subscribe()));
                }
            }
        }
    }
}

async fn relay(
    mut client: TcpStream,
    backends: Vec<Arc<Backend>>,
    mut gate: Gate,
) -> io::Result<()> {
    cross(&mut gate, Direction::Requests, Instant::now()).await?;
    let outcome = async {
        let mut server = connect(backends).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            pump(from_client, to_server, gate.clone(), Direction::Requests),
            pump(from_server, to_client, gate.clone(), Direction::Replies),
        )
    }
    .await;
    // A reset is news from the far side too.
    cross(&mut gate, Direction::Replies, Instant::now()).await?;
    outcome.map(drop)
}

/// Ready backends come first. One that is not ready still beats none, since it can say why.
async fn connect(mut backends: Vec<Arc<Backend>>) -> io::Result<TcpStream> {
    backends.sort_by_cached_key(|backend| !backend.ready.load(Ordering::Relaxed));
    let addresses: Vec<_> = backends.iter().map(|backend| backend.address).collect();
    TcpStream::connect(addresses.as_slice()).await
}

/// Goes on reading while earlier bytes are in transit, so that delays do not add up.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut gate: Gate,
    direction: Direction,
) -> io::Result<()> {
    let (entrance, mut in_transit) = mpsc::channel(MAX_HELD_READS);
    let read = async move {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let read = from.read(&mut buffer).await;
            let is_last = !matches!(read, Ok(1..));
            let bytes = read.map(|length| buffer[..length].to_vec());
            if entrance.send((Instant::now(), bytes)).await.is_err() || is_last {
                return io::Result::Ok(());
            }
        }
    };
    let write = async {
        while let Some((entered, bytes)) = in_transit.recv().await {
            cross(&mut gate, direction, entered).await?;
            to.write_all(&bytes?).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}

/// Returns when what entered the link at that time leaves it.
async fn cross(gate: &mut Gate, direction: Direction, entered: Instant) -> io::Result<()> {
    loop {
        let transit = direction.transit(*gate.borrow_and_update());
        // Even a timer that is already due would cost a millisecond.
        if transit.is_some_and(|transit| entered.elapsed() >= transit) {
            return Ok(());
        }
        tokio::select! {
            () = sleep_until(entered + transit.unwrap_or_default()), if transit.is_some() => {}
            changed = gate.changed() => changed.map_err(io::Error::other)?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long to listen before concluding that nothing comes.
    const SILENCE: Duration = Duration::from_millis(150);

    async fn backend(ready: bool) -> (TcpListener, Arc<Backend>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let backend = Backend::new(listener.local_addr().unwrap());
        backend.ready.store(ready, Ordering::Relaxed);
        (listener, backend)
    }

    async fn link(backends: Vec<Arc<Backend>>) -> (SocketAddr, Switch) {
        let link = Link::bind("127.0.0.1:0".parse().unwrap(), backends)
            .await
            .unwrap();
        let found = (link.listener.local_addr().unwrap(), link.switch());
        tokio::spawn(link.serve());
        found
    }

    async fn connected() -> (TcpStream, TcpStream, Switch) {
        let (listener, backend) = backend(true).await;
        let (address, switch) = link(vec![backend]).await;
        let client = TcpStream::connect(address).await.unwrap();
        (client, listener.accept().await.unwrap().0, switch)
    }

    #[tokio::test]
    async fn a_cut_hides_bytes_and_closes_until_it_heals() {
        let (mut client, mut server, switch) = connected().await;
        switch.send_replace(Some(Cut::All));
        client.write_u8(7).await.unwrap();
        server.shutdown().await.unwrap();
        assert!(timeout(SILENCE, server.read_u8()).await.is_err());
        assert!(timeout(SILENCE, client.read_u8()).await.is_err());

        switch.send_replace(None);
        assert_eq!(server.read_u8().await.unwrap(), 7);
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn cutting_replies_lets_requests_through() {
        let (mut client, mut server, switch) = connected().await;
        switch.send_replace(Some(Cut::Replies));
        client.write_u8(7).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 7);
        server.write_u8(8).await.unwrap();
        assert!(timeout(SILENCE, client.read_u8()).await.is_err());

        switch.send_replace(None);
        assert_eq!(client.read_u8().await.unwrap(), 8);
    }

    #[tokio::test]
    async fn a_delay_holds_replies_for_its_time_or_until_it_heals() {
        let (mut client, mut server, switch) = connected().await;
        switch.send_replace(Some(Cut::Delay(SILENCE)));
        let sent = Instant::now();
        server.write_u8(7).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 7);
        assert!(sent.elapsed() >= SILENCE);

        switch.send_replace(Some(Cut::Delay(Duration::from_secs(3600))));
        client.write_u8(8).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 8);
        server.write_u8(9).await.unwrap();
        assert!(timeout(SILENCE, client.read_u8()).await.is_err());
        switch.send_replace(None);
        assert_eq!(client.read_u8().await.unwrap(), 9);
    }

    #[tokio::test]
    async fn ready_backends_are_preferred() {
        let ((unready, first), (ready, second)) = (backend(false).await, backend(true).await);
        let (address, _switch) = link(vec![first, second]).await;
        for _ in 0..4 {
            let _client = TcpStream::connect(address).await.unwrap();
            tokio::select! {
                _ = ready.accept() => {}
                _ = unready.accept() => panic!("the unready backend was chosen"),
            }
        }
    }
}
