//! One request to an API server: its deadline, and its failure in words that are safe to show.

use std::fmt::Debug;
use std::time::Duration;

use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use serde::de::DeserializeOwned;

/// This is long enough for a slow admission webhook, and short enough to free a controller's
/// worker.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    /// The HTTP status. Without one, the request may still have taken effect.
    pub code: Option<u16>,
    pub message: String,
    pub timed_out: bool,
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        Self {
            code: status_code(&error),
            message: describe(&error),
            timed_out: false,
        }
    }
}

/// kube would wait for minutes on a connection that has frozen.
pub async fn with_deadline<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    match tokio::time::timeout(limit, request).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(RequestError {
            code: None,
            message: format!("no answer from the API server in {limit:?}"),
            timed_out: true,
        }),
    }
}

/// Deletes the object with this UID. It also succeeds if the object is gone, or another has its
/// name.
pub async fn delete_by_uid<K>(
    api: &Api<K>,
    name: &str,
    uid: Option<String>,
) -> Result<(), RequestError>
where
    K: Clone + DeserializeOwned + Debug,
{
    let params = DeleteParams::background().preconditions(Preconditions {
        uid,
        resource_version: None,
    });
    match with_deadline(REQUEST_TIMEOUT, api.delete(name, &params)).await {
        Err(error) if !matches!(error.code, Some(404 | 409)) => Err(error),
        _ => Ok(()),
    }
}

/// Returns one line that names the cause, and is safe to put in a log or a status.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} ({})", status.message.trim(), status.code),
        // An authentication error may quote a credential plugin's output.
        kube::Error::Auth(_) => NO_CREDENTIAL.to_owned(),
        other => {
            let mut cause: &dyn std::error::Error = other;
            while let Some(source) = cause.source() {
                if source.is::<kube::client::AuthError>() {
                    return NO_CREDENTIAL.to_owned();
                }
                cause = source;
            }
            cause.to_string()
        }
    }
}

const NO_CREDENTIAL: &str = "the kubeconfig's user yields no credential";

/// The HTTP status, if the API server answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// For a deletion, an object that is already gone is a success.
pub fn unless_gone<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(error) if status_code(&error) != Some(404) => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_hangs_fails_at_its_deadline_without_a_status() {
        let hanging = std::future::pending::<kube::Result<()>>();
        let error = with_deadline(REQUEST_TIMEOUT, hanging).await.unwrap_err();
        assert_eq!((error.code, error.timed_out), (None, true));
        assert_eq!(error.message, "no answer from the API server in 15s");
    }
}
