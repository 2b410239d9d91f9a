//! Requests and responses as bytes.

mod bounds;
mod reply;
mod shapes;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, StrBytes};

pub(crate) use reply::Reply;

/// Why a connection must end. The protocol has no way to tell the client.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hangup {
    /// The client has broken the protocol or a limit.
    #[error("{0}")]
    Violation(String),
    #[error("{0}")]
    Ended(String),
}

impl From<std::io::Error> for Hangup {
    fn from(cause: std::io::Error) -> Self {
        Self::Ended(cause.to_string())
    }
}

/// A request whose lengths and counts have been checked, so that decoding it takes bounded memory.
#[derive(Clone, Debug)]
pub struct Frame {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: StrBytes,
    body: Bytes,
}

impl Frame {
    /// `bytes` are what follows a request's length.
    pub fn parse(mut bytes: Bytes) -> Result<Self, Hangup> {
        let Some(&[a, b, c, d]) = bytes.first_chunk() else {
            return Err(Hangup::Violation("a request is shorter than its header".into()));
        };
        let (number, version) = (i16::from_be_bytes([a, b]), i16::from_be_bytes([c, d]));
        let key = ApiKey::try_from(number).map_err(|()| Hangup::Violation(format!("request {number} is not known")))?;
        let shape = shapes::of(key).ok_or_else(|| not_served(key, version))?;
        if !shape.versions.contains(&version) {
            return Err(not_served(key, version));
        }
        let header_version = key.request_header_version(version);
        bounds::check(&bytes, &shape, version, header_version >= 2).map_err(|why| malformed(key, version, why))?;
        let header = RequestHeader::decode(&mut bytes, header_version).map_err(|why| malformed(key, version, why))?;
        let (correlation_id, client_id) = (header.correlation_id, header.client_id.unwrap_or_default());
        Ok(Self { key, version, correlation_id, client_id, body: bytes })
    }

    /// `R` must be the request that `key` names.
    pub(crate) fn decode<R: kafka_protocol::protocol::Request>(&self) -> Result<R, Hangup> {
        assert_eq!(R::KEY, self.key as i16, "only the request that was checked is decoded");
        R::decode(&mut self.body.clone(), self.version).map_err(|why| malformed(self.key, self.version, why))
    }
}

/// Takes a request as far as its handler, and makes the response that refuses it. This is what is fuzzed.
pub fn rehearse(bytes: Bytes) -> Result<Vec<u8>, Hangup> {
    crate::apis::rehearse(&Frame::parse(bytes)?).map(|reply| reply.parts.concat())
}

pub(crate) fn not_served(key: ApiKey, version: i16) -> Hangup {
    Hangup::Violation(format!("version {version} of {key:?} is not served"))
}

fn malformed(key: ApiKey, version: i16, why: impl std::fmt::Display) -> Hangup {
    Hangup::Violation(format!("version {version} of {key:?} is malformed: {why}"))
}
