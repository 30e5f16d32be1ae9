//! The HTTP/2 relay, on the `h2` crate. Each of the client's streams becomes a stream of ours to the server.

mod exchange;
mod incoming_body;
mod outgoing_body;
mod upstream;

use std::sync::Arc;

use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use http::Request;

use self::{
    exchange::Http2Exchange,
    upstream::{CONNECTION_WINDOW, Http2Upstream, MAX_HEADER_BYTES, STREAM_WINDOW},
};
use crate::{exchange::Caller, net::stream::MaybeTlsStream};

/// How many streams a client may open and cancel before we have looked at them. Past that, `h2` ends its connection.
const MAX_CANCELLED_UNSEEN: usize = 1000;

pub async fn serve(caller: Caller, client: MaybeTlsStream, server: MaybeTlsStream) {
    let upstream = Arc::new(Http2Upstream::new(caller));
    let caller = &upstream.caller;
    let server_limit = match upstream.start(server).await {
        Ok(sender) => sender.current_max_send_streams(),
        Err(error) => return caller.proxy.turn_away(&std::io::Error::other(error), Some(caller.address)),
    };
    let mut builder = h2::server::Builder::new();
    builder
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_pending_accept_reset_streams(MAX_CANCELLED_UNSEEN);
    // A client that knows the limit opens another connection, where its streams would otherwise wait here.
    if let Ok(limit @ 1..) = u32::try_from(server_limit) {
        builder.max_concurrent_streams(limit);
    }
    let Ok(mut connection) = builder.handshake(client).await else { return };
    let mut closing = std::pin::pin!(async {
        tokio::select! {
            _ = upstream.closed() => {}
            () = caller.proxy.draining.cancelled() => {}
            () = caller.proxy.hand_back.until_due(caller.address) => {}
        }
    });
    let mut is_closing = false;
    loop {
        tokio::select! {
            biased;
            accepted = connection.accept() => match accepted {
                Some(Ok((request, respond))) => serve_stream(&upstream, request, respond),
                _ => return,
            },
            // The client's streams go on to their ends, and it takes new ones to a new connection.
            () = &mut closing, if !is_closing => {
                is_closing = true;
                connection.graceful_shutdown();
            }
        }
    }
}

fn serve_stream(upstream: &Arc<Http2Upstream>, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
    // Boxed, so that it is not copied each time that its task is moved.
    let mut exchange = Box::new(Http2Exchange::new(upstream.clone(), request, respond));
    let upstream = upstream.clone();
    tokio::spawn(async move { crate::exchange::serve(&upstream.caller, &mut *exchange).await });
}
