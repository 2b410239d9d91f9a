//! A connection, with or without TLS.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// What is written may wait in a buffer until it is flushed.
#[derive(Debug)]
pub struct Stream(Kind);

#[derive(Debug)]
enum Kind {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

macro_rules! on_inner {
    ($stream:expr, $method:ident($($argument:expr),*)) => {
        match &mut $stream.0 {
            Kind::Plain(inner) => Pin::new(inner).$method($($argument),*),
            Kind::Tls(inner) => Pin::new(&mut **inner).$method($($argument),*),
        }
    };
}

impl Stream {
    pub(crate) fn secured(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self(Kind::Tls(Box::new(stream.into())))
    }

    /// For its options.
    pub fn socket(&mut self) -> &mut TcpStream {
        match &mut self.0 {
            Kind::Plain(socket) => socket,
            Kind::Tls(stream) => stream.get_mut().0,
        }
    }

    /// Has the runtime that calls this watch the socket from now on.
    pub fn adopt(&mut self) -> io::Result<()> {
        let socket = self.socket();
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Self {
        Self(Kind::Plain(socket))
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(match ready!(on_inner!(self, poll_read(cx, buffer))) {
            // Few peers end TLS in form. Every protocol here has lengths, and so notices a cut by itself.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome,
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        on_inner!(self, poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        on_inner!(self, poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_inner!(self, poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_inner!(self, poll_shutdown(cx))
    }
}

impl tonic::transport::server::Connected for Stream {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}
