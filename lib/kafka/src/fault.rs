//! An error as a client is told it.

use geminga_stream::Error;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::Refusal;

/// A message may quote what the client sent, and old versions have room for 32 KiB.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fault {
    pub error: ResponseError,
    pub text: StrBytes,
}

impl Fault {
    pub fn new(error: ResponseError, text: impl ToString) -> Self {
        let mut text = text.to_string();
        text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { error, text: text.into() }
    }

    /// `denied` is the request's error for a missing grant, and `later` the one at which its clients try again.
    pub fn of(refusal: Refusal, denied: ResponseError, later: ResponseError) -> Self {
        let error = match refusal {
            Refusal::Unauthenticated(_) | Refusal::Denied(_) | Refusal::NoNamespace(_) => denied,
            Refusal::Forbidden(_) => ResponseError::PolicyViolation,
            Refusal::Unavailable(_) => later,
        };
        Self::new(error, refusal)
    }

    /// `later` is the error at which the request's clients try again.
    pub fn of_stream(error: Error, later: ResponseError) -> Self {
        let code = match error {
            Error::Retry(_) | Error::Sealed | Error::Superseded | Error::Gone(_) | Error::Misplaced { .. } => later,
            Error::NotFound => ResponseError::UnknownTopicOrPartition,
            Error::Exists => ResponseError::TopicAlreadyExists,
            Error::OutOfRange { .. } => ResponseError::OffsetOutOfRange,
            Error::OutOfOrder => ResponseError::OutOfOrderSequenceNumber,
            Error::Duplicate => ResponseError::DuplicateSequenceNumber,
            Error::Fenced => ResponseError::InvalidProducerEpoch,
            Error::TooLarge(_) => ResponseError::MessageTooLarge,
            Error::Unsupported(_) | Error::Invalid(_) => ResponseError::InvalidRequest,
            Error::Corrupt(_) => ResponseError::KafkaStorageError,
        };
        Self::new(code, error)
    }

    pub fn code(&self) -> i16 {
        self.error.code()
    }

    pub fn message(&self) -> Option<StrBytes> {
        Some(self.text.clone())
    }
}

/// A response's error code and message.
pub(crate) fn told<T>(outcome: &Result<T, Fault>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().map_or_else(|fault| (fault.code(), fault.message()), |_| (0, None))
}
