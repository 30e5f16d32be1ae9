//! The HTTP/1.1 relay. It serves a connection from its first byte to its last, and passes messages on as the bytes that
//! they came in, unless a fault changes them.
//!
//! It is our own because a library takes each message apart and puts it together again. That costs twice the CPU, and
//! loses what the library has no place for, such as interim responses and unannounced trailers.

mod connection;
mod download;
mod exchange;
mod heads;
mod upload;

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
    time::Duration,
};

use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::http1::{Parsed, RequestHead, RequestHeadError};
use tokio::time::timeout;

use self::{
    connection::{Http1Connection, NextAction},
    exchange::Http1Exchange,
};
use crate::{
    exchange::Caller,
    net::peer::{Peer, tunnel},
};

/// How long a client that has closed its sending side still gets what the server sends.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a client's bytes are thrown away after its last response. Closing with some unread would reset the
/// connection, and could take that response from it.
const LINGER: Duration = Duration::from_secs(2);

pub async fn serve(caller: &Caller, client: Peer, server: Peer) {
    let mut connection = Http1Connection::new(caller, client, server);
    let mut draining = pin!(caller.proxy.draining.cancelled());
    let last = loop {
        let request = match next_request(&mut connection, draining.as_mut()).await {
            Ok(request) => request,
            Err(last) => break last,
        };
        let mut exchange = Http1Exchange::new(&mut connection, request);
        crate::exchange::serve(caller, &mut exchange).await;
        match exchange.finish().await {
            NextAction::Request => {}
            last => break last,
        }
    };
    Box::pin(finish(connection, last)).await;
}

/// Waits for the head of the client's next request, or for a reason that there will be none.
async fn next_request(
    connection: &mut Http1Connection<'_>,
    mut draining: Pin<&mut impl Future>,
) -> Result<RequestHead, NextAction> {
    loop {
        if !connection.client.input.is_empty() {
            match RequestHead::parse(&connection.client.input) {
                Parsed::Complete(head) => return Ok(head),
                Parsed::Partial => {}
                Parsed::Invalid(RequestHeadError::Unreadable) => {
                    return Err(NextAction::Tunnel(Some(UnreadReason::InvalidHttp)));
                }
                Parsed::Invalid(RequestHeadError::Ambiguous(why)) => return Err(NextAction::Refuse(why)),
            }
        }
        poll_fn(|cx| {
            let is_between_requests = connection.client.input.trim_ascii().is_empty();
            match connection.client.poll_fill(cx) {
                Poll::Ready(Ok(true)) => return Poll::Ready(Ok(())),
                // What to make of half a request is for the server to say.
                Poll::Ready(Ok(false)) if !is_between_requests => return Poll::Ready(Err(NextAction::Tunnel(None))),
                Poll::Ready(_) => return Poll::Ready(Err(NextAction::Abort)),
                Poll::Pending => {}
            }
            let is_over = connection.poll_server_hung_up(cx).is_ready()
                || (is_between_requests && draining.as_mut().poll(cx).is_ready());
            if is_over { Poll::Ready(Err(NextAction::Close)) } else { Poll::Pending }
        })
        .await?;
    }
}

async fn finish(mut connection: Http1Connection<'_>, last: NextAction) {
    let caller = connection.caller;
    match last {
        NextAction::Tunnel(unread) => {
            if let Some(why) = unread {
                caller.note_unread(why);
            }
            if connection.server.is_none() && connection.dial().await.is_err() {
                return;
            }
            if let Some(server) = &mut connection.server {
                tunnel(&mut connection.client, server).await;
            }
        }
        NextAction::HalfClosed => {
            if let Some(server) = &mut connection.server {
                let rest = timeout(HALF_CLOSED_TIMEOUT, tunnel(&mut connection.client, server));
                caller.proxy.draining.run_until_cancelled(rest).await;
            }
        }
        NextAction::Refuse(why) => {
            connection.server = None;
            connection.client.queue(heads::bad_request(why));
            close_and_linger(connection.client).await;
        }
        NextAction::Close | NextAction::Linger => {
            let Http1Connection { mut client, server, .. } = connection;
            drop(server);
            let may_still_be_sending = last == NextAction::Linger || !client.input.is_empty();
            if may_still_be_sending {
                close_and_linger(client).await;
            } else {
                _ = timeout(LINGER, client.shut_down()).await;
            }
        }
        NextAction::Abort | NextAction::Request => {}
    }
}

/// Closes our side, and then throws away what the client sends until it closes too, or `LINGER` has passed.
async fn close_and_linger(mut client: Peer) {
    let closing = async {
        client.shut_down().await?;
        while poll_fn(|cx| client.poll_fill(cx)).await? {
            client.input.consume(client.input.len());
        }
        std::io::Result::Ok(())
    };
    _ = timeout(LINGER, closing).await;
}
