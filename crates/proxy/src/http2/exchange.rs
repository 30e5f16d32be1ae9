//! One request and its response on an HTTP/2 stream.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use h2::{
    Reason, RecvStream,
    client::{ResponseFuture, SendRequest},
    server::SendResponse,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, header, response};
use mcpfault_wire::{
    buffer::MemoryBudget,
    client::Client,
    encoding::{BODY_HEADERS, BodyFormat, Encoding},
    http1::Verb,
    model::RequestCopy,
};

use super::{incoming_body::IncomingBody, outgoing_body::OutgoingBody, upstream::Http2Upstream};
use crate::{
    exchange::{
        BodyEnd, BodyPart, BodyWatcher, HttpTransport, OutgoingHead, PeerGone, RequestBodyError, ResponseSummary,
        pass_rest,
    },
    net::route::HostRewrite,
};

/// `h2` drops what it has not yet written when a stream is reset. This pause lets those bytes out first.
const FLUSH_PAUSE: Duration = Duration::from_millis(2);

pub struct Http2Exchange {
    upstream: Arc<Http2Upstream>,
    verb: Verb,
    /// Its URL and headers are moved out when it is forwarded.
    request: Request<()>,
    from_client: IncomingBody,
    /// What was read of the request's body before it was decided to forward it: the part that fit the budget, and then
    /// the part that did not.
    buffered: [Bytes; 2],
    /// Whether we, and not the server, have told the client to go on.
    said_continue: bool,
    /// It gets the request's body as that goes out.
    copy: Option<Box<RequestCopy>>,
    to_server: Option<OutgoingBody>,
    /// The head of the server's response, until it has gone out.
    response: Option<response::Parts>,
    from_server: Option<IncomingBody>,
    respond: SendResponse<Bytes>,
    to_client: Option<OutgoingBody>,
    /// What the client's stream is reset with, if it does not end well.
    failure: Reason,
}

impl Http2Exchange {
    pub fn new(
        upstream: Arc<Http2Upstream>,
        request: Request<RecvStream>,
        respond: SendResponse<Bytes>,
    ) -> Http2Exchange {
        let (request, body) = request.into_parts();
        Http2Exchange {
            upstream,
            verb: Verb::of(request.method.as_str()),
            request: Request::from_parts(request, ()),
            from_client: IncomingBody::new(body),
            buffered: Default::default(),
            said_continue: false,
            copy: None,
            to_server: None,
            response: None,
            from_server: None,
            respond,
            to_client: None,
            failure: Reason::INTERNAL_ERROR,
        }
    }

    /// Passes on what has come of the request's body. Ready only if the client has broken it off.
    fn poll_upload(&mut self, cx: &mut Context) -> Poll<()> {
        let Some(to_server) = &mut self.to_server else { return Poll::Pending };
        loop {
            if self.from_client.has_ended {
                to_server.end(self.from_client.trailers.take());
            }
            // A server that takes no more may still answer.
            if ready!(to_server.poll_flush(cx)).is_err() || !to_server.is_open() {
                self.to_server = None;
                return Poll::Pending;
            }
            match ready!(self.from_client.poll_data(cx)) {
                Ok(data) => {
                    if let Some(copy) = &mut self.copy {
                        copy.push(&data);
                    }
                    to_server.send(data);
                }
                Err(_) => return Poll::Ready(()),
            }
        }
    }

    /// Sends the rest of the request to a server that has answered before it had all of it.
    fn poll_upload_ended(&mut self, cx: &mut Context) -> Poll<()> {
        let has_client_left = self.to_server.is_some() && self.poll_client_left(cx).is_ready();
        match &mut self.to_server {
            Some(to_server) if !has_client_left => to_server.stream.poll_reset(cx).map(drop),
            _ => Poll::Ready(()),
        }
    }

    fn poll_head(
        &mut self,
        cx: &mut Context,
        response: &mut ResponseFuture,
    ) -> Poll<Result<http::Response<RecvStream>, PeerGone>> {
        while let Poll::Ready(Some(Ok(interim))) = response.poll_informational(cx) {
            let client_has_it = interim.status() == StatusCode::CONTINUE && std::mem::take(&mut self.said_continue);
            if !client_has_it {
                _ = self.respond.send_informational(interim);
            }
        }
        match Pin::new(response).poll(cx) {
            Poll::Ready(response) => Poll::Ready(response.map_err(|error| self.server_failed(&error))),
            Poll::Pending => self.poll_client_left(cx).map(|()| Err(PeerGone::Client)),
        }
    }

