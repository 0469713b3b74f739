//! Tells which process opened a connection to a link.
//!
//! Both hub replicas learn a member's address from one object, so they cannot be given a link each.
//! The kernel's table of sockets tells their connections apart instead.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::process::read_pid;

/// The side of a loopback connection that opened it.
pub struct Origin {
    client: SocketAddr,
    link: SocketAddr,
    /// Reading the table takes milliseconds, so the answer for each pid file is kept. That also
    /// keeps a connection cut after its process has died.
    answers: Mutex<HashMap<PathBuf, bool>>,
}

impl Origin {
    pub fn new(client: SocketAddr, link: SocketAddr) -> Self {
        Self {
            client,
            link,
            answers: Mutex::default(),
        }
    }

    /// Returns whether the connection belongs to the process that `pid_file` names.
    pub async fn is(&self, pid_file: &Path) -> bool {
        if let Some(&answer) = self.answers.lock().get(pid_file) {
            return answer;
        }
        let table = tokio::fs::read_to_string("/proc/net/tcp").await;
        let table = table.unwrap_or_default();
        // The table is not a snapshot and can miss a socket, so this answer is not kept.
        let Some(inode) = socket_inode(&table, self.client, self.link) else {
            return false;
        };
        let answer = read_pid(pid_file).is_some_and(|pid| {
            let socket = PathBuf::from(format!("socket:[{inode}]"));
            let files = fs::read_dir(format!("/proc/{pid}/fd"));
            (files.into_iter().flatten().flatten())
                .any(|file| fs::read_link(file.path()).is_ok_and(|target| target == socket))
        });
        *self.answers.lock().entry(pid_file.into()).or_insert(answer)
    }
}

/// The table's format is in proc_net(5).
fn socket_inode(table: &str, local: SocketAddr, remote: SocketAddr) -> Option<&str> {
    let (SocketAddr::V4(local), SocketAddr::V4(remote)) = (local, remote) else {
        return None;
    };
    let [local, remote] = [local, remote].map(|address| {
        let ip = u32::from_ne_bytes(address.ip().octets());
        format!("{ip:08X}:{:04X}", address.port())
    });
    table.lines().find_map(|line| {
        let mut fields = line.split_whitespace().skip(1);
        (fields.next()? == local && fields.next()? == remote).then(|| fields.nth(6))?
    })
}
