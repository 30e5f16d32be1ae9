//! One request and its response on an HTTP/1.1 connection.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    buffer::MemoryBudget,
    client::Client,
    http1::{Framing, Parsed, RequestHead, ResponseHead, Verb, response_header, write_chunk_size, write_last_chunk},
    model::RequestCopy,
};

use super::{
    connection::{Http1Connection, NextAction},
    download::Download,
    heads,
    upload::{Upload, UploadError},
};
use crate::{
    exchange::{
        BodyEnd, BodyPart, BodyWatcher, HttpTransport, OutgoingHead, PeerGone, RequestBodyError, ResponseSummary,
    },
    net::read_buffer::PooledBuffer,
};

/// While it waits for a response, a client's next requests are read this far, to see whether it has closed after them.
const MAX_PIPELINED_BYTES: usize = 16 << 10;

pub struct Http1Exchange<'a, 'c> {
    connection: &'a mut Http1Connection<'c>,
    request: RequestHead,
    upload: Upload,
    is_forwarded: bool,
    download: Option<Download>,
    progress: ResponseProgress,
    /// Whether the head that the client got says that the connection ends with this response.
    closes: bool,
}

/// How far the client's response has got.
#[derive(Clone, Copy, PartialEq)]
enum ResponseProgress {
    NotBegun,
    /// The server's bytes are going out as they come.
    Relaying,
    Relayed,
    /// A body of our own framing is going out.
    Sending(Framing),
    Sent,
    /// The connection is to be closed, with no more of the response.
    Cut,
    /// The connection is to be reset, since an orderly close would pass for the end of the body.
    Reset,
}

impl<'a, 'c> Http1Exchange<'a, 'c> {
    pub fn new(connection: &'a mut Http1Connection<'c>, request: RequestHead) -> Http1Exchange<'a, 'c> {
        connection.take_head(&request);
        let upload = Upload::new(request.framing);
        Http1Exchange {
            connection,
            closes: request.closes,
            request,
            upload,
            is_forwarded: false,
            download: None,
            progress: ResponseProgress::NotBegun,
        }
    }

    /// Leaves the connection ready for whatever comes next, and says what that is.
    pub async fn finish(&mut self) -> NextAction {
        match self.progress {
            ResponseProgress::Relayed if self.download.as_ref().is_some_and(|download| download.head.switches) => {
                return NextAction::Tunnel(Some(UnreadReason::Upgraded));
            }
            ResponseProgress::Relayed => {}
            ResponseProgress::Sent => self.resync_or_drop_server(),
            ResponseProgress::NotBegun if self.upload.error == Some(UploadError::Malformed) => {
                return NextAction::Refuse("a chunk is malformed");
            }
            ResponseProgress::NotBegun | ResponseProgress::Relaying if self.may_be_half_closed() => {
                return NextAction::HalfClosed;
            }
            ResponseProgress::Reset | ResponseProgress::Sending(Framing::UntilClose) => {
                self.connection.client.reset();
                return NextAction::Abort;
            }
            ResponseProgress::NotBegun
            | ResponseProgress::Relaying
            | ResponseProgress::Sending(_)
            | ResponseProgress::Cut => return NextAction::Abort,
        }
        if self.is_forwarded && !self.upload.is_sent {
            Box::pin(self.finish_upload()).await;
        }
        if !self.upload.has_ended() {
            NextAction::Linger
        } else if self.closes {
            NextAction::Close
        } else {
            NextAction::Request
        }
    }

    /// Whether the client has stopped sending, and the rest of the exchange could go on just as it would without us.
    fn may_be_half_closed(&self) -> bool {
        let is_as_it_came = !self.connection.has_diverged && self.download.as_ref().is_none_or(Download::is_untouched);
        self.is_forwarded
            && is_as_it_came
            && self.connection.client.has_closed
            && self.upload.error != Some(UploadError::Malformed)
    }

    /// Lets the server's connection go, unless it has said all that it had to and will take another request.
    fn resync_or_drop_server(&mut self) {
        if !self.is_forwarded {
            return;
        }
        let Some(server) = &mut self.connection.server else { return };
        let is_in_step =
            self.download.as_mut().is_some_and(|download| !download.head.closes && download.skip_rest(server));
        if !is_in_step {
            self.connection.server = None;
        }
    }