    fn send_request(
        &mut self,
        mut sender: SendRequest<Bytes>,
        instead: Option<Bytes>,
    ) -> Result<(ResponseFuture, Option<Box<HostRewrite>>), PeerGone> {
        let (mut request, ()) = std::mem::take(&mut self.request).into_parts();
        let host_rewrite = self.upstream.caller.route.rename(&mut request.uri, &mut request.headers);
        let mut body = std::mem::take(&mut self.buffered);
        if let Some(instead) = instead {
            describe_body(&mut request.headers, Some(instead.len()));
            self.from_client.trailers = None;
            body = [instead, Bytes::new()];
        }
        let has_no_body =
            self.from_client.has_ended && self.from_client.trailers.is_none() && body.iter().all(Bytes::is_empty);
        let sent = sender.send_request(Request::from_parts(request, ()), has_no_body);
        let (response, stream) = sent.map_err(|error| self.server_failed(&error))?;
        let to_server = self.to_server.insert(OutgoingBody::new(stream, has_no_body));
        for data in body {
            if let Some(copy) = &mut self.copy {
                copy.push(&data);
            }
            to_server.send(data);
        }
        Ok((response, host_rewrite.map(Box::new)))
    }

    fn take_head(
        &mut self,
        response: http::Response<RecvStream>,
        host_rewrite: Option<&HostRewrite>,
    ) -> ResponseSummary {
        let (mut head, body) = response.into_parts();
        if let Some(host_rewrite) = host_rewrite {
            self.point_at_proxy(&mut head, host_rewrite);
        }
        let response = ResponseSummary {
            status: head.status.as_u16(),
            format: head
                .headers
                .get(header::CONTENT_TYPE)
                .map_or(BodyFormat::Other, |value| BodyFormat::of(value.as_bytes())),
            encoding: Encoding::of(head.headers.get_all(header::CONTENT_ENCODING).iter().map(HeaderValue::as_bytes)),
            length: content_length(&head.headers),
        };
        self.response = Some(head);
        self.from_server = Some(IncomingBody::new(body));
        response
    }

    /// In a local run, rewrites a redirect to the server, or a challenge to sign in, so that it leads to the proxy.
    fn point_at_proxy(&self, head: &mut response::Parts, host_rewrite: &HostRewrite) {
        let route = &self.upstream.caller.route;
        if let Some(location) = head.headers.get_mut(header::LOCATION)
            && let Some(url) = route.through_proxy(location.as_bytes(), host_rewrite.proxy.as_str())
            && let Ok(url) = url.parse()
        {
            *location = url;
        }
        if let header::Entry::Occupied(mut challenges) = head.headers.entry(header::WWW_AUTHENTICATE) {
            for challenge in challenges.iter_mut() {
                if let Some(changed) =
                    route.challenge_through_proxy(head.status.as_u16(), challenge.as_bytes(), host_rewrite)
                    && let Ok(changed) = changed.parse()
                {
                    *challenge = changed;
                }
            }
        }
    }

    /// Notes the reason with which the client's stream is to be reset.
    fn server_failed(&mut self, error: &h2::Error) -> PeerGone {
        self.failure = match error.reason() {
            Some(reason) if error.is_reset() && error.is_remote() => reason,
            // The server is closing, and says that it has not begun on this stream. So the client may send it again.
            Some(Reason::NO_ERROR) if error.is_go_away() && error.is_remote() => Reason::REFUSED_STREAM,
            _ => Reason::INTERNAL_ERROR,
        };
        PeerGone::Server
    }
}

impl Drop for Http2Exchange {
    fn drop(&mut self) {
        if self.to_client.as_ref().is_none_or(OutgoingBody::is_open) {
            self.respond.send_reset(self.failure);
        }
    }
}

impl HttpTransport for Http2Exchange {
    fn verb(&self) -> Verb {
        self.verb
    }

    fn client(&mut self) -> Arc<Client> {
        self.upstream.client(&self.request)
    }

    async fn read_request(&mut self, budget: &Arc<MemoryBudget>) -> Result<Bytes, RequestBodyError> {
        let headers = self.request.headers();
        let length = content_length(headers).unwrap_or(0);
        if length > budget.max_message() as u64 {
            return Err(RequestBodyError::TooLarge);
        }
        if headers.get(header::EXPECT).is_some_and(|expect| expect.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
            let mut interim = http::Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            self.said_continue = self.respond.send_informational(interim).is_ok();
        }
        let mut buffer = budget.buffer_for(length);
        while !self.from_client.has_ended {
            let data = poll_fn(|cx| self.from_client.poll_data(cx)).await.map_err(|_| RequestBodyError::Broken)?;
            if !buffer.push(&data) {
                self.buffered = [buffer.take(), data];
                return Err(RequestBodyError::TooLarge);
            }
        }
        self.buffered[0] = buffer.take();
        Ok(self.buffered[0].clone())
    }

