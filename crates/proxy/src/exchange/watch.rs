//! Reads a response in passing, to tell the engine of the replies in it. It changes nothing and holds nothing back.

use mcpfault_engine::{Handling, Leeway, NoReply};
use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    buffer::Buffer,
    encoding::{Encoding, Format},
    envelope::{self, Text},
};

use super::{
    events::Events,
    transport::{Caller, End, Response, Transport, Watch},
};
use crate::hub::Channel;

const ACCEPTED: u16 = 202;

pub async fn relay_unread(transport: &mut impl Transport) {
    if transport.forward(None).await.is_ok() {
        transport.relay(&mut ()).await;
    }
}

/// Ends the channel's calls, whose replies go by without being read.
pub fn lose_sight(caller: &Caller, channel: &Channel, why: Unread) {
    caller.note_unread(why);
    channel.no_more_replies(NoReply::Unread);
}

pub enum Watcher<'a> {
    Done,
    Json(JsonCopy<'a>),
    Events(Box<Events<'a>>),
}

/// A JSON body, as far as it has come.
pub struct JsonCopy<'a> {
    caller: &'a Caller,
    channel: &'a Channel<'a>,
    encoding: Encoding,
    buffer: Buffer,
}

impl<'a> Watcher<'a> {
    /// Ends the calls at once if the response can bring no reply that could be read.
    pub fn new(caller: &'a Caller, channel: &'a Channel<'a>, handling: Handling, response: Response) -> Watcher<'a> {
        if !handling.expects_replies {
            return Watcher::Done;
        }
        let why = match (response.format, response.encoding) {
            (Format::Events, Ok(encoding)) => {
                let events = Events::of_response(caller, channel, handling, encoding, Leeway::None);
                return Watcher::Events(Box::new(events));
            }
            (Format::Json, Ok(encoding)) => {
                let buffer = caller.proxy.budget.buffer_for(response.length.unwrap_or(0));
                return Watcher::Json(JsonCopy { caller, channel, encoding, buffer });
            }
            (_, Err(why)) => why,
            _ if response.status == ACCEPTED => Unread::UnknownStream,
            _ => Unread::NotJson,
        };
        lose_sight(caller, channel, why);
        Watcher::Done
    }
}

impl Watch for Watcher<'_> {
    fn data(&mut self, data: &[u8]) {
        match self {
            Watcher::Done => {}
            Watcher::Events(events) => events.data(data),
            Watcher::Json(copy) => {
                if !copy.buffer.push(data) {
                    lose_sight(copy.caller, copy.channel, Unread::TooLarge);
                    *self = Watcher::Done;
                }
            }
        }
    }

    fn end(&mut self, end: End) {
        match (std::mem::replace(self, Watcher::Done), end) {
            (Watcher::Done, _) => {}
            (Watcher::Events(mut events), _) => events.end(end),
            (Watcher::Json(copy), End::Cut) => copy.channel.no_more_replies(NoReply::BrokenOff),
            (Watcher::Json(mut copy), End::Whole) => {
                if let Err(why) = copy.read() {
                    lose_sight(copy.caller, copy.channel, why);
                }
            }
        }
    }
}

impl JsonCopy<'_> {
    fn read(&mut self) -> Result<(), Unread> {
        let decoded = self.encoding.decoder(&self.caller.proxy.budget).decode(&self.buffer.take())?;
        let body = Text::of(decoded)?;
        let (messages, _) = envelope::messages(&body)?;
        self.channel.tell(|engine, id| {
            for message in &messages {
                engine.server_sent(id, &body, message, Leeway::None);
            }
            engine.no_more_replies(id, NoReply::BrokenOff);
        });
        Ok(())
    }
}
