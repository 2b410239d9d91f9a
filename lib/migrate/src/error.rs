//! What can keep a step from finishing.

/// Grouped by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Something is out of reach, or has changed since it was read. Take the step again.
    #[error("{0}")]
    Retry(String),
    /// The namespace does not exist.
    #[error("{0}")]
    NotFound(String),
    /// It cannot work until an operator changes something.
    #[error("{0}")]
    Blocked(String),
}

impl Error {
    pub(crate) fn overtaken() -> Self {
        Self::Retry("another process has changed what this step had read".into())
    }
}

impl From<geminga_meta::Error> for Error {
    fn from(error: geminga_meta::Error) -> Self {
        match error {
            geminga_meta::Error::Corrupt { .. } | geminga_meta::Error::Invalid(_) => Self::Blocked(error.to_string()),
            _ => Self::Retry(error.to_string()),
        }
    }
}

impl From<geminga_ledger::Error> for Error {
    fn from(error: geminga_ledger::Error) -> Self {
        match error {
            geminga_ledger::Error::Corrupt(why) => Self::Blocked(why),
            _ => Self::Retry(error.to_string()),
        }
    }
}

impl From<geminga_stream::Error> for Error {
    fn from(error: geminga_stream::Error) -> Self {
        use geminga_stream::Error::{Corrupt, Invalid, TooLarge, Unsupported};
        match error {
            Corrupt(why) | Invalid(why) | TooLarge(why) | Unsupported(why) => Self::Blocked(why),
            _ => Self::Retry(error.to_string()),
        }
    }
}

impl From<geminga_model::Invalid> for Error {
    fn from(error: geminga_model::Invalid) -> Self {
        Self::Blocked(error.0)
    }
}

impl From<geminga_gateway::Error> for Error {
    fn from(error: geminga_gateway::Error) -> Self {
        Self::Retry(error.to_string())
    }
}
