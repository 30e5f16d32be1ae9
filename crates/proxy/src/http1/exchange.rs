//! One request and its response on an HTTP/1.1 connection.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    buffer::Budget,
    client::Client,
    http1::{Framing, Parsed, RequestHead, ResponseHead, Verb, chunk_opening, last_chunk, response_header},
};

use super::{
    connection::{Connection, Next},
    download::Download,
    heads,
    upload::{Problem, Upload},
};
use crate::{
    exchange::{End, Gone, Head, NotWhole, Part, Response, Transport, Watch},
    net::input::Scratch,
};

/// While it waits for a response, a client's next requests are read this far, to see whether it has closed after them.
const MAX_PIPELINED_BYTES: usize = 16 << 10;

pub struct Exchange<'a, 'c> {
    connection: &'a mut Connection<'c>,
    request: RequestHead,
    upload: Upload,
    is_forwarded: bool,
    download: Option<Download>,
    answer: Answer,
    /// Whether the head that the client got says that the connection ends with this response.
    closes: bool,
}

/// How far the client's response has got.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    NotBegun,
    /// The server's bytes are going out as they come.
    Relaying,
    Relayed,
    /// A body of our own framing is going out.
    Sending(Framing),
    Sent,
    /// The connection is to be closed, with no more of the response.
    Cut,
    /// The same with a reset, where an orderly close would pass for the end of the body.
    Reset,
}

impl<'a, 'c> Exchange<'a, 'c> {
    pub fn new(connection: &'a mut Connection<'c>, request: RequestHead) -> Exchange<'a, 'c> {
        connection.take_head(&request);
        let upload = Upload::new(request.framing);
        Exchange {
            connection,
            closes: request.closes,
            request,
            upload,
            is_forwarded: false,
            download: None,
            answer: Answer::NotBegun,
        }
    }

    /// Leaves the connection ready for whatever comes next, and says what that is.
    pub async fn finish(&mut self) -> Next {
        match self.answer {
            Answer::Relayed if self.download.as_ref().is_some_and(|download| download.head.switches) => {
                return Next::Tunnel(Some(Unread::Upgraded));
            }
            Answer::Relayed => {}
            Answer::Sent => self.bring_server_in_step(),
            Answer::NotBegun if self.upload.problem == Some(Problem::Malformed) => {
                return Next::Refuse("a chunk is malformed");
            }
            Answer::NotBegun | Answer::Relaying if self.may_be_half_closed() => return Next::HalfClosed,
            Answer::Reset | Answer::Sending(Framing::UntilClose) => {
                self.connection.client.reset();
                return Next::Abort;
            }
            Answer::NotBegun | Answer::Relaying | Answer::Sending(_) | Answer::Cut => return Next::Abort,
        }
        if self.is_forwarded && !self.upload.is_sent {
            Box::pin(self.finish_upload()).await;
        }
        if !self.upload.has_ended() {
            Next::Linger
        } else if self.closes {
            Next::Close
        } else {
            Next::Request
        }
    }

    /// Whether the client has stopped sending, and the rest of the exchange could go on just as it would without us.
    fn may_be_half_closed(&self) -> bool {
        let is_as_it_came = !self.connection.has_diverged && self.download.as_ref().is_none_or(Download::is_untouched);
        self.is_forwarded
            && is_as_it_came
            && self.connection.client.has_closed
            && self.upload.problem != Some(Problem::Malformed)
    }

    /// Lets the server's connection go, unless it has said all that it had to and will take another request.
    fn bring_server_in_step(&mut self) {
        let (Some(server), true) = (&mut self.connection.server, self.is_forwarded) else { return };
        let is_in_step =
            self.download.as_mut().is_some_and(|download| !download.head.closes && download.skip_rest(server));
        if !is_in_step {
            self.connection.server = None;
        }
    }

