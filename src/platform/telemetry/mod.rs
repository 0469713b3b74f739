//! What every role has: logs, traces, a stop signal, and `/healthz`, `/readyz` and `/metrics`.

mod export;
mod logs;
mod ops;
mod repeats;
pub mod spans;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub use logs::{init_logs, init_logs_and_traces};
pub use ops::{BlockReady, Ops};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that SIGTERM or SIGINT cancels, from the moment that this returns.
pub fn stop_signal() -> CancellationToken {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        match signal(kind) {
            Ok(mut signals) => {
                let stop = stop.clone();
                tokio::spawn(async move {
                    signals.recv().await;
                    stop.cancel();
                });
            }
            Err(error) => tracing::warn!(%error, "a signal will end this process abruptly"),
        }
    }
    stop
}

/// Parses `IP:PORT`, or `:PORT` for every IPv4 address. An IPv6 address needs no brackets,
/// because a manifest's `$(POD_IP):PORT` cannot supply them.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let (host, port) = text.rsplit_once(':').ok_or("expected IP:PORT")?;
    let port = port
        .parse()
        .map_err(|_| format!("{port:?} is not a port"))?;
    let bare = host.strip_prefix('[').and_then(|h| h.strip_suffix(']'));
    let ip = match bare.unwrap_or(host) {
        "" => IpAddr::V4(Ipv4Addr::UNSPECIFIED),
        ip => ip
            .parse()
            .map_err(|_| format!("{ip:?} is not an IP address"))?,
    };
    Ok(SocketAddr::new(ip, port))
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_split_at_the_last_colon() {
        for (text, expected) in [
            ("127.0.0.1:80", Ok("127.0.0.1:80")),
            (":80", Ok("0.0.0.0:80")),
            ("fd00::1:9359", Ok("[fd00::1]:9359")),
            ("[::1]:80", Ok("[::1]:80")),
            ("80", Err("expected IP:PORT")),
            ("127.0.0.1:65536", Err("\"65536\" is not a port")),
            ("$(POD_IP):80", Err("\"$(POD_IP)\" is not an IP address")),
        ] {
            let parsed = super::parse_address(text).map(|address| address.to_string());
            assert_eq!(parsed.as_deref().map_err(String::as_str), expected);
        }
    }
}
