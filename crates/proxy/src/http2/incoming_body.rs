//! A body that we receive on a stream.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http::HeaderMap;

pub struct IncomingBody {
    stream: RecvStream,
    pub trailers: Option<Box<HeaderMap>>,
    pub has_ended: bool,
    /// Whether the stream ended with its head, and so has no body.
    pub is_empty: bool,
}

impl IncomingBody {
    pub fn new(stream: RecvStream) -> IncomingBody {
        let is_empty = stream.is_end_stream();
        IncomingBody { has_ended: is_empty, is_empty, stream, trailers: None }
    }

    /// The data may be empty if it is the last.
    pub fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<Bytes, h2::Error>> {
        if self.has_ended {
            return Poll::Ready(Ok(Bytes::new()));
        }
        let Some(data) = ready!(self.stream.poll_data(cx)).transpose()? else {
            self.trailers = ready!(self.stream.poll_trailers(cx))?.map(Box::new);
            self.has_ended = true;
            return Poll::Ready(Ok(Bytes::new()));
        };
        _ = self.stream.flow_control().release_capacity(data.len());
        self.has_ended = self.stream.is_end_stream();
        Poll::Ready(Ok(data))
    }
}
