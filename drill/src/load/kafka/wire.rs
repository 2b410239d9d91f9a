//! One connection that speaks Kafka's protocol, with several requests in flight.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use geminga_node::{Dialer, Stream};
use geminga_pulsar::client::Error;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

/// A connection on which a request has waited this long is given up.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_RESPONSE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

pub(super) struct Connection {
    stream: Stream,
    client_id: StrBytes,
    inbound: BytesMut,
    last_id: i32,
    /// The id, version and deadline of each request that has no answer yet.
    awaited: VecDeque<(i32, i16, Instant)>,
    /// Whether it was given up for want of an answer.
    pub fell_silent: bool,
}

fn unavailable(cause: impl Display) -> Error {
    Error::Unavailable(cause.to_string())
}

pub(super) fn invalid(cause: impl Display) -> Error {
    Error::Invalid(cause.to_string())
}

/// An error code, as what a client does about it.
pub(super) fn check(code: i16) -> Result<(), Error> {
    match ResponseError::try_from_code(code) {
        None => Ok(()),
        Some(error) if error.is_retriable() => Err(unavailable(error)),
        Some(error) => Err(invalid(format!("the broker answered {error}"))),
    }
}

impl Connection {
    pub async fn open(dialer: &Dialer, address: &str, client_id: String) -> Result<Self, Error> {
        let stream = dialer.open(address).await.map_err(|cause| unavailable(format!("{address}: {cause}")))?;
        let (inbound, last_id, awaited, fell_silent) = Default::default();
        Ok(Self { stream, client_id: client_id.into(), inbound, last_id, awaited, fell_silent })
    }

    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, Error> {
        self.send(request, version).await?;
        self.receive::<R>().await
    }

    pub async fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<(), Error> {
        self.last_id = self.last_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_id)
            .with_client_id(Some(self.client_id.clone()));
        let mut frame = BytesMut::zeroed(LENGTH_BYTES);
        header.encode(&mut frame, R::header_version(version)).map_err(invalid)?;
        request.encode(&mut frame, version).map_err(invalid)?;
        let length = frame.len() - LENGTH_BYTES;
        (&mut frame[..]).put_u32(length as u32);
        let deadline = Instant::now() + PATIENCE;
        self.awaited.push_back((self.last_id, version, deadline));
        let writing = async { self.stream.write_all(&frame).await.and(self.stream.flush().await) };
        timeout_at(deadline, writing).await.map_err(|_| self.silence())?.map_err(unavailable)
    }

    /// The answer to the oldest request. Nothing is lost if this is dropped.
    pub async fn receive<R: Request>(&mut self) -> Result<R::Response, Error> {
        let &(id, version, deadline) = self.awaited.front().ok_or_else(|| invalid("nothing has been asked"))?;
        let mut frame = loop {
            match (&self.inbound[..]).try_get_u32().map(|length| length as usize) {
                Ok(length) if length > MAX_RESPONSE_BYTES => {
                    return Err(invalid(format!("{length} bytes in one answer")));
                }
                Ok(length) if self.inbound.len() >= LENGTH_BYTES + length => {
                    self.inbound.advance(LENGTH_BYTES);
                    break self.inbound.split_to(length).freeze();
                }
                _ => self.inbound.reserve(READ_BYTES),
            }
            let read = timeout_at(deadline, self.stream.read_buf(&mut self.inbound)).await;
            if read.map_err(|_| self.silence())?.map_err(unavailable)? == 0 {
                return Err(unavailable("the broker closed the connection"));
            }
        };
        self.awaited.pop_front();
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).map_err(invalid)?;
        if header.correlation_id != id {
            return Err(invalid(format!("request {} was answered before request {id}", header.correlation_id)));
        }
        R::Response::decode(&mut frame, version).map_err(invalid)
    }

    fn silence(&mut self) -> Error {
        self.fell_silent = true;
        unavailable(format!("no answer within {PATIENCE:?}"))
    }
}
