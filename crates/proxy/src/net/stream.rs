//! A connection, with or without TLS.

use std::{
    io::{IoSlice, Result},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::TlsStream;

use super::read_buffer::ReadBuffer;

/// A TCP connection that reads ahead, since TLS and HTTP/2 would otherwise take a large reply a few kilobytes at a
/// time.
pub struct Socket {
    pub tcp: TcpStream,
    pub ahead: ReadBuffer,
}

impl Socket {
    pub fn new(tcp: TcpStream) -> Socket {
        Socket { tcp, ahead: ReadBuffer::default() }
    }

    /// Makes its close a reset, which is the nearest that an accepted connection can come to being refused.
    pub fn reset(&self) {
        _ = SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        let Socket { tcp, ahead } = self.get_mut();
        if ahead.is_empty() {
            ready!(tcp.poll_read_ready(cx))?;
            ready!(ahead.poll_fill(cx, tcp))?;
        }
        let length = ahead.len().min(buffer.remaining());
        buffer.put_slice(&ahead[..length]);
        ahead.consume(length);
        Poll::Ready(Ok(()))
    }
}

pub enum MaybeTlsStream {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

impl MaybeTlsStream {
    pub fn socket(&self) -> &Socket {
        match self {
            MaybeTlsStream::Plain(socket) => socket,
            MaybeTlsStream::Tls(tls) => tls.get_ref().0,
        }
    }
}

impl AsyncRead for MaybeTlsStream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        match self.get_mut() {
            MaybeTlsStream::Plain(socket) => Pin::new(socket).poll_read(cx, buffer),
            MaybeTlsStream::Tls(tls) => Pin::new(tls).poll_read(cx, buffer),
        }
    }
}

trait HasWriter {
    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)>;
}

impl HasWriter for Socket {
    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(&mut self.tcp)
    }
}

impl HasWriter for MaybeTlsStream {
    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self {
            MaybeTlsStream::Plain(socket) => socket.writer(),
            MaybeTlsStream::Tls(tls) => Pin::new(&mut **tls),
        }
    }
}

macro_rules! write_to_writer {
    ($name:ident) => {
        impl AsyncWrite for $name {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
                self.get_mut().writer().poll_write(cx, bytes)
            }

            fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context, slices: &[IoSlice]) -> Poll<Result<usize>> {
                self.get_mut().writer().poll_write_vectored(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<()>> {
                self.get_mut().writer().poll_flush(cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<()>> {
                self.get_mut().writer().poll_shutdown(cx)
            }
        }
    };
}

write_to_writer!(Socket);
write_to_writer!(MaybeTlsStream);