    /// For a server that has answered before it had the whole request.
    async fn finish_upload(&mut self) {
        let Connection { client, server: Some(server), .. } = &mut *self.connection else { return };
        poll_fn(|cx| match self.upload.poll_rest(cx, client, server) {
            Poll::Pending => server.poll_fill(cx).map(drop),
            ended => ended,
        })
        .await;
        if !self.upload.is_sent {
            self.closes = true;
        }
    }

    /// Waits until the client has what it was sent, and the server has sent more. False if the server has closed instead.
    async fn hear_from_server(&mut self) -> Result<bool, Gone> {
        poll_fn(|cx| {
            if self.poll_flush(cx)?.is_ready() {
                let server = self.connection.server.as_mut().ok_or(Gone::Server)?;
                if let Poll::Ready(read) = server.poll_fill(cx) {
                    return Poll::Ready(read.map_err(|_| Gone::Server));
                }
            }
            self.poll_client_left(cx).map(|()| Err(Gone::Client))
        })
        .await
    }

    /// False if the client cannot be sent it.
    async fn flush(&mut self) -> bool {
        poll_fn(|cx| {
            let flushed = self.poll_flush(cx);
            // A client may not read until it has sent the whole of its request.
            if let (true, Some(server)) = (flushed.is_pending() && self.is_forwarded, &mut self.connection.server) {
                _ = self.upload.poll_rest(cx, &mut self.connection.client, server);
            }
            flushed.map(|flushed| flushed.is_ok())
        })
        .await
    }

    /// Passes on interim responses, until the server's input begins with the head of the final one.
    fn find_final_head(&mut self) -> Parsed<ResponseHead> {
        let Connection { client, server: Some(server), .. } = &mut *self.connection else { return Parsed::Unfit(()) };
        loop {
            match ResponseHead::parse(&server.input, self.request.verb) {
                Parsed::Whole(head) if head.is_interim() => {
                    let client_has_it = head.status == 100 && std::mem::take(&mut self.upload.said_continue);
                    if !client_has_it {
                        client.write(&server.input[..head.length]);
                    }
                    server.input.consume(head.length);
                }
                parsed => return parsed,
            }
        }
    }

    /// In a local run, has a redirect to the server lead to the proxy.
    fn lead_back(&mut self, head: &mut ResponseHead) -> Option<()> {
        let place = head.location.take()?;
        let (server, renaming) = self.connection.server.as_mut().zip(self.connection.renaming.as_ref())?;
        let moved =
            self.connection.caller.route.through_proxy(&server.input[place.clone()], renaming.proxy.as_str())?;
        head.length = head.length + moved.len() - place.len();
        server.input.replace(place, moved.as_bytes());
        Some(())
    }

    /// The same for where a client is told to look, to sign in.
    fn lead_challenge_back(&mut self, head: &mut ResponseHead) -> Option<()> {
        let (server, renaming) = self.connection.server.as_mut().zip(self.connection.renaming.as_ref())?;
        let route = &self.connection.caller.route;
        let changed = route.challenge_through_proxy(head.status, &server.input[..head.length], renaming)?;
        server.input.replace(0..head.length, changed.as_bytes());
        head.length = changed.len();
        Some(())
    }

    /// Whether this is to be the connection's last response, so that the client connects anew.
    fn is_handed_back(&self) -> bool {
        let Connection { caller, client, .. } = &*self.connection;
        let has_sent_another = || self.upload.has_ended() && !client.input.trim_ascii().is_empty();
        caller.proxy.hand_back.is_due(caller.address) && !has_sent_another()
    }

    /// Has the server's head say so.
    fn make_last(&mut self, head: &mut ResponseHead) {
        let Some(server) = self.connection.server.as_mut().filter(|_| !head.closes && !head.switches) else { return };
        let last = heads::last(&server.input[..head.length]);
        server.input.replace(0..head.length, &last);
        head.length = last.len();
        head.closes = true;
    }

