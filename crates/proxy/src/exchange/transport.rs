//! What an exchange needs of its HTTP stack.

use std::{
    future::poll_fn,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    buffer::MemoryBudget,
    client::Client,
    encoding::{BodyFormat, Encoding},
    http1::Verb,
    model::RequestCopy,
};

use crate::{hub::Proxy, net::route::Route};

/// Whose connection this is, and where it goes.
pub struct Caller {
    pub proxy: Arc<Proxy>,
    pub address: IpAddr,
    pub route: Arc<Route>,
}

impl Caller {
    pub fn note_unread(&self, why: UnreadReason) {
        self.proxy.note_unread(why, self.address);
    }
}

/// Why a request's body was not read whole.
pub enum RequestBodyError {
    /// It can still be forwarded.
    TooLarge,
    Broken,
}

/// Which side has gone, so that there is no response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PeerGone {
    Client,
    Server,
}

/// The server's final response, as far as its head says.
#[derive(Clone, Copy)]
pub struct ResponseSummary {
    pub status: u16,
    pub format: BodyFormat,
    pub encoding: Result<Encoding, UnreadReason>,
    pub length: Option<u64>,
}

impl ResponseSummary {
    /// Whether it has a status that brings no JSON-RPC reply.
    pub fn is_refusal(&self) -> bool {
        self.status >= 300
    }
}

/// The next part of a response's body.
pub enum BodyPart {
    Data(Bytes),
    /// The last data, which may be empty.
    Last(Bytes),
    BrokenOff,
}

/// The head that the client gets. With no `length`, the body is a stream.
pub enum OutgoingHead {
    /// The server's, for the body that the server sent.
    AsItCame,
    /// The server's, for another body. A `content_type` takes the place of the server's.
    Changed { content_type: Option<&'static str>, length: Option<usize> },
    /// A head that the proxy makes itself.
    Own { status: u16, headers: Vec<(&'static str, String)>, length: Option<usize> },
}

/// How a response's body ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyEnd {
    Whole,
    /// The body is broken off, so that the client can tell that something is missing.
    Cut,
}

/// Reads a response's body as it goes by.
pub trait BodyWatcher: Send {
    fn data(&mut self, data: &[u8]);

    /// Called before the body's last bytes go out, so that a reply is on record before the client can act on it. It is
    /// not called if the client leaves first.
    fn end(&mut self, end: BodyEnd);
}

/// For a response that nobody reads.
impl BodyWatcher for () {
    fn data(&mut self, _: &[u8]) {}

    fn end(&mut self, _: BodyEnd) {}
}

/// One request and its response. An exchange that is dropped before its `end` is cut.
pub trait HttpTransport: Send {
    fn verb(&self) -> Verb;

    fn client(&mut self) -> Arc<Client>;

    fn read_request(
        &mut self,
        budget: &Arc<MemoryBudget>,
    ) -> impl Future<Output = Result<Bytes, RequestBodyError>> + Send;

    /// For a request that was too large to read: gives this copy each byte of its body that goes to the server.
    fn copy_request(&mut self, copy: RequestCopy);

    fn take_request_copy(&mut self) -> Option<RequestCopy>;

    /// Says that what the client and the server see of this exchange may differ.
    fn diverge(&mut self) {}

    /// Sends the server the request, with its own body or another, and waits for the final response. Interim ones are
    /// passed on.
    fn forward(&mut self, instead: Option<Bytes>) -> impl Future<Output = Result<ResponseSummary, PeerGone>> + Send;

    /// A header of the server's response. It must be asked for before any of the response is taken or passed on.
    fn response_header(&self, name: &str) -> Option<String>;

    /// Passes the server's whole response on as it comes.
    fn relay(&mut self, watcher: &mut impl BodyWatcher) -> impl Future<Output = ()> + Send;

    /// Takes the next part of the server's body, and does not pass it on.
    fn poll_response(&mut self, cx: &mut Context) -> Poll<BodyPart>;

    /// Begins the client's response, which `send` and `end` then continue.
    fn begin(&mut self, head: OutgoingHead);

    /// Queues data for the client. It goes out in `poll_flush` or `end`.
    fn send(&mut self, data: Bytes);

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), PeerGone>>;

    /// Ready once the client has left. Until then it passes on any more of the request's body.
    fn poll_client_left(&mut self, cx: &mut Context) -> Poll<()>;

    fn end(&mut self, end: BodyEnd) -> impl Future<Output = ()> + Send;
}

/// Waits until what was sent has gone out, and then for `poll`. None if the client leaves first.
pub async fn unless_client_leaves<T: HttpTransport, R>(
    transport: &mut T,
    mut poll: impl FnMut(&mut T, &mut Context) -> Poll<R>,
) -> Option<R> {
    poll_fn(|cx| {
        let outcome = match transport.poll_flush(cx) {
            Poll::Ready(Ok(())) => poll(transport, cx).map(Some),
            Poll::Ready(Err(_)) => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        };
        if outcome.is_ready() { outcome } else { transport.poll_client_left(cx).map(|()| None) }
    })
    .await
}

/// Passes on the rest of the server's body, once the head has gone out as it came.
pub async fn pass_rest<T: HttpTransport>(transport: &mut T, watcher: &mut impl BodyWatcher) {
    let end = loop {
        match unless_client_leaves(transport, T::poll_response).await {
            Some(BodyPart::Data(data)) => {
                watcher.data(&data);
                transport.send(data);
            }
            Some(BodyPart::Last(data)) => {
                watcher.data(&data);
                transport.send(data);
                break BodyEnd::Whole;
            }
            Some(BodyPart::BrokenOff) => break BodyEnd::Cut,
            None => return,
        }
    };
    watcher.end(end);
    transport.end(end).await;
}
