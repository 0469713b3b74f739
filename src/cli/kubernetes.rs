//! How the commands that change clusters talk to an API server.

use std::time::Duration;

use anyhow::anyhow;
use kube::Client;

use crate::cluster::describe;

/// A cluster that is gone may swallow requests without refusing them.
const SILENCE: Duration = Duration::from_secs(10);

/// A client that gives up on a silent server.
pub fn impatient(mut config: kube::Config) -> anyhow::Result<Client> {
    config.connect_timeout = Some(SILENCE);
    config.read_timeout = Some(SILENCE);
    config.default_retry = false;
    Client::try_from(config).map_err(failed("use the kubeconfig"))
}

pub fn failed(action: &str) -> impl Fn(kube::Error) -> anyhow::Error {
    move |error| anyhow!("cannot {action}: {}", describe(&error))
}