    /// The client gets whatever came in place of a response, and then the connection ends.
    async fn give_up_on_server(&mut self) -> Gone {
        if let Some(server) = self.connection.server.take() {
            self.connection.client.write(&server.input);
        }
        self.answer = Answer::Cut;
        self.flush().await;
        Gone::Server
    }

    /// How a body of this length, or of none that is known, is framed for this client.
    fn framing_for(&self, length: Option<usize>, can_be_chunked: bool) -> Framing {
        match length {
            Some(length) => Framing::Length(length as u64),
            None if can_be_chunked && !self.request.is_http_1_0 => Framing::Chunked,
            None => Framing::UntilClose,
        }
    }
}

impl Transport for Exchange<'_, '_> {
    fn verb(&self) -> Verb {
        self.request.verb
    }

    fn client(&mut self) -> Arc<Client> {
        self.connection.client()
    }

    async fn read_request(&mut self, budget: &Arc<Budget>) -> Result<Bytes, NotWhole> {
        self.upload.read(&mut self.connection.client, &self.request, budget).await
    }

    fn diverge(&mut self) {
        self.connection.has_diverged = true;
    }

    async fn forward(&mut self, instead: Option<Bytes>) -> Result<Response, Gone> {
        // The server may have closed while the request waited here, where it would have had the request in time.
        if self.connection.server.as_mut().is_none_or(|server| server.has_spoken_or_closed()) {
            self.connection.dial().await.map_err(|_| Gone::Server)?;
        }
        {
            let Connection { client, server, head, renaming, .. } = &mut *self.connection;
            let mut out = Scratch::lend();
            heads::request(head, &self.request, renaming.as_ref(), instead.as_ref().map(Bytes::len), &mut out);
            self.upload.start(out, instead, client, server.as_mut().ok_or(Gone::Server)?);
        }
        self.is_forwarded = true;
        let mut head = loop {
            match self.hear_from_server().await {
                Ok(true) => {}
                Ok(false) | Err(Gone::Server) => return Err(Box::pin(self.give_up_on_server()).await),
                Err(Gone::Client) => return Err(Gone::Client),
            }
            match self.find_final_head() {
                Parsed::Whole(head) => break head,
                Parsed::Partial => {}
                Parsed::Unfit(()) => return Err(Box::pin(self.give_up_on_server()).await),
            }
        };
        self.lead_back(&mut head);
        self.lead_challenge_back(&mut head);
        if self.is_handed_back() {
            self.make_last(&mut head);
        }
        let length = if let Framing::Length(length) = head.framing { Some(length) } else { None };
        let response = Response { status: head.status, format: head.format, encoding: head.encoding, length };
        self.download = Some(Download::new(head));
        Ok(response)
    }

    fn response_header(&self, name: &str) -> Option<String> {
        response_header(&self.connection.server.as_ref()?.input, name)
    }

    async fn relay(&mut self, watcher: &mut impl Watch) {
        let Some(head) = self.download.as_ref().map(|download| &download.head) else { return };
        let (mut body_at, is_until_close) = (head.length, head.framing == Framing::UntilClose);
        self.closes |= head.closes;
        self.answer = Answer::Relaying;
        let answer = loop {
            let Connection { client, server: Some(server), .. } = &mut *self.connection else { return };
            let Some(Download { body, .. }) = &mut self.download else { return };
            let taken = body.take(&server.input[body_at..], |data| watcher.data(data));
            let has_ended = body.has_ended();
            if has_ended {
                watcher.end(End::Whole);
            }
            let length = taken.map_or(server.input.len(), |taken| body_at + taken);
            client.write(&server.input[..length]);
            server.input.consume(length);
            body_at = 0;
            if has_ended {
                break Answer::Relayed;
            }
            if taken.is_err() {
                break Answer::Cut;
            }
            match self.hear_from_server().await {
                Ok(true) => {}
                Ok(false) if is_until_close => {
                    watcher.end(End::Whole);
                    break Answer::Relayed;
                }
                Err(Gone::Server) if is_until_close => break Answer::Reset,
                Ok(false) | Err(Gone::Server) => break Answer::Cut,
                Err(Gone::Client) => return,
            }
        };
        if answer != Answer::Relayed {
            watcher.end(End::Cut);
        }
        self.answer = if self.flush().await { answer } else { Answer::Cut };
    }

