//! A response's body on its way from the server.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use mcpfault_wire::http1::{BodyParser, ResponseHead};

use crate::{exchange::BodyPart, net::peer::Peer};

pub struct Download {
    pub head: ResponseHead,
    pub body: BodyParser,
    /// The head's bytes, once they have been taken out of the server's input to get at the body.
    head_bytes: Option<Bytes>,
    is_broken: bool,
}

impl Download {
    /// The head is at the start of the server's input.
    pub fn new(head: ResponseHead) -> Download {
        Download { body: BodyParser::of_response(head.framing), head, head_bytes: None, is_broken: false }
    }

    /// Whether the server's input has been left as it came, so that it can still be passed on unread.
    pub fn is_untouched(&self) -> bool {
        self.head_bytes.is_none()
    }

    pub fn head_bytes(&mut self, server: &mut Peer) -> Bytes {
        let take = || {
            let bytes = Bytes::copy_from_slice(&server.input[..self.head.length]);
            server.input.consume(bytes.len());
            bytes
        };
        self.head_bytes.get_or_insert_with(take).clone()
    }

    pub fn poll_part(&mut self, cx: &mut Context, server: &mut Peer) -> Poll<BodyPart> {
        if self.is_untouched() {
            self.head_bytes(server);
        }
        while !self.is_broken {
            let mut data = Vec::new();
            match self.body.take(&server.input, |more| data.extend_from_slice(more)) {
                Ok(taken) => server.input.consume(taken),
                Err(_) => self.is_broken = true,
            }
            if self.body.has_ended() {
                return Poll::Ready(BodyPart::Last(data.into()));
            }
            if !data.is_empty() {
                return Poll::Ready(BodyPart::Data(data.into()));
            }
            if self.is_broken {
                break;
            }
            self.is_broken = match ready!(server.poll_fill(cx)) {
                Ok(true) => false,
                // The server has closed, which is the proper end of some bodies.
                Ok(false) => !self.body.close(),
                Err(_) => true,
            };
        }
        Poll::Ready(BodyPart::BrokenOff)
    }

    /// Throws away what has come of the body. True if that was all of it, so that the connection is in step again.
    pub fn skip_rest(&mut self, server: &mut Peer) -> bool {
        if self.body.has_ended() && !self.is_untouched() {
            return true;
        }
        self.head_bytes(server);
        let Ok(taken) = self.body.take(&server.input, |_| {}) else { return false };
        server.input.consume(taken);
        self.body.has_ended() && !self.is_broken
    }
}
