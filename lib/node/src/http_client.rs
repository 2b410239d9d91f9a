//! One HTTP/1.1 request over a connection of its own.

use std::io;

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;

use crate::Dialer;

/// The largest body that is read.
pub const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// Sends a request, whose URI is a path, to `host:port`. Follows no redirect, and sets no deadline on the answer.
pub async fn send(dialer: &Dialer, address: &str, mut request: Request<Bytes>) -> io::Result<Response<Bytes>> {
    request.headers_mut().insert(header::HOST, address.parse().map_err(io::Error::other)?);
    if let Some(token) = dialer.token() {
        request
            .headers_mut()
            .insert(header::AUTHORIZATION, format!("Bearer {token}").parse().map_err(io::Error::other)?);
    }
    let stream = TokioIo::new(dialer.open(address).await?);
    // An answer that is passed on keeps the spelling of its headers, which Java's admin client depends on.
    let handshake = hyper::client::conn::http1::Builder::new().preserve_header_case(true).handshake(stream);
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let exchange = async move {
        let (head, body) = sender.send_request(request.map(Full::new)).await.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(io::Error::other)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    // A failure of the connection reaches the exchange too.
    tokio::join!(exchange, connection).0
}