    fn poll_response(&mut self, cx: &mut Context) -> Poll<Part> {
        match (&mut self.download, &mut self.connection.server) {
            (Some(download), Some(server)) => download.poll_part(cx, server),
            _ => Poll::Ready(Part::BrokenOff),
        }
    }

    fn begin(&mut self, head: Head) {
        let servers = self.download.as_mut().zip(self.connection.server.as_mut());
        let servers = servers.map(|(download, server)| (download.head_bytes(server), download.head.clone()));
        let (bytes, framing) = match (head, servers) {
            (Head::AsItCame, Some((bytes, head))) => {
                self.closes |= head.closes;
                (bytes, head.framing)
            }
            (Head::Changed { content_type, length }, Some((bytes, head))) => {
                let framing = self.framing_for(length, !head.is_http_1_0);
                self.closes |= head.closes;
                (heads::changed(&bytes, content_type, head.framing, framing), framing)
            }
            (Head::Own { status, headers, length }, _) => {
                let framing = self.framing_for(length, true);
                self.closes |= self.request.is_http_1_0 || (!self.is_forwarded && !self.upload.has_ended());
                self.closes |= self.is_handed_back();
                (heads::own(status, &headers, framing, self.closes), framing)
            }
            (Head::AsItCame | Head::Changed { .. }, None) => return,
        };
        self.closes |= framing == Framing::UntilClose;
        self.connection.client.queue(bytes);
        self.answer = Answer::Sending(framing);
    }

    fn send(&mut self, data: Bytes) {
        let client = &mut self.connection.client;
        match self.answer {
            _ if data.is_empty() || self.request.verb == Verb::Head => {}
            Answer::Sending(Framing::Chunked) => {
                let mut opening = Vec::new();
                chunk_opening(data.len(), &mut opening);
                [opening.into(), data, Bytes::from_static(b"\r\n")].into_iter().for_each(|bytes| client.queue(bytes));
            }
            Answer::Sending(_) => client.queue(data),
            _ => {}
        }
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Gone>> {
        self.connection.client.poll_flush(cx).map_err(|_| Gone::Client)
    }

    fn poll_client_left(&mut self, cx: &mut Context) -> Poll<()> {
        let Connection { client, server, .. } = &mut *self.connection;
        if let Some(server) = server.as_mut().filter(|_| self.is_forwarded) {
            ready!(self.upload.poll_rest(cx, client, server));
        }
        if matches!(self.upload.problem, Some(Problem::ClientLeft | Problem::Malformed)) {
            return Poll::Ready(());
        }
        while client.input.len() < MAX_PIPELINED_BYTES {
            match ready!(client.poll_fill(cx)) {
                Ok(true) => {}
                // One that has sent more requests before it closed is waiting for their answers.
                Ok(false) if !client.input.trim_ascii().is_empty() => break,
                Ok(false) | Err(_) => return Poll::Ready(()),
            }
        }
        Poll::Pending
    }

    async fn end(&mut self, end: End) {
        let Answer::Sending(framing) = self.answer else { return };
        if end == End::Whole && framing == Framing::Chunked {
            let mut last = Vec::new();
            last_chunk(self.download.as_ref().map_or(&[], |download| download.body.trailers()), &mut last);
            self.connection.client.queue(last.into());
        }
        let is_flushed = self.flush().await;
        self.answer = match end {
            End::Whole if is_flushed => Answer::Sent,
            _ if framing == Framing::UntilClose => Answer::Reset,
            _ => Answer::Cut,
        };
    }
}
