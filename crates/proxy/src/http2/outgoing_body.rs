//! A body that we send on a stream, no faster than the other end takes it.

use std::{
    collections::VecDeque,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::SendStream;
use http::HeaderMap;

/// The stream has been reset, or its connection has gone.
pub struct Closed;

pub struct OutgoingBody {
    pub stream: SendStream<Bytes>,
    waiting: VecDeque<Bytes>,
    state: SendState,
}

enum SendState {
    Open,
    /// It ends after the data that waits, with these trailers if any.
    Ending(Option<Box<HeaderMap>>),
    Ended,
}

impl OutgoingBody {
    /// `has_ended` says that the stream ended with its head.
    pub fn new(stream: SendStream<Bytes>, has_ended: bool) -> OutgoingBody {
        OutgoingBody {
            stream,
            waiting: VecDeque::new(),
            state: if has_ended { SendState::Ended } else { SendState::Open },
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, SendState::Open)
    }

    pub fn send(&mut self, data: Bytes) {
        if self.is_open() && !data.is_empty() {
            self.waiting.push_back(data);
        }
    }

    pub fn end(&mut self, trailers: Option<Box<HeaderMap>>) {
        if self.is_open() {
            self.state = SendState::Ending(trailers);
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Closed>> {
        while !self.waiting.is_empty() {
            ready!(self.poll_room(cx))?;
            let data = self.waiting.pop_front().unwrap_or_default();
            let is_last = self.waiting.is_empty() && matches!(self.state, SendState::Ending(None));
            if is_last {
                self.state = SendState::Ended;
            }
            self.stream.send_data(data, is_last).map_err(|_| Closed)?;
        }
        let SendState::Ending(trailers) = &mut self.state else { return Poll::Ready(Ok(())) };
        let sent = match trailers.take() {
            Some(trailers) => self.stream.send_trailers(*trailers),
            None => self.stream.send_data(Bytes::new(), true),
        };
        self.state = SendState::Ended;
        Poll::Ready(sent.map_err(|_| Closed))
    }

    /// Waits for the stream's window to open. Without this `h2` would buffer any amount of data.
    fn poll_room(&mut self, cx: &mut Context) -> Poll<Result<(), Closed>> {
        self.stream.reserve_capacity(1);
        while self.stream.capacity() == 0 {
            ready!(self.stream.poll_capacity(cx)).and_then(Result::ok).ok_or(Closed)?;
        }
        Poll::Ready(Ok(()))
    }
}
