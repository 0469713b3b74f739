//! Gives each of a call's errors the gRPC code that an Agones SDK expects.

use roadstead_model::sdk::Refusal;
use tonic::{Code, Status};

use crate::game::CallError;

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let code = match error {
            CallError::Refused(Refusal::Invalid(_)) => Code::InvalidArgument,
            // Agones gives this code too.
            CallError::Refused(Refusal::FailedPrecondition(_)) => Code::Unknown,
            CallError::AgentNotReached | CallError::NotStored | CallError::SeatNotConfirmed => {
                Code::Unavailable
            }
            CallError::Full => Code::ResourceExhausted,
            CallError::AgentTooOld => Code::Unimplemented,
        };
        Self::new(code, error.to_string())
    }
}
