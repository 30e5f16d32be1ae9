//! Our connection to the server, which all the streams of a client's connection share.

use std::sync::Arc;

use bytes::Bytes;
use h2::client::SendRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    exchange::Caller,
    net::{BoxError, Http, stream::Stream},
};

/// How much either side may send ahead of what has been passed on.
pub const STREAM_WINDOW: u32 = 1 << 20;
pub const CONNECTION_WINDOW: u32 = 4 << 20;
/// Far above what servers accept, so that any refusal is the server's own.
pub const MAX_HEADER_BYTES: u32 = 1 << 20;

pub struct Upstream {
    pub caller: Caller,
    sender: Mutex<Option<SendRequest<Bytes>>>,
    closed: Arc<Notify>,
}

impl Upstream {
    pub fn new(caller: Caller) -> Upstream {
        Upstream { caller, sender: Mutex::default(), closed: Arc::default() }
    }

    pub async fn start(&self, server: Stream) -> Result<SendRequest<Bytes>, BoxError> {
        let handshake = h2::client::Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(server);
        let (sender, connection) = handshake.await?;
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
        Box::pin(async { self.start(self.caller.route.connect(Http::Two).await?).await }).await
    }

    /// Returns when the server has closed a connection of ours.
    pub async fn closed(&self) {
        self.closed.notified().await;
    }
}
