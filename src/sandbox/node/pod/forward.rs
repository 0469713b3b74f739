//! Implements host ports, by forwarding from the node's address to the pod's.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, bail};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ContainerPort;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::time::timeout;

/// A port serves this many clients at a time. Further UDP clients are dropped, and further TCP
/// clients wait.
const MAX_CLIENTS: usize = 1024;
const UDP_IDLE: Duration = Duration::from_secs(60);
/// This many datagrams of one client may wait to be forwarded.
const UDP_BACKLOG: usize = 256;
const MAX_DATAGRAM: usize = 65_536;

/// Binds the port. The future forwards until it is dropped, which closes every socket.
pub async fn bind(
    port: &ContainerPort,
    node: Ipv4Addr,
    pod: Ipv4Addr,
) -> anyhow::Result<Option<BoxFuture<'static, ()>>> {
    let Some(host_port) = port.host_port.filter(|port| *port != 0) else {
        return Ok(None);
    };
    let from = SocketAddr::from((node, u16::try_from(host_port)?));
    let to = SocketAddr::from((pod, u16::try_from(port.container_port)?));
    let failure = || format!("cannot bind hostPort {from}");
    Ok(Some(match port.protocol.as_deref().unwrap_or("TCP") {
        "TCP" => forward_tcp(TcpListener::bind(from).await.with_context(failure)?, to).boxed(),
        "UDP" => forward_udp(UdpSocket::bind(from).await.with_context(failure)?, to).boxed(),
        other => bail!("hostPort {host_port}: a sandbox forwards TCP and UDP, not {other}"),
    }))
}

async fn forward_tcp(listener: TcpListener, pod: SocketAddr) {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CLIENTS => match accepted {
                Ok((client, _)) => connections.push(relay_tcp(client, pod)),
                // We are most likely out of file descriptors, so pause instead of spinning.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
            Some(_) = connections.next() => {}
        }
    }
}

async fn relay_tcp(mut client: TcpStream, pod: SocketAddr) -> io::Result<()> {
    let mut game = TcpStream::connect(pod).await?;
    client.set_nodelay(true)?;
    game.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut game).await?;
    Ok(())
}

async fn forward_udp(front: UdpSocket, pod: SocketAddr) {
    let front = &front;
    let mut clients = HashMap::new();
    let mut flows = FuturesUnordered::new();
    let mut buffer = vec![0; MAX_DATAGRAM];
    loop {
        tokio::select! {
            received = front.recv_from(&mut buffer) => {
                let Ok((length, client)) = received else { continue };
                if clients.len() < MAX_CLIENTS && !clients.contains_key(&client) {
                    let (sender, inbound) = mpsc::channel(UDP_BACKLOG);
                    clients.insert(client, sender);
                    flows.push(relay_udp(front, client, inbound, pod).map(move |_| client));
                }
                if let Some(flow) = clients.get(&client) {
                    // A full queue drops the datagram, as a network would.
                    let _ = flow.try_send(buffer[..length].to_vec());
                }
            }
            Some(client) = flows.next() => {
                clients.remove(&client);
            }
        }
    }
}

/// Each client has a socket of its own towards the game, which is how replies find their way back.
async fn relay_udp(
    front: &UdpSocket,
    client: SocketAddr,
    mut inbound: mpsc::Receiver<Vec<u8>>,
    pod: SocketAddr,
) -> io::Result<()> {
    let back = UdpSocket::bind((front.local_addr()?.ip(), 0)).await?;
    let mut buffer = vec![0; MAX_DATAGRAM];
    loop {
        let relay_one = async {
            tokio::select! {
                Some(datagram) = inbound.recv() => back.send_to(&datagram, pod).await,
                reply = back.recv(&mut buffer) => front.send_to(&buffer[..reply?], client).await,
            }
        };
        timeout(UDP_IDLE, relay_one).await??;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const ANY_PORT: &str = "127.0.0.1:0";

    #[tokio::test]
    async fn each_udp_client_gets_its_own_reply_from_the_host_port() {
        let game = UdpSocket::bind(ANY_PORT).await.unwrap();
        let front = UdpSocket::bind(ANY_PORT).await.unwrap();
        let host_port = front.local_addr().unwrap();
        tokio::spawn(forward_udp(front, game.local_addr().unwrap()));
        let mut buffer = [0; 8];
        let mut clients = Vec::new();
        for id in 0..3 {
            let client = UdpSocket::bind(ANY_PORT).await.unwrap();
            client.send_to(&[id], host_port).await.unwrap();
            let (_, seen_as) = game.recv_from(&mut buffer).await.unwrap();
            clients.push((id, client, buffer[0], seen_as));
        }
        for (id, client, heard, seen_as) in clients {
            game.send_to(&[heard], seen_as).await.unwrap();
            assert_eq!(client.recv_from(&mut buffer).await.unwrap(), (1, host_port));
            assert_eq!(buffer[0], id);
        }
    }

    #[tokio::test]
    async fn tcp_passes_both_ways() {
        let game = TcpListener::bind(ANY_PORT).await.unwrap();
        let front = TcpListener::bind(ANY_PORT).await.unwrap();
        let mut client = TcpStream::connect(front.local_addr().unwrap())
            .await
            .unwrap();
        tokio::spawn(forward_tcp(front, game.local_addr().unwrap()));
        let (mut server, _) = game.accept().await.unwrap();
        client.write_u8(1).await.unwrap();
        server.write_u8(2).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 1);
        assert_eq!(client.read_u8().await.unwrap(), 2);
    }
}
