//! Our connection to the server, which all the streams of a client's connection share.

use std::{future::poll_fn, pin::Pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use h2::client::SendRequest;
use http::{Request, header::CONTENT_LENGTH};
use mcpfault_wire::client::Client;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use crate::{
    exchange::Caller,
    net::{BoxError, HttpVersion, route::HttpBackchannel, stream::MaybeTlsStream},
};

/// How much either side may send on a stream ahead of what has been passed on.
pub const STREAM_WINDOW: u32 = 256 << 10;
/// So large that streams which nobody reads cannot use it up, and stall the others.
pub const CONNECTION_WINDOW: u32 = 1 << 30;
/// Stands for the server's limit on streams until it has said what that is.
const LIMIT_UNKNOWN: usize = usize::MAX - 1;
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(1);
/// Far above what servers accept, so that any refusal is the server's own.
pub const MAX_HEADER_BYTES: u32 = 1 << 20;

pub struct Http2Upstream {
    pub caller: Caller,
    sender: Mutex<Option<SendRequest<Bytes>>>,
    closed: Arc<Notify>,
    /// The client of the latest request that was read.
    known_client: Mutex<Option<Arc<Client>>>,
}

impl Http2Upstream {
    pub fn new(caller: Caller) -> Http2Upstream {
        Http2Upstream { caller, sender: Mutex::default(), closed: Arc::default(), known_client: Mutex::default() }
    }

    pub async fn start(&self, server: MaybeTlsStream) -> Result<SendRequest<Bytes>, BoxError> {
        let handshake = h2::client::Builder::new()
            .enable_push(false)
            .initial_max_send_streams(LIMIT_UNKNOWN)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(server);
        let (sender, mut connection) = handshake.await?;
        let settings = poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
            Poll::Ready(_) => Poll::Ready(Err("the server closed the connection")),
            Poll::Pending if connection.max_concurrent_send_streams() == LIMIT_UNKNOWN => Poll::Pending,
            Poll::Pending => Poll::Ready(Ok(())),
        });
        timeout(SETTINGS_TIMEOUT, settings).await.unwrap_or(Ok(()))?;
        let closed = self.closed.clone();
        tokio::spawn(async move {
            _ = connection.await;
            closed.notify_one();
        });
        *self.sender.lock() = Some(sender.clone());
        Ok(sender)
    }

    /// A connection that takes a new stream. If the server has closed ours, that is a new one.
    pub async fn sender(&self) -> Result<SendRequest<Bytes>, BoxError> {
        let existing = self.sender.lock().clone();
        if let Some(existing) = existing
            && let Ok(ready) = existing.ready().await
        {
            return Ok(ready);
        }
        Box::pin(async { self.start(self.caller.route.connect(HttpVersion::Two).await?).await }).await
    }

    /// Requests that differ only in their length share one `Client`.
    pub fn client(&self, request: &Request<()>) -> Arc<Client> {
        let is_the_same = |client: &Client| {
            let backchannel: Option<&HttpBackchannel> = client.transport.downcast_ref();
            backchannel.is_some_and(|backchannel| backchannel.uri.as_ref() == Some(request.uri()))
                && client.headers.iter().eq(headers_but_length(request))
        };
        let make = || {
            let url = request.uri().path_and_query().map_or("", |url| url.as_str());
            let backchannel = HttpBackchannel {
                route: self.caller.route.clone(),
                http: HttpVersion::Two,
                uri: Some(request.uri().clone()),
            };
            Arc::new(Client::new(
                self.caller.address,
                url.into(),
                headers_but_length(request).collect(),
                Arc::new(backchannel),
            ))
        };
        let mut known = self.known_client.lock();
        known.take_if(|client| !is_the_same(client));
        known.get_or_insert_with(make).clone()
    }

    /// Returns when the server has closed a connection of ours.
    pub async fn closed(&self) {
        self.closed.notified().await;
    }
}

fn headers_but_length(request: &Request<()>) -> impl Iterator<Item = (&str, &[u8])> {
    let headers = request.headers().iter().filter(|(name, _)| *name != CONTENT_LENGTH);
    headers.map(|(name, value)| (name.as_str(), value.as_bytes()))
}
