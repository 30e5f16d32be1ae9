//! A client's connection and ours to the server on its behalf, with what carries over from one request to the next.

use std::{
    io,
    ops::Range,
    sync::Arc,
    task::{Context, Poll, ready},
};

use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    client::Client,
    http1::{RequestHead, url_and_headers},
};

use crate::{
    exchange::Caller,
    net::{
        Http,
        peer::Peer,
        route::{Renaming, WayToServer},
    },
};

/// What becomes of a connection after an exchange.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Request,
    /// It is no longer ours to read. The reason, if any, is counted.
    Tunnel(Option<Unread>),
    /// The client has stopped sending, and may or may not still be listening.
    HalfClosed,
    /// With 400, and this reason.
    Refuse(&'static str),
    Close,
    /// The same, while the client may still be sending its request.
    Linger,
    /// Closed with no more ado.
    Abort,
}

pub struct Connection<'a> {
    pub caller: &'a Caller,
    pub client: Peer,
    /// None while it would be out of step with the client's. It is dialled again when it is needed.
    pub server: Option<Peer>,
    /// Whether a fault had a part in the last exchange, so that the server's idea of the connection is not the client's.
    pub has_diverged: bool,
    /// In a local run: for the `Host` of the latest request.
    pub renaming: Option<Renaming>,
    /// The head of the latest request.
    pub head: Vec<u8>,
    content_length: Range<usize>,
    host: Range<usize>,
    /// Made from that head, or from an earlier one that differed only in its length.
    known_client: Option<Arc<Client>>,
    way: Arc<WayToServer>,
}

impl<'a> Connection<'a> {
    pub fn new(caller: &'a Caller, client: Peer, server: Peer) -> Connection<'a> {
        Connection {
            caller,
            client,
            server: Some(server),
            has_diverged: false,
            renaming: None,
            head: Vec::new(),
            content_length: 0..0,
            host: 0..0,
            known_client: None,
            way: Arc::new(WayToServer { route: caller.route.clone(), http: Http::One, uri: None }),
        }
    }

    /// Takes the request's head out of the client's input.
    pub fn take_head(&mut self, request: &RequestHead) {
        let head = &self.client.input[..request.length];
        let content_length = request.content_length.clone().unwrap_or_default();
        let host = request.host.clone().unwrap_or_default();
        let is_same_before = head[..content_length.start] == self.head[..self.content_length.start];
        if !is_same_before || head[content_length.end..] != self.head[self.content_length.end..] {
            self.known_client = None;
            if head[host.clone()] != self.head[self.host.clone()] {
                self.renaming = self.caller.route.renaming(&head[host.clone()]);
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
            Arc::new(Client::new(self.caller.address, url, headers, self.way.clone()))
        };
        self.known_client.get_or_insert_with(make).clone()
    }

    pub async fn dial(&mut self) -> io::Result<()> {
        self.server = None;
        self.server = Some(Peer::new(Box::pin(self.caller.route.connect(Http::One)).await?));
        Ok(())
    }

    /// Between requests: ready if the server has ended the connection, and so has ended the client's. Its last words
    /// are then queued for the client.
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
