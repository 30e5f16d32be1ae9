//! One end of a relay: what it has sent that has yet to be passed on, and what it has yet to be sent.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsStream;

use super::{
    read_buffer::ReadBuffer,
    stream::{MaybeTlsStream, Socket},
};

const MAX_SLICES: usize = 32;
/// TLS gives one record at a time. Records that have come are gathered up to this size, to be passed on in one write.
const GATHERED_BYTES: usize = 96 << 10;

pub struct Peer {
    stream: MaybeTlsStream,
    pub input: ReadBuffer,
    /// Whether it has closed its sending side.
    pub has_closed: bool,
    output: VecDeque<Bytes>,
    /// Whether TLS may hold bytes that it has yet to send.
    needs_flush: bool,
}

impl Peer {
    pub fn new(mut stream: MaybeTlsStream) -> Peer {
        let input = match &mut stream {
            MaybeTlsStream::Plain(socket) => std::mem::take(&mut socket.ahead),
            MaybeTlsStream::Tls(_) => ReadBuffer::default(),
        };
        Peer { stream, input, has_closed: false, output: VecDeque::new(), needs_flush: false }
    }

    /// Adds to `input`. False once the peer has closed.
    pub fn poll_fill(&mut self, cx: &mut Context) -> Poll<io::Result<bool>> {
        if self.has_closed {
            return Poll::Ready(Ok(false));
        }
        let read = match &mut self.stream {
            MaybeTlsStream::Plain(socket) => {
                if socket.tcp.poll_read_ready(cx)?.is_pending() {
                    self.input.shrink();
                    return Poll::Pending;
                }
                ready!(self.input.poll_fill(cx, &mut socket.tcp))
            }
            MaybeTlsStream::Tls(tls) => {
                let first = ready!(self.input.poll_fill(cx, tls));
                while self.input.len() < GATHERED_BYTES && has_unread_records(tls) {
                    if !matches!(self.input.poll_fill(cx, tls), Poll::Ready(Ok(1..))) {
                        break;
                    }
                }
                first
            }
        };
        self.has_closed = !matches!(read, Ok(1..));
        Poll::Ready(match read {
            // Many peers close TLS without saying so first. HTTP's own framing shows whether anything was cut off.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|length| length > 0),
        })
    }

    /// Whether it has sent anything, or closed, as far as is known without waiting.
    pub fn has_sent_or_closed(&mut self) -> bool {
        !self.input.is_empty() || self.poll_fill(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    /// Sends what can be sent now, and keeps a copy of the rest for `poll_flush`, which also reports any error.
    pub fn write(&mut self, mut bytes: &[u8]) {
        if self.output.is_empty() && !bytes.is_empty() {
            self.needs_flush = matches!(self.stream, MaybeTlsStream::Tls(_));
            let written = Pin::new(&mut self.stream).poll_write(&mut Context::from_waker(Waker::noop()), bytes);
            if let Poll::Ready(Ok(length)) = written {
                bytes = &bytes[length..];
            }
        }
        if !bytes.is_empty() {
            self.queue(Bytes::copy_from_slice(bytes));
        }
    }

    /// Leaves the bytes for `poll_flush`.
    pub fn queue(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.output.push_back(bytes);
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            self.needs_flush = true;
            let slices: Vec<_> = self.output.iter().take(MAX_SLICES).map(|bytes| IoSlice::new(bytes)).collect();
            let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, &slices))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.forget_written(written);
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Says that we have no more to send.
    pub async fn shut_down(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.stream.shutdown().await
    }

    pub fn reset(&self) {
        self.stream.socket().reset();
    }

    fn forget_written(&mut self, mut written: usize) {
        while let Some(first) = self.output.front_mut() {
            if first.len() > written {
                return first.advance(written);
            }
            written -= first.len();
            self.output.pop_front();
        }
    }
}

/// Whether more can be read without waiting for the socket.
fn has_unread_records(tls: &TlsStream<Socket>) -> bool {
    let (socket, session) = tls.get_ref();
    !session.wants_read() || !socket.ahead.is_empty()
}

/// Passes bytes both ways, and each end's close on to the other, until both have closed. An error resets both.
pub async fn tunnel(client: &mut Peer, server: &mut Peer) {
    let (mut request_ended, mut response_ended) = (false, false);
    let passed: io::Result<()> = poll_fn(|cx| {
        request_ended = request_ended || poll_pass(cx, client, server)?.is_ready();
        response_ended = response_ended || poll_pass(cx, server, client)?.is_ready();
        if request_ended && response_ended { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await;
    if passed.is_err() {
        client.reset();
        server.reset();
    }
}

fn poll_pass(cx: &mut Context, from: &mut Peer, to: &mut Peer) -> Poll<io::Result<()>> {
    loop {
        to.write(&from.input);
        from.input.consume(from.input.len());
        ready!(to.poll_flush(cx))?;
        if !ready!(from.poll_fill(cx))? {
            // It fails if that end has gone already, and what it sent before is still to be passed on.
            return Pin::new(&mut to.stream).poll_shutdown(cx).map(|_| Ok(()));
        }
    }
}
