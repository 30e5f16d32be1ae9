//! The fast lane. Ordinary HTTP/1.1 POSTs that no fault touches go through as the bytes that they came in, which spares
//! them hyper's work of taking each message apart and putting it together again.
//!
//! A connection starts here. At its first request of any other kind it is handed to hyper, for good.

mod heads;
mod scratch;

use std::{io, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use mcpfault_wire::framing::Framing;
use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    time::timeout,
};

use self::{heads::Parsed, scratch::Scratch};
use super::{
    Connection, may_be_json,
    post::{self, Admitted},
    watcher::Watcher,
};

/// How long the rest of a request is waited for. The server may have something to say to its beginning.
const PATIENCE: Duration = Duration::from_millis(50);

enum Next {
    Request,
    /// With what has been read of the request.
    Hyper(Bytes),
    Close,
}

struct Lane<'a> {
    connection: &'a Arc<Connection>,
    from_client: ReadHalf<'a>,
    to_server: WriteHalf<'a>,
    back: WayBack<'a>,
}

struct WayBack<'a> {
    connection: &'a Arc<Connection>,
    from_server: ReadHalf<'a>,
    to_client: WriteHalf<'a>,
    /// In a local run: what the client calls the proxy.
    proxy: Vec<u8>,
}

/// Returns the bytes for hyper to begin with, or None if the connection is over.
pub async fn serve(
    connection: &Arc<Connection>,
    client: &mut TcpStream,
    server: &mut TcpStream,
    opening: Bytes,
) -> Option<Bytes> {
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let back = WayBack { connection, from_server, to_client, proxy: Vec::new() };
    let mut lane = Lane { connection, from_client, to_server, back };
    let (mut draining, mut request) = (pin!(connection.sidecar.draining.cancelled()), Scratch::new());
    request.extend_from_slice(&{ opening });
    loop {
        match lane.exchange(request).await.ok()? {
            Next::Request => {}
            Next::Hyper(bytes) => return Some(bytes),
            Next::Close => return None,
        }
        request = tokio::select! {
            biased;
            last_words = Scratch::receive(&mut lane.back.from_server) => {
                drop(lane.back.to_client.write_all(&last_words.ok()??).await);
                return None;
            }
            request = Scratch::receive(&mut lane.from_client) => request.ok()??,
            () = &mut draining => return None,
        };
    }
}

impl Lane<'_> {
    async fn exchange(&mut self, mut request: Scratch) -> io::Result<Next> {
        let (connection, upstream) = (self.connection, &self.connection.upstream);
        let hand_over = |request: &Scratch| Ok(Next::Hyper(Bytes::copy_from_slice(request)));
        let (post, run) = loop {
            let run = connection.sidecar.run.load_full();
            match heads::post(&request, run.is_some()) {
                Parsed::Whole(post) if !(post.has_origin && upstream.is_remote()) => break (post, run),
                Parsed::Whole(_) | Parsed::Unfit => return hand_over(&request),
                Parsed::Partial => {}
            }
            if !matches!(timeout(PATIENCE, self.from_client.read_buf(&mut *request)).await, Ok(Ok(1..))) {
                return hand_over(&request);
            }
        };
        let mut admitted = None;
        if let Some((run, parts)) =
            run.zip(post.parts).filter(|(run, parts)| run.covers(connection.source, &parts.headers))
        {
            let body = connection.sidecar.request_budget.copy(&request[post.body_at..]);
            let Some(body) = body.filter(|_| may_be_json(&parts.headers)) else { return hand_over(&request) };
            let read = tokio::select! {
                biased;
                read = Box::pin(post::admit(connection, run, &parts, body)) => read,
                () = closed(&mut self.from_client) => return Ok(Next::Close),
            };
            match read {
                Ok(plain) if plain.is_plain() => admitted.insert(plain).forwarded(),
                Ok(other) => {
                    *connection.admitted.lock() = Some(other);
                    return hand_over(&request);
                }
                Err(_) => return hand_over(&request),
            }
        }
        self.back.proxy.clear();
        if let Some(own_name) = upstream.own_name(&request[post.host.clone()]) {
            self.back.proxy.extend(request.splice(post.host, own_name.bytes()));
        }
        let sent = self.to_server.write_all(&{ request }).await;
        let mut watcher = Watcher::Done;
        let next = tokio::select! {
            biased;
            next = self.back.relay(&mut admitted, &mut watcher), if sent.is_ok() => next,
            () = closed(&mut self.from_client), if sent.is_ok() => return Ok(Next::Close),
            else => Ok(Next::Close),
        };
        admitted.into_iter().for_each(|admitted| admitted.failed());
        watcher.end(false);
        next
    }
}

