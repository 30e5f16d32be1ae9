//! A client's connection and ours to the server on its behalf, with what carries over from one request to the next.

use std::{
    io,
    ops::Range,
    sync::Arc,
    task::{Context, Poll, ready},
};

use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    client::Client,
    http1::{RequestHead, ResponseHead, url_and_headers},
};

use super::heads;
use crate::{
    exchange::Caller,
    net::{
        HttpVersion,
        peer::Peer,
        route::{HostRewrite, HttpBackchannel},
    },
};

/// What becomes of a connection after an exchange.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextAction {
    Request,
    /// It is no longer ours to read. The reason, if any, is counted.
    Tunnel(Option<UnreadReason>),
    /// The client has stopped sending, and may or may not still be listening.
    HalfClosed,
    /// The request is answered with 400 and this reason, and the connection is closed.
    Refuse(&'static str),
    Close,
    /// It is closed, though the client may still be sending its request.
    Linger,
    /// It is dropped at once, and nothing more is sent.
    Abort,
}

pub struct Http1Connection<'a> {
    pub caller: &'a Caller,
    pub client: Peer,
    /// None while it would be out of step with the client's. It is dialled again when it is needed.
    pub server: Option<Peer>,
    /// Whether a fault had a part in the last exchange, so that the server's idea of the connection is not the client's.
    pub has_diverged: bool,
    /// In a local run, how to rewrite the `Host` of the latest request.
    pub host_rewrite: Option<HostRewrite>,
    /// The head of the latest request.
    pub head: Vec<u8>,
    /// Where in `head` the values of these two headers are.
    content_length: Range<usize>,
    host: Range<usize>,
    /// Made from that head, or from an earlier one that differed only in its length.
    known_client: Option<Arc<Client>>,
    backchannel: Arc<HttpBackchannel>,
}

impl<'a> Http1Connection<'a> {
    pub fn new(caller: &'a Caller, client: Peer, server: Peer) -> Http1Connection<'a> {
        Http1Connection {
            caller,
            client,
            server: Some(server),
            has_diverged: false,
            host_rewrite: None,
            head: Vec::new(),
            content_length: 0..0,
            host: 0..0,
            known_client: None,
            backchannel: Arc::new(HttpBackchannel { route: caller.route.clone(), http: HttpVersion::One, uri: None }),
        }
    }

    /// Takes the request's head out of the client's input.
    pub fn take_head(&mut self, request: &RequestHead) {
        let head = &self.client.input[..request.length];
        let content_length = request.content_length.clone().unwrap_or_default();
        let host = request.host.clone().unwrap_or_default();
        let differs_only_in_length = head[..content_length.start] == self.head[..self.content_length.start]
            && head[content_length.end..] == self.head[self.content_length.end..];
        if !differs_only_in_length {
            self.known_client = None;
            if head[host.clone()] != self.head[self.host.clone()] {
                self.host_rewrite = self.caller.route.host_rewrite(&head[host.clone()]);
            }
        }
        self.head.clear();
        self.head.extend_from_slice(head);
        self.content_length = content_length;
        self.host = host;
        self.client.input.consume(request.length);
        self.has_diverged = false;
    }

    pub fn client(&mut self) -> Arc<Client> {
        let make = || {
            let (url, headers) = url_and_headers(&self.head);
            Arc::new(Client::new(self.caller.address, url, headers, self.backchannel.clone()))
        };
        self.known_client.get_or_insert_with(make).clone()
    }

    pub async fn dial(&mut self) -> io::Result<()> {
        self.server = None;
        self.server = Some(Peer::new(Box::pin(self.caller.route.connect(HttpVersion::One)).await?));
        Ok(())
    }

    /// Polled between requests. Ready if the server has ended its connection, which ends the client's too. Whatever the
    /// server sent last is then queued for the client.
    pub fn poll_server_hung_up(&mut self, cx: &mut Context) -> Poll<()> {
        let Some(server) = &mut self.server else { return Poll::Pending };
        if server.input.is_empty() {
            _ = ready!(server.poll_fill(cx));
        }
        if self.has_diverged {
            self.server = None;
            return Poll::Pending;
        }
        self.client.write(&server.input);
        Poll::Ready(())
    }
}

/// Edits to the head of a response, made while it is still at the start of the server's input.
impl Http1Connection<'_> {
    /// In a local run, rewrites a redirect to the server so that it leads to the proxy.
    pub fn rewrite_location(&mut self, head: &mut ResponseHead) {
        let Some(range) = head.location.take() else { return };
        let Http1Connection { caller, server: Some(server), host_rewrite: Some(host_rewrite), .. } = self else {
            return;
        };
        let Some(url) = caller.route.through_proxy(&server.input[range.clone()], host_rewrite.proxy.as_str()) else {
            return;
        };
        head.length = head.length + url.len() - range.len();
        server.input.replace(range, url.as_bytes());
    }

    /// In a local run, rewrites a challenge to sign in so that it leads to the proxy.
    pub fn rewrite_challenge(&mut self, head: &mut ResponseHead) {
        let Http1Connection { caller, server: Some(server), host_rewrite: Some(host_rewrite), .. } = self else {
            return;
        };
        let original = &server.input[..head.length];
        let Some(changed) = caller.route.challenge_through_proxy(head.status, original, host_rewrite) else { return };
        server.input.replace(0..head.length, changed.as_bytes());
        head.length = changed.len();
    }

    /// Edits the server's head to say that the connection ends with this response.
    pub fn make_last(&mut self, head: &mut ResponseHead) {
        if head.closes || head.switches {
            return;
        }
        let Some(server) = &mut self.server else { return };
        let last = heads::last(&server.input[..head.length]);
        server.input.replace(0..head.length, &last);
        head.length = last.len();
        head.closes = true;
    }
}
