//! What can go wrong with a stream topic.

/// Grouped by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Make the same call again. An append may or may not have been stored.
    #[error("{0}")]
    Retry(String),
    /// Nothing was changed. Find out which cluster serves the namespace, and try there.
    #[error("the namespace is moving to another cluster")]
    Sealed,
    #[error("the topic or partition does not exist")]
    NotFound,
    #[error("the topic exists already")]
    Exists,
    /// A condition of the caller's own did not hold.
    #[error("the namespace has changed meanwhile")]
    Superseded,
    #[error("the offset is outside the partition, which holds {start}..{end}")]
    OutOfRange { start: u64, end: u64 },
    /// An idempotent producer's earlier batch has not been stored.
    #[error("the batch does not follow its producer's last one")]
    OutOfOrder,
    /// The batch is in the log, from too long ago to say where.
    #[error("the batch was stored before")]
    Duplicate,
    #[error("the producer has gone on to a higher epoch")]
    Fenced,
    /// Of an import.
    #[error("the log ends at {end}, which is not where it was expected to")]
    Misplaced { end: u64 },
    /// An object or a file is no longer there. Read the index again.
    #[error("{0}")]
    Gone(String),
    #[error("{0}")]
    TooLarge(String),
    /// Kafka has this, and Geminga has not.
    #[error("{0}")]
    Unsupported(String),
    /// The request can never succeed.
    #[error("{0}")]
    Invalid(String),
    /// A checksum fails, or stored data makes no sense.
    #[error("{0}")]
    Corrupt(String),
}

impl From<geminga_meta::Error> for Error {
    fn from(error: geminga_meta::Error) -> Self {
        match error {
            geminga_meta::Error::Invalid(_) => Self::Invalid(error.to_string()),
            geminga_meta::Error::Corrupt { .. } => Self::Corrupt(error.to_string()),
            _ => Self::Retry(error.to_string()),
        }
    }
}

impl From<geminga_objects::Error> for Error {
    fn from(error: geminga_objects::Error) -> Self {
        match error {
            geminga_objects::Error::Missing(_) => Self::Gone(error.to_string()),
            geminga_objects::Error::Invalid(_) => Self::Corrupt(error.to_string()),
            _ => Self::Retry(error.to_string()),
        }
    }
}

impl From<geminga_ledger::Error> for Error {
    fn from(error: geminga_ledger::Error) -> Self {
        match error {
            geminga_ledger::Error::NotFound => Self::Gone(error.to_string()),
            geminga_ledger::Error::Corrupt(cause) => Self::Corrupt(cause),
            _ => Self::Retry(error.to_string()),
        }
    }
}
