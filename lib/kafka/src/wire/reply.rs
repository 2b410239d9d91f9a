//! A response as it goes on the wire.

use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::{Frame, Hangup};
use crate::budget::Share;

/// The default is no response at all.
#[derive(Default)]
pub(crate) struct Reply {
    /// From the length on. Records are parts of their own, so that they are not copied.
    pub parts: Vec<Bytes>,
    /// Given back once it is sent.
    pub memory: Vec<Share>,
}

impl Reply {
    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }

    pub fn to<R: Encodable + HeaderVersion>(request: &Frame, response: &R) -> Result<Self, Hangup> {
        Self::encode(request.correlation_id, request.version, response)
    }

    pub fn encode<R: Encodable + HeaderVersion>(id: i32, version: i16, response: &R) -> Result<Self, Hangup> {
        let mut bytes = Vec::with_capacity(128);
        bytes.put_i32(0);
        bytes.put_i32(id);
        if R::header_version(version) >= 1 {
            bytes.put_u8(0);
        }
        let encoded = response.encode(&mut bytes, version).map_err(|cause| cause.to_string());
        let length = encoded.and_then(|()| i32::try_from(bytes.len() - 4).map_err(|cause| cause.to_string()));
        let length = length.map_err(|cause| {
            Hangup::Violation(format!("version {version} of {} cannot be sent: {cause}", std::any::type_name::<R>()))
        })?;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        Ok(Bytes::from(bytes).into())
    }
}

impl From<Bytes> for Reply {
    fn from(bytes: Bytes) -> Self {
        Self { parts: vec![bytes], memory: Vec::new() }
    }
}
