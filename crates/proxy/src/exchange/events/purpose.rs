//! What a stream of events is for.

use std::sync::Arc;

use bytes::Bytes;
use mcpfault_engine::{EditScope, MessageDisposition};
use mcpfault_wire::{
    client::{Client, SESSION_HEADER},
    envelope::{Message, Text},
    sse::SseEvent,
};

use crate::{
    exchange::transport::Caller,
    hub::{ChannelHandle, LegacySession, StreamStart},
    net::route::name_of_proxy,
};

pub enum StreamPurpose<'a> {
    /// It is the response to a POST's calls.
    Replies { channel: &'a ChannelHandle<'a>, is_answered: bool },
    /// It is the response to `subscriptions/listen`.
    Subscription(&'a ChannelHandle<'a>),
    /// A GET opened it, for notices or, with a `session`, for every reply of HTTP+SSE.
    Listening { channel: ChannelHandle<'a>, client: Arc<Client>, session: Option<LegacySession<'a>> },
    /// A GET with no sign of MCP opened it. It is a stream of HTTP+SSE if its first event is `endpoint`.
    Unknown(Arc<Client>),
    /// It is not MCP.
    Other,
}

impl<'a> StreamPurpose<'a> {
    pub fn of_get(caller: &'a Caller, client: Arc<Client>) -> StreamPurpose<'a> {
        if !client.headers.has(SESSION_HEADER) && !client.headers.has("mcp-protocol-version") {
            return StreamPurpose::Unknown(client);
        }
        let start = if client.headers.has("last-event-id") { StreamStart::Resumed } else { StreamStart::New };
        let channel = ChannelHandle::for_stream(&caller.proxy, client.clone(), start);
        StreamPurpose::Listening { channel, client, session: None }
    }

    pub fn channel(&self) -> Option<&ChannelHandle<'a>> {
        match self {
            StreamPurpose::Replies { channel, .. } | StreamPurpose::Subscription(channel) => Some(channel),
            StreamPurpose::Listening { channel, .. } => Some(channel),
            StreamPurpose::Unknown(_) | StreamPurpose::Other => None,
        }
    }

    pub fn is_of_get(&self) -> bool {
        matches!(self, StreamPurpose::Listening { .. } | StreamPurpose::Unknown(_))
    }

    pub fn is_listening(&self) -> bool {
        self.is_of_get() || matches!(self, StreamPurpose::Subscription(_))
    }

    /// Whether the engine wants to be told of the messages in it.
    pub fn expects_messages(&self) -> bool {
        !matches!(
            self,
            StreamPurpose::Replies { is_answered: true, .. } | StreamPurpose::Unknown(_) | StreamPurpose::Other
        )
    }

    /// Tells the engine of an event's messages, which lie within `data`.
    pub fn tell(&mut self, data: &Text, messages: &[Message], leeway: EditScope) -> Vec<MessageDisposition> {
        let Some(channel) = self.channel() else { return Vec::new() };
        let (fates, still_expected) = channel.tell(|engine, id| {
            let fates = messages.iter().map(|message| engine.server_sent(id, data, message, leeway)).collect();
            (fates, engine.replies_expected(id))
        });
        if let StreamPurpose::Replies { is_answered, .. } = self {
            *is_answered = still_expected == 0;
        }
        fates
    }

    /// Takes the `endpoint` event of HTTP+SSE. Returns another event if the client is to get that instead.
    pub fn open_legacy(&mut self, caller: &'a Caller, endpoint: &SseEvent, can_change: bool) -> Option<Bytes> {
        let (channel, client) = match std::mem::replace(self, StreamPurpose::Other) {
            StreamPurpose::Listening { channel, client, .. } => (channel, client),
            StreamPurpose::Unknown(client) => {
                (ChannelHandle::for_stream(&caller.proxy, client.clone(), StreamStart::New), client)
            }
            _ => return None,
        };
        let url = String::from_utf8_lossy(&endpoint.data()).trim().to_owned();
        let session = Some(caller.proxy.legacy.open(&url, channel.id, can_change));
        let moved = name_of_proxy(&client).and_then(|proxy| caller.route.through_proxy(url.as_bytes(), &proxy));
        *self = StreamPurpose::Listening { channel, client, session };
        moved.map(|url| endpoint.with_data(&url.into()))
    }

    /// No more replies will come for the POSTs of its session.
    pub fn end_session(&mut self) {
        if let StreamPurpose::Listening { session, .. } = self {
            *session = None;
        }
    }
}