    fn copy_request(&mut self, copy: RequestCopy) {
        self.copy = Some(Box::new(copy));
    }

    fn take_request_copy(&mut self) -> Option<RequestCopy> {
        self.copy.take().map(|copy| *copy)
    }

    async fn forward(&mut self, instead: Option<Bytes>) -> Result<ResponseSummary, PeerGone> {
        let sender = self.upstream.sender().await.map_err(|_| PeerGone::Server)?;
        let (mut response, host_rewrite) = self.send_request(sender, instead)?;
        poll_fn(|cx| {
            self.poll_head(cx, &mut response).map_ok(|response| self.take_head(response, host_rewrite.as_deref()))
        })
        .await
    }

    fn response_header(&self, name: &str) -> Option<String> {
        let value = self.response.as_ref()?.headers.get(name)?;
        Some(String::from_utf8_lossy(value.as_bytes()).into())
    }

    async fn relay(&mut self, watcher: &mut impl BodyWatcher) {
        self.begin(OutgoingHead::AsItCame);
        pass_rest(self, watcher).await;
    }

    fn poll_response(&mut self, cx: &mut Context) -> Poll<BodyPart> {
        let Some(from_server) = &mut self.from_server else { return Poll::Ready(BodyPart::BrokenOff) };
        Poll::Ready(match ready!(from_server.poll_data(cx)) {
            Ok(data) if from_server.has_ended => BodyPart::Last(data),
            Ok(data) => BodyPart::Data(data),
            Err(error) => {
                self.server_failed(&error);
                BodyPart::BrokenOff
            }
        })
    }

    fn begin(&mut self, head: OutgoingHead) {
        let mut parts = self.response.take().unwrap_or_else(|| http::Response::new(()).into_parts().0);
        let mut has_no_body = self.verb == Verb::Head;
        match head {
            OutgoingHead::AsItCame => has_no_body = self.from_server.as_ref().is_some_and(|body| body.is_empty),
            OutgoingHead::Changed { content_type, length } => {
                describe_body(&mut parts.headers, length);
                parts.headers.extend(content_type.map(|value| (header::CONTENT_TYPE, HeaderValue::from_static(value))));
            }
            OutgoingHead::Own { status, headers, length } => {
                let header = |(name, value): (_, String)| Some((HeaderName::from_static(name), value.try_into().ok()?));
                parts.status = StatusCode::from_u16(status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
                parts.headers = headers.into_iter().filter_map(header).collect();
                describe_body(&mut parts.headers, length);
                self.from_server = None;
            }
        }
        let stream = self.respond.send_response(http::Response::from_parts(parts, ()), has_no_body);
        // It fails if the client has reset the stream, which `poll_client_left` then says.
        self.to_client = stream.ok().map(|stream| OutgoingBody::new(stream, has_no_body));
    }

    fn send(&mut self, data: Bytes) {
        if let Some(to_client) = &mut self.to_client {
            to_client.send(data);
        }
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), PeerGone>> {
        match &mut self.to_client {
            Some(to_client) => to_client.poll_flush(cx).map_err(|_| PeerGone::Client),
            None => Poll::Ready(Ok(())),
        }
    }

    fn poll_client_left(&mut self, cx: &mut Context) -> Poll<()> {
        if self.poll_upload(cx).is_ready() {
            return Poll::Ready(());
        }
        match &mut self.to_client {
            Some(to_client) => to_client.stream.poll_reset(cx).map(drop),
            None => self.respond.poll_reset(cx).map(drop),
        }
    }

    async fn end(&mut self, end: BodyEnd) {
        if end == BodyEnd::Whole
            && let Some(to_client) = &mut self.to_client
        {
            to_client.end(self.from_server.as_mut().and_then(|from_server| from_server.trailers.take()));
        }
        let flushed = poll_fn(|cx| match self.poll_flush(cx) {
            Poll::Pending => self.poll_client_left(cx),
            Poll::Ready(_) => Poll::Ready(()),
        });
        flushed.await;
        match end {
            BodyEnd::Cut => Box::pin(tokio::time::sleep(FLUSH_PAUSE)).await,
            BodyEnd::Whole => poll_fn(|cx| self.poll_upload_ended(cx)).await,
        }
    }
}

fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Makes the headers describe another body, of this length if that is known.
fn describe_body(headers: &mut HeaderMap, length: Option<usize>) {
    for name in BODY_HEADERS {
        headers.remove(name);
    }
    headers.extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
}
