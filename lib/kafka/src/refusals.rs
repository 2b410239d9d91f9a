//! A refusal, from a guard's verdict, and on its way between nodes.

use geminga_auth::Barred;
use tonic::{Code, Status};

use crate::Refusal;

impl From<Barred> for Refusal {
    fn from(barred: Barred) -> Self {
        match barred {
            Barred::Credentials(reason) => Self::Unauthenticated(reason),
            Barred::Limit(reason) => Self::Unavailable(reason),
        }
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Unauthenticated(reason) => Self::unauthenticated(reason),
            Refusal::Denied(reason) => Self::permission_denied(reason),
            Refusal::NoNamespace(reason) => Self::not_found(reason),
            Refusal::Forbidden(reason) => Self::failed_precondition(reason),
            Refusal::Unavailable(reason) => Self::unavailable(reason),
        }
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        let reason = status.message().to_owned();
        match status.code() {
            Code::Unauthenticated => Self::Unauthenticated(reason),
            Code::PermissionDenied => Self::Denied(reason),
            Code::NotFound => Self::NoNamespace(reason),
            Code::FailedPrecondition => Self::Forbidden(reason),
            _ => Self::Unavailable(reason),
        }
    }
}