    /// Sends the rest of the request to a server that has answered before it had all of it.
    async fn finish_upload(&mut self) {
        let Http1Connection { client, server: Some(server), .. } = &mut *self.connection else { return };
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
    async fn read_from_server(&mut self) -> Result<bool, PeerGone> {
        poll_fn(|cx| {
            if self.poll_flush(cx)?.is_ready() {
                let server = self.connection.server.as_mut().ok_or(PeerGone::Server)?;
                if let Poll::Ready(read) = server.poll_fill(cx) {
                    return Poll::Ready(read.map_err(|_| PeerGone::Server));
                }
            }
            self.poll_client_left(cx).map(|()| Err(PeerGone::Client))
        })
        .await
    }

    /// Sends the client all that is queued for it. False if that fails.
    async fn flush(&mut self) -> bool {
        poll_fn(|cx| {
            let flushed = self.poll_flush(cx);
            // A client may not read until it has sent the whole of its request.
            if flushed.is_pending()
                && self.is_forwarded
                && let Some(server) = &mut self.connection.server
            {
                _ = self.upload.poll_rest(cx, &mut self.connection.client, server);
            }
            flushed.map(|flushed| flushed.is_ok())
        })
        .await
    }

    /// Passes on interim responses, until the server's input begins with the head of the final one.
    fn find_final_head(&mut self) -> Parsed<ResponseHead> {
        let Http1Connection { client, server: Some(server), .. } = &mut *self.connection else {
            return Parsed::Invalid(());
        };
        loop {
            match ResponseHead::parse(&server.input, self.request.verb) {
                Parsed::Complete(head) if head.is_interim() => {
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

    /// Whether this is to be the connection's last response, so that the client connects anew.
    fn is_handed_back(&self) -> bool {
        let Http1Connection { caller, client, .. } = &*self.connection;
        let has_sent_another = || self.upload.has_ended() && !client.input.trim_ascii().is_empty();
        caller.proxy.hand_back.is_due(caller.address) && !has_sent_another()
    }

    /// The client gets whatever came in place of a response, and then the connection ends.
    async fn give_up_on_server(&mut self) -> PeerGone {
        if let Some(server) = self.connection.server.take() {
            self.connection.client.write(&server.input);
        }
        self.progress = ResponseProgress::Cut;
        self.flush().await;
        PeerGone::Server
    }
}

impl HttpTransport for Http1Exchange<'_, '_> {
    fn verb(&self) -> Verb {
        self.request.verb
    }

    fn client(&mut self) -> Arc<Client> {
        self.connection.client()
    }

    async fn read_request(&mut self, budget: &Arc<MemoryBudget>) -> Result<Bytes, RequestBodyError> {
        self.upload.read(&mut self.connection.client, &self.request, budget).await
    }

    fn copy_request(&mut self, copy: RequestCopy) {
        self.upload.copy = Some(Box::new(copy));
    }

    fn take_request_copy(&mut self) -> Option<RequestCopy> {
        self.upload.copy.take().map(|copy| *copy)
    }

    fn diverge(&mut self) {
        self.connection.has_diverged = true;
    }

    async fn forward(&mut self, instead: Option<Bytes>) -> Result<ResponseSummary, PeerGone> {
        // The server may have closed while the request waited here, where it would have had the request in time.
        if self.connection.server.as_mut().is_none_or(|server| server.has_sent_or_closed()) {
            self.connection.dial().await.map_err(|_| PeerGone::Server)?;
        }
        {
            let Http1Connection { client, server, head, host_rewrite, .. } = &mut *self.connection;
            let mut out = PooledBuffer::borrow_from_pool();
            heads::request(head, &self.request, host_rewrite.as_ref(), instead.as_ref().map(Bytes::len), &mut out);
            self.upload.start(out, instead, client, server.as_mut().ok_or(PeerGone::Server)?);
        }
        self.is_forwarded = true;
        let mut head = loop {
            match self.read_from_server().await {
                Ok(true) => {}
                Ok(false) | Err(PeerGone::Server) => return Err(Box::pin(self.give_up_on_server()).await),
                Err(PeerGone::Client) => return Err(PeerGone::Client),
            }
            match self.find_final_head() {
                Parsed::Complete(head) => break head,
                Parsed::Partial => {}
                Parsed::Invalid(()) => return Err(Box::pin(self.give_up_on_server()).await),
            }
        };
        self.connection.rewrite_location(&mut head);
        self.connection.rewrite_challenge(&mut head);
        if self.is_handed_back() {
            self.connection.make_last(&mut head);
        }
        let length = if let Framing::Length(length) = head.framing { Some(length) } else { None };
        let response = ResponseSummary { status: head.status, format: head.format, encoding: head.encoding, length };
        self.download = Some(Download::new(head));
        Ok(response)
    }

    fn response_header(&self, name: &str) -> Option<String> {
        response_header(&self.connection.server.as_ref()?.input, name)
    }

    async fn relay(&mut self, watcher: &mut impl BodyWatcher) {
        let Some(head) = self.download.as_ref().map(|download| &download.head) else { return };
        let is_until_close = head.framing == Framing::UntilClose;
        // The server's input still begins with the head, which goes out with the first of the body.
        let mut body_at = head.length;
        self.closes |= head.closes;
        self.progress = ResponseProgress::Relaying;
        let progress = loop {
            let Http1Connection { client, server: Some(server), .. } = &mut *self.connection else { return };
            let Some(Download { body, .. }) = &mut self.download else { return };
            let taken = body.take(&server.input[body_at..], |data| watcher.data(data));
            let has_ended = body.has_ended();
            if has_ended {
                watcher.end(BodyEnd::Whole);
            }
            let length = taken.map_or(server.input.len(), |taken| body_at + taken);
            client.write(&server.input[..length]);
            server.input.consume(length);
            body_at = 0;
            if has_ended {
                break ResponseProgress::Relayed;
            }
            if taken.is_err() {
                break ResponseProgress::Cut;
            }
            match self.read_from_server().await {
                Ok(true) => {}
                Ok(false) if is_until_close => {
                    watcher.end(BodyEnd::Whole);
                    break ResponseProgress::Relayed;
                }
                Err(PeerGone::Server) if is_until_close => break ResponseProgress::Reset,
                Ok(false) | Err(PeerGone::Server) => break ResponseProgress::Cut,
                Err(PeerGone::Client) => return,
            }
        };
        if progress != ResponseProgress::Relayed {
            watcher.end(BodyEnd::Cut);
        }
        self.progress = if self.flush().await { progress } else { ResponseProgress::Cut };
    }

    fn poll_response(&mut self, cx: &mut Context) -> Poll<BodyPart> {
        match (&mut self.download, &mut self.connection.server) {
            (Some(download), Some(server)) => download.poll_part(cx, server),
            _ => Poll::Ready(BodyPart::BrokenOff),
        }
    }

    fn begin(&mut self, head: OutgoingHead) {
        let server_head = match (&mut self.download, &mut self.connection.server) {
            (Some(download), Some(server)) => Some((download.head_bytes(server), download.head.clone())),
            _ => None,
        };
        let (bytes, framing) = match (head, server_head) {
            (OutgoingHead::AsItCame, Some((bytes, head))) => {
                self.closes |= head.closes;
                (bytes, head.framing)
            }
            (OutgoingHead::Changed { content_type, length }, Some((bytes, head))) => {
                let framing = framing_for(length, self.request.is_http_1_0 || head.is_http_1_0);
                self.closes |= head.closes;
                (heads::changed(&bytes, content_type, head.framing, framing), framing)
            }
            (OutgoingHead::Own { status, headers, length }, _) => {
                let framing = framing_for(length, self.request.is_http_1_0);
                self.closes |= self.request.is_http_1_0 || (!self.is_forwarded && !self.upload.has_ended());
                self.closes |= self.is_handed_back();
                (heads::own(status, &headers, framing, self.closes), framing)
            }
            (OutgoingHead::AsItCame | OutgoingHead::Changed { .. }, None) => return,
        };
        self.closes |= framing == Framing::UntilClose;
        self.connection.client.queue(bytes);
        self.progress = ResponseProgress::Sending(framing);
    }

    fn send(&mut self, data: Bytes) {
        if data.is_empty() || self.request.verb == Verb::Head {
            return;
        }
        let client = &mut self.connection.client;
        match self.progress {
            ResponseProgress::Sending(Framing::Chunked) => {
                let mut opening = Vec::new();
                write_chunk_size(data.len(), &mut opening);
                client.queue(opening.into());
                client.queue(data);
                client.queue(Bytes::from_static(b"\r\n"));
            }
            ResponseProgress::Sending(_) => client.queue(data),
            _ => {}
        }
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), PeerGone>> {
        self.connection.client.poll_flush(cx).map_err(|_| PeerGone::Client)
    }

    fn poll_client_left(&mut self, cx: &mut Context) -> Poll<()> {
        let Http1Connection { client, server, .. } = &mut *self.connection;
        if self.is_forwarded
            && let Some(server) = server
        {
            ready!(self.upload.poll_rest(cx, client, server));
        }
        if matches!(self.upload.error, Some(UploadError::ClientLeft | UploadError::Malformed)) {
            return Poll::Ready(());
        }
        while client.input.len() < MAX_PIPELINED_BYTES {
            match ready!(client.poll_fill(cx)) {
                Ok(true) => {}
                // A client that has sent more requests before it closed is waiting for their answers.
                Ok(false) if !client.input.trim_ascii().is_empty() => break,
                Ok(false) | Err(_) => return Poll::Ready(()),
            }
        }
        Poll::Pending
    }

    async fn end(&mut self, end: BodyEnd) {
        let ResponseProgress::Sending(framing) = self.progress else { return };
        if end == BodyEnd::Whole && framing == Framing::Chunked {
            let mut last = Vec::new();
            write_last_chunk(self.download.as_ref().map_or(&[], |download| download.body.trailers()), &mut last);
            self.connection.client.queue(last.into());
        }
        let is_flushed = self.flush().await;
        self.progress = match end {
            BodyEnd::Whole if is_flushed => ResponseProgress::Sent,
            _ if framing == Framing::UntilClose => ResponseProgress::Reset,
            _ => ResponseProgress::Cut,
        };
    }
}

/// How to frame a body of this length, or of unknown length. HTTP/1.0 has no chunks.
fn framing_for(length: Option<usize>, is_http_1_0: bool) -> Framing {
    match length {
        Some(length) => Framing::Length(length as u64),
        None if is_http_1_0 => Framing::UntilClose,
        None => Framing::Chunked,
    }
}
