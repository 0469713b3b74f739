//! Says what is the matter when the hub's API server keeps the command from getting a status.

use std::time::Duration;

use roadstead_model::allocation::{Error, Reason};
use roadstead_platform::cluster::{describe, with_deadline};
use roadstead_platform::globals::Globals;

use crate::client::{self, ApiClient};
use crate::exit::{Exit, ExitError};

/// The API server is probed once connecting has taken this long. The wait itself cannot be cut
/// short, because it may be for a person who is logging in.
const USUAL_CONNECTING: Duration = Duration::from_secs(2);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);

const ADVICE: &str = "\
While the hub's API server is down, the hub goes on serving the callers that it already knows.
  next: check the API server and etcd of the hub's cluster. Meanwhile, a status needs --server, --ca, \
and a certificate or token that has asked that replica for the same status within the last hour";

pub async fn connect(args: &client::Args, globals: &Globals) -> anyhow::Result<ApiClient> {
    let cause = tokio::select! {
        connected = ApiClient::new(args, globals) => match connected {
            Ok(api) => return Ok(api),
            Err(error) => match error.chain().find_map(outage_in) {
                Some(cause) => cause,
                None => return Err(error),
            },
        },
        Some(cause) = probe(globals) => cause,
    };
    let message = format!(
        "HUB_API_SERVER_DOWN: the kubeconfig's API server does not answer ({cause})\n  {ADVICE}"
    );
    Err(ExitError(Exit::NoAnswer, message).into())
}

/// A status asks no member and no store, so only the review of its caller can be unreachable.
pub fn advise(mut error: Error) -> Error {
    if error.reason == Reason::Unreachable {
        let cause = &error.message;
        error.message = format!("the hub is up, but {cause} (HUB_API_SERVER_DOWN)\n  {ADVICE}");
    }
    error
}

fn outage_in(cause: &(dyn std::error::Error + 'static)) -> Option<String> {
    use std::io::ErrorKind::{
        ConnectionRefused, ConnectionReset, HostUnreachable, NetworkUnreachable, TimedOut,
        UnexpectedEof,
    };
    if let Some(error @ kube::Error::Api(status)) = cause.downcast_ref() {
        return (status.code >= 500).then(|| describe(error));
    }
    let error: &std::io::Error = cause.downcast_ref()?;
    let is_outage = matches!(
        error.kind(),
        ConnectionRefused
            | ConnectionReset
            | HostUnreachable
            | NetworkUnreachable
            | TimedOut
            | UnexpectedEof
    );
    is_outage.then(|| error.to_string())
}

/// An API server that has lost its etcd still answers, but says that it is not ready. The probe has
/// no credentials, so that no login is started twice.
async fn probe(globals: &Globals) -> Option<String> {
    tokio::time::sleep(USUAL_CONNECTING).await;
    let mut config = globals.kube_config().await.ok()?;
    config.auth_info = Default::default();
    let client = kube::Client::try_from(config).ok()?;
    let request = http::Request::get("/readyz").body(Vec::new().into()).ok()?;
    match with_deadline(PROBE_DEADLINE, client.send(request)).await {
        Ok(reply) => (reply.status().is_server_error()).then(|| "its /readyz fails".into()),
        Err(failure) => failure.timed_out.then_some(failure.message),
    }
}
