//! Connections between hosts, over turmoil's TCP.
//!
//! A program gets one end of a pipe. Its turmoil host copies between the other end and a socket,
//! as a kernel would, and goes on doing so while the program is paused.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;
use turmoil::net::{TcpListener, TcpStream};

use super::clock::{self, Time};

pub type Name = &'static str;

const PORT: u16 = 443;
const PIPE_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    dialers: BTreeMap<Name, UnboundedSender<Dial>>,
    listeners: BTreeMap<Name, (UnboundedSender<DuplexStream>, CancellationToken)>,
    /// By sender and receiver.
    paths: BTreeMap<(Name, Name), Path>,
}

#[derive(Default)]
struct Path {
    stalled_until: Time,
    reset: CancellationToken,
}

struct Dial {
    to: Name,
    pipe: DuplexStream,
    closed: CancellationToken,
}

/// One program's use of the network.
#[derive(Clone)]
pub struct Host {
    pub name: Name,
    /// Cancelled when the program ends, which closes its connections.
    pub closed: CancellationToken,
    network: Network,
}

impl Host {
    /// Returns at once. If the other end refuses, the connection is closed.
    pub fn connect(&self, to: &str) -> io::Result<DuplexStream> {
        let state = self.network.0.lock();
        let (to, _) = (state.dialers.get_key_value(to)).ok_or(io::ErrorKind::NotFound)?;
        let ((ours, pipe), closed) = (duplex(PIPE_BYTES), self.closed.clone());
        let dialed = state.dialers[self.name].send(Dial { to, pipe, closed });
        dialed.map_err(|_| io::ErrorKind::NetworkDown)?;
        Ok(ours)
    }

    pub fn listen(&self) -> UnboundedReceiver<DuplexStream> {
        let (accepted, connections) = unbounded_channel();
        let listener = (accepted, self.closed.clone());
        self.network.0.lock().listeners.insert(self.name, listener);
        connections
    }
}

impl Network {
    pub fn host(&self, name: Name) -> Host {
        Host {
            name,
            closed: CancellationToken::new(),
            network: self.clone(),
        }
    }

    /// Adds a turmoil host. `program` runs on it, and is never paused or killed.
    pub fn add<F>(&self, sim: &mut turmoil::Sim<'_>, name: Name, program: impl FnOnce(Host) -> F)
    where
        F: Future<Output = ()> + 'static,
    {
        let (dialer, dials) = unbounded_channel();
        self.0.lock().dialers.insert(name, dialer);
        let (network, program) = (self.clone(), program(self.host(name)));
        sim.client(name, async move {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
            tokio::task::spawn_local(program);
            tokio::task::spawn_local(network.clone().dial(name, dials));
            Ok(network.accept(name, listener).await?)
        });
    }

    /// Holds back what one host sends to another, while the other direction works.
    pub fn stall(&self, from: Name, to: Name, until: Time) {
        let mut state = self.0.lock();
        let path = state.paths.entry((from, to)).or_default();
        path.stalled_until = path.stalled_until.max(until);
    }

    /// Breaks the connections between two hosts. What is on its way is lost.
    pub fn reset(&self, a: Name, b: Name) {
        let mut state = self.0.lock();
        for pair in [(a, b), (b, a)] {
            std::mem::take(&mut state.paths.entry(pair).or_default().reset).cancel();
        }
    }

    async fn dial(self, name: Name, mut dials: UnboundedReceiver<Dial>) {
        while let Some(Dial { to, pipe, closed }) = dials.recv().await {
            let network = self.clone();
            tokio::spawn(async move {
                if let Ok(socket) = TcpStream::connect((to, PORT)).await {
                    network.carry((name, to), socket, pipe, closed).await;
                }
            });
        }
    }

    async fn accept(self, name: Name, listener: TcpListener) -> io::Result<()> {
        loop {
            let (socket, peer) = listener.accept().await?;
            let peer = turmoil::reverse_lookup(peer.ip()).ok_or(io::ErrorKind::NotFound)?;
            let (state, (theirs, pipe)) = (self.0.lock(), duplex(PIPE_BYTES));
            if let Some((accepted, closed)) = state.listeners.get(name)
                && let Some((peer, _)) = state.dialers.get_key_value(peer.as_str())
                && accepted.send(theirs).is_ok()
            {
                tokio::spawn((self.clone()).carry((name, peer), socket, pipe, closed.clone()));
            }
        }
    }

    async fn carry(
        self,
        path: (Name, Name),
        socket: TcpStream,
        pipe: DuplexStream,
        closed: CancellationToken,
    ) {
        let reset = self.0.lock().paths.entry(path).or_default().reset.clone();
        let stalled_until = || self.0.lock().paths[&path].stalled_until;
        let ((from_peer, to_peer), (from_program, to_program)) = (socket.into_split(), split(pipe));
        tokio::select! {
            biased;
            () = closed.cancelled() => {}
            () = reset.cancelled() => {}
            _ = copy(from_peer, to_program, || 0) => {}
            _ = copy(from_program, to_peer, stalled_until) => {}
        }
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    stalled_until: impl Fn() -> Time,
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(16 << 10);
    while from.read_buf(&mut bytes).await? > 0 {
        while stalled_until() > clock::now() {
            clock::sleep(stalled_until() - clock::now()).await;
        }
        to.write_all(&bytes).await?;
        bytes.clear();
    }
    Ok(())
}
