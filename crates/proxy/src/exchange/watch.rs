//! Reads a response in passing, to tell the engine of the replies in it. It changes nothing and holds nothing back.

use mcpfault_engine::{EditScope, NoReply, ResponseHandling};
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    buffer::Buffer,
    encoding::{BodyFormat, Encoding},
    envelope::{self, Text},
};

use super::{
    events::EventStream,
    transport::{BodyEnd, BodyWatcher, Caller, HttpTransport, ResponseSummary},
};
use crate::hub::ChannelHandle;

const ACCEPTED: u16 = 202;

pub async fn relay_unread(transport: &mut impl HttpTransport) {
    if transport.forward(None).await.is_ok() {
        transport.relay(&mut ()).await;
    }
}

/// Ends the channel's calls, whose replies go by without being read.
pub fn end_calls_unread(caller: &Caller, channel: &ChannelHandle, why: UnreadReason) {
    caller.note_unread(why);
    channel.no_more_replies(NoReply::Unread);
}

pub enum ReplyWatcher<'a> {
    Done,
    Json(JsonCopy<'a>),
    Events(Box<EventStream<'a>>),
}

/// A JSON body, as far as it has come.
pub struct JsonCopy<'a> {
    caller: &'a Caller,
    channel: &'a ChannelHandle<'a>,
    encoding: Encoding,
    buffer: Buffer,
}

impl<'a> ReplyWatcher<'a> {
    /// Ends the calls at once if the response can bring no reply that could be read.
    pub fn new(
        caller: &'a Caller,
        channel: &'a ChannelHandle<'a>,
        handling: ResponseHandling,
        response: ResponseSummary,
    ) -> ReplyWatcher<'a> {
        if !handling.expects_replies {
            return ReplyWatcher::Done;
        }
        let why = match (response.format, response.encoding) {
            (BodyFormat::Events, Ok(encoding)) => {
                let events = EventStream::of_response(caller, channel, handling, encoding, EditScope::None);
                return ReplyWatcher::Events(Box::new(events));
            }
            (BodyFormat::Json, Ok(encoding)) => {
                let buffer = caller.proxy.budget.buffer_for(response.length.unwrap_or(0));
                return ReplyWatcher::Json(JsonCopy { caller, channel, encoding, buffer });
            }
            (_, Err(why)) => why,
            _ if response.status == ACCEPTED => UnreadReason::UnknownStream,
            _ => UnreadReason::NotJson,
        };
        end_calls_unread(caller, channel, why);
        ReplyWatcher::Done
    }
}

impl BodyWatcher for ReplyWatcher<'_> {
    fn data(&mut self, data: &[u8]) {
        match self {
            ReplyWatcher::Done => {}
            ReplyWatcher::Events(events) => events.data(data),
            ReplyWatcher::Json(copy) => {
                if !copy.buffer.push(data) {
                    end_calls_unread(copy.caller, copy.channel, UnreadReason::TooLarge);
                    *self = ReplyWatcher::Done;
                }
            }
        }
    }

    fn end(&mut self, end: BodyEnd) {
        match (std::mem::replace(self, ReplyWatcher::Done), end) {
            (ReplyWatcher::Done, _) => {}
            (ReplyWatcher::Events(mut events), _) => events.end(end),
            (ReplyWatcher::Json(copy), BodyEnd::Cut) => copy.channel.no_more_replies(NoReply::BrokenOff),
            (ReplyWatcher::Json(mut copy), BodyEnd::Whole) => {
                if let Err(why) = copy.read() {
                    end_calls_unread(copy.caller, copy.channel, why);
                }
            }
        }
    }
}

impl JsonCopy<'_> {
    fn read(&mut self) -> Result<(), UnreadReason> {
        let decoded = self.encoding.decoder(&self.caller.proxy.budget).decode(&self.buffer.take())?;
        let body = Text::of(decoded)?;
        let (messages, _) = envelope::messages(&body)?;
        self.channel.tell(|engine, id| {
            for message in &messages {
                engine.server_sent(id, &body, message, EditScope::None);
            }
            engine.no_more_replies(id, NoReply::BrokenOff);
        });
        Ok(())
    }
}
