//! Why a request for room gets no count.

use tonic::Status;

#[derive(Debug, PartialEq)]
pub enum RoomError {
    NoSuchFleet,
    /// The message starts with the field at fault.
    Invalid(String),
    /// The estimator does not know enough about the member, for this reason.
    Unknown(String),
}

impl From<RoomError> for Status {
    fn from(why: RoomError) -> Self {
        match why {
            RoomError::NoSuchFleet => Self::not_found("no such fleet"),
            // The text is cut short because a status travels in a header, and it may quote much of
            // the pod.
            RoomError::Invalid(problem) => {
                Self::invalid_argument(String::from_iter(problem.chars().take(512)))
            }
            RoomError::Unknown(cause) => Self::failed_precondition(cause),
        }
    }
}
