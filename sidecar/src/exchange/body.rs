//! The one body type that goes through the proxy, in both directions.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderMap, header};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use mcpfault_wire::buffer::Budget;
use tokio::time::{Sleep, sleep};

use super::watcher::Watcher;
use crate::BoxError;

/// hyper drops what it has not yet written when a body fails. This pause lets those bytes out first.
const FLUSH_PAUSE: Duration = Duration::from_millis(2);

/// Bytes in hand, then whatever is still to come.
#[derive(Default)]
pub struct Body {
    ready: [Bytes; 2],
    rest: Rest,
    watcher: Watcher,
}

#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Incoming(Incoming),
    Stream(BoxStream<'static, Result<Frame<Bytes>, BoxError>>),
    Trailers(Box<HeaderMap>),
    Failing(Pin<Box<Sleep>>, Option<BoxError>),
}

/// A body that has been read to its end.
pub struct Whole {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
}

/// A body that could not be, which relays just as it came.
pub enum NotWhole {
    TooLarge(Body),
    Broken(Body),
}

impl Body {
    pub fn stream(frames: impl Stream<Item = Result<Frame<Bytes>, BoxError>> + Send + 'static) -> Body {
        Body { rest: Rest::Stream(frames.boxed()), ..Body::default() }
    }

    /// These bytes, and then a broken connection.
    pub fn failing(data: Bytes, error: BoxError) -> Body {
        Body {
            ready: [data, Bytes::new()],
            rest: Rest::Failing(Box::pin(sleep(FLUSH_PAUSE)), Some(error)),
            watcher: Watcher::Done,
        }
    }

    /// A body in place of the one that `headers` described.
    pub fn replacing(headers: &mut HeaderMap, data: Bytes) -> Body {
        forget_body(headers);
        headers.remove(header::TRANSFER_ENCODING);
        headers.insert(header::CONTENT_LENGTH, data.len().into());
        Whole { data, trailers: None }.into()
    }

    pub fn watched(body: Incoming, watcher: Watcher) -> Body {
        Body { watcher, ..body.into() }
    }

    pub async fn read(body: Incoming, budget: &Arc<Budget>) -> Result<Whole, NotWhole> {
        let mut body = Body::from(body);
        let length = http_body::Body::size_hint(&body).lower();
        if length > budget.max_message() as u64 {
            return Err(NotWhole::TooLarge(body));
        }
        let (mut buffer, mut trailers) = (budget.buffer_for(length), None);
        while let Some(frame) = body.frame().await {
            match frame.map(Frame::into_data) {
                Ok(Ok(data)) if buffer.push(&data) => {}
                Ok(Ok(data)) => return Err(NotWhole::TooLarge(Body { ready: [buffer.take(), data], ..body })),
                Ok(Err(frame)) => trailers = frame.into_trailers().ok().map(Box::new),
                Err(error) => return Err(NotWhole::Broken(Body::failing(buffer.take(), error))),
            }
        }
        Ok(Whole { data: buffer.take(), trailers })
    }

    fn poll_rest(&mut self, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = match &mut self.rest {
            Rest::Incoming(body) => {
                ready!(http_body::Body::poll_frame(Pin::new(body), cx)).map(|frame| frame.map_err(Into::into))
            }
            Rest::Stream(frames) => ready!(frames.poll_next_unpin(cx)),
            Rest::Failing(pause, error) => return pause.as_mut().poll(cx).map(|()| error.take().map(Err)),
            Rest::Nothing | Rest::Trailers(_) => {
                let Rest::Trailers(trailers) = std::mem::take(&mut self.rest) else { return Poll::Ready(None) };
                Some(Ok(Frame::trailers(*trailers)))
            }
        };
        self.watch(&frame);
        match frame {
            Some(Err(error)) => {
                self.rest = Body::failing(Bytes::new(), error).rest;
                self.poll_rest(cx)
            }
            Some(frame) => Poll::Ready(Some(frame)),
            None => {
                self.rest = Rest::Nothing;
                Poll::Ready(None)
            }
        }
    }

    fn watch(&mut self, frame: &Option<Result<Frame<Bytes>, BoxError>>) {
        let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        data.inspect(|data| self.watcher.read(data));
        if data.is_none() || http_body::Body::is_end_stream(self) {
            self.watcher.end(!matches!(frame, Some(Err(_))));
        }
    }
}

/// Removes the headers that describe a body's exact bytes.
pub fn forget_body(headers: &mut HeaderMap) {
    for name in ["content-length", "content-encoding", "content-md5", "content-digest", "repr-digest", "digest", "etag"]
    {
        headers.remove(name);
    }
}

impl From<Incoming> for Body {
    fn from(body: Incoming) -> Body {
        Body { rest: Rest::Incoming(body), ..Body::default() }
    }
}

impl From<Whole> for Body {
    fn from(whole: Whole) -> Body {
        Body {
            ready: [whole.data, Bytes::new()],
            rest: whole.trailers.map_or(Rest::Nothing, Rest::Trailers),
            watcher: Watcher::Done,
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.ready.iter_mut().find(|bytes| !bytes.is_empty()) {
            Some(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            None => self.poll_rest(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ready.iter().all(Bytes::is_empty)
            && match &self.rest {
                Rest::Nothing => true,
                Rest::Incoming(body) => body.is_end_stream(),
                _ => false,
            }
    }

    /// Exact only for a body that is relayed as it comes. Otherwise the headers say how it is framed.
    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            Rest::Incoming(body) if self.ready.iter().all(Bytes::is_empty) => body.size_hint(),
            _ => SizeHint::default(),
        }
    }
}
