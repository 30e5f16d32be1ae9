//! The HTTP/2 relay, on the `h2` crate. Each of the client's streams becomes a stream of ours to the server.

mod exchange;
mod inflow;
mod outflow;
mod upstream;

use std::sync::Arc;

use self::{
    exchange::Exchange,
    upstream::{CONNECTION_WINDOW, MAX_HEADER_BYTES, STREAM_WINDOW, Upstream},
};
use crate::{exchange::Caller, net::stream::Stream};

pub async fn serve(caller: Caller, client: Stream, server: Stream) {
    let upstream = Arc::new(Upstream::new(caller));
    let caller = &upstream.caller;
    if let Err(error) = upstream.start(server).await {
        return caller.proxy.turn_away(&std::io::Error::other(error), Some(caller.address));
    }
    let handshake = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        .handshake(client);
    let Ok(mut connection) = handshake.await else { return };
    let mut closing = std::pin::pin!(caller.proxy.draining.run_until_cancelled(upstream.closed()));
    let mut is_closing = false;
    loop {
        tokio::select! {
                    biased;
                    accepted = connection.accept() => {
                        let Some(Ok((request, respond))) = accepted else { return };
                        // Boxed, so that it is not copied each time that its task is moved.
        let mut exchange = Box::new(Exchange::new(upstream.clone(), request, respond));
        let upstream = upstream.clone();
        tokio::spawn(async move { crate::exchange::serve(&upstream.caller, &mut *exchange).await });
                    }
                    // The client's streams go on to their ends, and it takes new ones to a new connection.
                    _ = &mut closing, if !is_closing => {
                        is_closing = true;
                        connection.graceful_shutdown();
                    }
                }
    }
}