impl WayBack<'_> {
    /// Relays one response. If the client has gone, its calls are dropped, as they are under hyper.
    async fn relay(&mut self, admitted: &mut Option<Box<Admitted>>, watcher: &mut Watcher) -> io::Result<Next> {
        let (mut framing, mut bytes, mut from) = {
            let Some((head, bytes)) = self.head(admitted.is_some()).await? else { return Ok(Next::Close) };
            let length = if let Framing::Length(length) = head.framing { length } else { 0 };
            if let Some(admitted) = admitted.take() {
                let pending = admitted.answered(self.connection, &head.headers);
                *watcher = Watcher::new(self.connection, (head.status, &head.headers, length), pending.calls);
            }
            (head.framing, bytes, head.body_at)
        };
        loop {
            let fits = framing.take(&bytes[from..], |data| watcher.read(data));
            if framing == Framing::DONE {
                watcher.end(true);
            }
            self.to_client.write_all(&{ bytes }).await.inspect_err(|_| *watcher = Watcher::Done)?;
            if !fits || framing == Framing::DONE {
                return Ok(if fits { Next::Request } else { Next::Close });
            }
            let more = Scratch::receive(&mut self.from_server).await;
            // An orderly close would pass for the end of such a body.
            if more.is_err() && framing == Framing::UntilClose {
                SockRef::from(self.to_client.as_ref()).set_linger(Some(Duration::ZERO))?;
            }
            let Some(more) = more? else {
                watcher.end(framing == Framing::UntilClose);
                return Ok(Next::Close);
            };
            (bytes, from) = (more, 0);
        }
    }

    /// The final response's head, and the bytes that begin with it. If none comes, the client has what came in its place.
    async fn head(&mut self, with_headers: bool) -> io::Result<Option<(heads::Response, Scratch)>> {
        let Some(mut bytes) = Scratch::receive(&mut self.from_server).await? else { return Ok(None) };
        loop {
            match heads::response(&bytes, with_headers) {
                Parsed::Whole(head) if head.status.is_informational() => {
                    self.to_client.write_all(&bytes[..head.body_at]).await?;
                    bytes.drain(..head.body_at);
                }
                Parsed::Whole(mut head) => {
                    self.lead_back(&mut head, &mut bytes);
                    return Ok(Some((head, bytes)));
                }
                Parsed::Partial if self.from_server.read_buf(&mut *bytes).await? > 0 => {}
                Parsed::Partial | Parsed::Unfit => return self.to_client.write_all(&bytes).await.map(|()| None),
            }
        }
    }

    /// In a local run, has a redirect to the server lead to the proxy.
    fn lead_back(&self, head: &mut heads::Response, bytes: &mut Vec<u8>) -> Option<()> {
        let place = head.location.take().filter(|_| !self.proxy.is_empty())?;
        let (url, proxy) = (str::from_utf8(&bytes[place.clone()]).ok()?, str::from_utf8(&self.proxy).ok()?);
        let moved = self.connection.upstream.through_proxy(url, proxy)?;
        head.body_at = head.body_at + moved.len() - place.len();
        bytes.splice(place, moved.bytes());
        Some(())
    }
}

/// Never returns if the client sends its next request early.
async fn closed(client: &mut ReadHalf<'_>) {
    if matches!(client.peek(&mut [0]).await, Ok(1..)) {
        std::future::pending().await
    }
}
