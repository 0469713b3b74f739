//! Why something failed or has to wait, in the form that a status shows.

/// The reason of an idle server that its fleet has shut down.
pub const RETIRED: &str = "Retired";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cause {
    pub reason: String,
    pub message: Option<String>,
}

impl Cause {
    pub fn new(reason: &str, message: impl Into<Option<String>>) -> Self {
        Self {
            reason: reason.to_owned(),
            message: message.into(),
        }
    }
}
