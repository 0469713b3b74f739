//! How the commands that change clusters talk to an API server.

use std::time::Duration;

use anyhow::anyhow;
use kube::Client;
use roadstead_platform::cluster::describe;

use super::exit::{Exit, ExitError};

/// A cluster that is gone may drop requests without refusing them.
const API_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a client that gives up on an API server that does not answer.
pub fn client_with_timeouts(mut config: kube::Config) -> anyhow::Result<Client> {
    config.connect_timeout = Some(API_TIMEOUT);
    config.read_timeout = Some(API_TIMEOUT);
    config.default_retry = false;
    Client::try_from(config).map_err(failed("use the kubeconfig"))
}

pub fn failed(action: &str) -> impl Fn(kube::Error) -> anyhow::Error {
    move |error| anyhow!("cannot {action}: {}", describe(&error))
}

/// As [`failed`], for one object that the user has named. It keeps the exit codes that scripts know.
pub fn failed_on(action: &str) -> impl Fn(kube::Error) -> anyhow::Error {
    move |error| {
        let exit = match &error {
            kube::Error::Api(status) if status.code == 404 => Exit::NotFound,
            kube::Error::Api(status) if matches!(status.code, 401 | 403) => Exit::Refused,
            _ => Exit::Failed,
        };
        ExitError(exit, failed(action)(error).to_string()).into()
    }
}
