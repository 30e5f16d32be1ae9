//! A request's body on its way to the server.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use mcpfault_wire::{
    buffer::MemoryBudget,
    http1::{BodyParser, Framing, RequestHead, write_chunk_size, write_last_chunk},
    model::RequestCopy,
};

use crate::{
    exchange::RequestBodyError,
    net::{peer::Peer, read_buffer::PooledBuffer},
};

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// A larger body is sent from where it is, and not copied to go out with its head.
const SMALL_BODY_BYTES: usize = 16 << 10;

pub struct Upload {
    body: BodyParser,
    framing: Framing,
    /// What was read of the body before it was decided to forward it: the part that fit the budget, and then the part
    /// that did not.
    buffered: [Bytes; 2],
    /// Whether any of the body was read in that way. Chunks are then made anew, since their framing has not been kept.
    was_read: bool,
    /// Whether we, and not the server, have told the client to go on.
    pub said_continue: bool,
    /// Whether all of it has been written to the server, and not just read from the client.
    pub is_sent: bool,
    pub error: Option<UploadError>,
    /// It gets the body as that goes out.
    pub copy: Option<Box<RequestCopy>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum UploadError {
    ClientLeft,
    Malformed,
    /// The server takes no more of the request, though it may still have answered.
    ServerStoppedReading,
}

impl Upload {
    pub fn new(framing: Framing) -> Upload {
        Upload {
            body: BodyParser::of_request(framing),
            framing,
            buffered: Default::default(),
            was_read: false,
            said_continue: false,
            is_sent: false,
            error: None,
            copy: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.body.has_ended()
    }

    pub async fn read(
        &mut self,
        client: &mut Peer,
        request: &RequestHead,
        budget: &Arc<MemoryBudget>,
    ) -> Result<Bytes, RequestBodyError> {
        let length = if let Framing::Length(length) = self.framing { length } else { 0 };
        if length > budget.max_message() as u64 {
            return Err(RequestBodyError::TooLarge);
        }
        self.was_read = true;
        let mut buffer = budget.buffer_for(length);
        let mut overflow = Vec::new();
        loop {
            let keep = |data: &[u8]| {
                if !overflow.is_empty() || !buffer.push(data) {
                    overflow.extend_from_slice(data);
                }
            };
            let Ok(taken) = self.body.take(&client.input, keep) else { return Err(self.fail(UploadError::Malformed)) };
            client.input.consume(taken);
            if self.has_ended() || !overflow.is_empty() {
                break;
            }
            if request.expects_continue && !self.said_continue {
                self.said_continue = true;
                client.write(CONTINUE);
            }
            let has_more = poll_fn(|cx| {
                ready!(client.poll_flush(cx))?;
                client.poll_fill(cx)
            });
            if !has_more.await.unwrap_or(false) {
                return Err(self.fail(UploadError::ClientLeft));
            }
        }
        let is_whole = overflow.is_empty();
        self.buffered = [buffer.take(), overflow.into()];
        if is_whole { Ok(self.buffered[0].clone()) } else { Err(RequestBodyError::TooLarge) }
    }

    /// Sends the server `head`, and with it as much of the body as there is.
    pub fn start(&mut self, mut head: PooledBuffer, instead: Option<Bytes>, client: &mut Peer, server: &mut Peer) {
        let buffered = std::mem::take(&mut self.buffered);
        let is_chunked = self.framing == Framing::Chunked && instead.is_none();
        let in_hand = match instead {
            Some(instead) => [instead, Bytes::new()],
            None => buffered,
        };
        let out = &mut head;
        for data in in_hand.into_iter().filter(|data| !data.is_empty()) {
            if let Some(copy) = &mut self.copy {
                copy.push(&data);
            }
            if is_chunked {
                write_chunk_size(data.len(), out);
            }
            if data.len() <= SMALL_BODY_BYTES {
                out.extend_from_slice(&data);
            } else {
                server.queue(Bytes::copy_from_slice(out));
                server.queue(data);
                out.clear();
            }
            if is_chunked {
                out.extend_from_slice(b"\r\n");
            }
        }
        if !self.has_ended() {
            self.take_from(client, out);
        } else if is_chunked {
            write_last_chunk(self.body.trailers(), out);
        }
        if self.error.is_none() {
            server.write(out);
        }
    }

    /// Ready once all of it has gone to the server, or there is a `error`.
    pub fn poll_rest(&mut self, cx: &mut Context, client: &mut Peer, server: &mut Peer) -> Poll<()> {
        while self.error.is_none() {
            if ready!(server.poll_flush(cx)).is_err() {
                self.error = Some(UploadError::ServerStoppedReading);
            } else if self.has_ended() {
                self.is_sent = true;
                break;
            } else if !client.input.is_empty() {
                let mut out = PooledBuffer::borrow_from_pool();
                self.take_from(client, &mut out);
                if self.error.is_none() {
                    server.write(&out);
                }
            } else if !ready!(client.poll_fill(cx)).unwrap_or(false) {
                self.error = Some(UploadError::ClientLeft);
            }
        }
        Poll::Ready(())
    }

    /// Moves what the client has sent of the body to `out`, framed as the server is to get it.
    fn take_from(&mut self, client: &mut Peer, out: &mut Vec<u8>) {
        let is_chunked_anew = self.was_read && self.framing == Framing::Chunked;
        let taken = self.body.take(&client.input, |data| {
            if let Some(copy) = &mut self.copy {
                copy.push(data);
            }
            if is_chunked_anew {
                write_chunk_size(data.len(), out);
                out.extend_from_slice(data);
                out.extend_from_slice(b"\r\n");
            }
        });
        let Ok(taken) = taken else {
            self.error = Some(UploadError::Malformed);
            return;
        };
        if !is_chunked_anew {
            out.extend_from_slice(&client.input[..taken]);
        } else if self.has_ended() {
            write_last_chunk(self.body.trailers(), out);
        }
        client.input.consume(taken);
    }

    fn fail(&mut self, error: UploadError) -> RequestBodyError {
        self.error = Some(error);
        RequestBodyError::Broken
    }
}
