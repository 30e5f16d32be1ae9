//! Reads a response in passing, to record the replies in it. It changes nothing and holds nothing back.
#![expect(clippy::vec_box, reason = "a call is large, and moves on from these lists by its box")]

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    buffer::Buffer,
    encoding::Encoding,
    envelope::{self, Text},
};

use super::{
    Connection, Format,
    events::{Events, Expected},
    respond::{give_up, take_call},
};
use crate::call::{Call, Refusal};

#[derive(Default)]
pub enum Watcher {
    #[default]
    Done,
    Json(Box<Copy>),
    Events(Box<Events>),
}

pub struct Copy {
    connection: Arc<Connection>,
    encoding: Encoding,
    buffer: Buffer,
    calls: Vec<Box<Call>>,
}

impl Watcher {
    /// Ends the calls at once if the response can bring no reply that could be read. `length` is the body's, if known.
    pub fn new(
        connection: &Arc<Connection>,
        (status, headers, length): (StatusCode, &HeaderMap, u64),
        calls: Vec<Box<Call>>,
    ) -> Watcher {
        match (Format::of(headers), Encoding::of(headers)) {
            _ if calls.is_empty() => {}
            _ if is_refusal(status) => calls.into_iter().for_each(|call| call.refused(Refusal::of(status, headers))),
            (Format::Events, Ok(encoding)) => {
                let mut events = Box::new(Events::watching(connection.clone(), encoding));
                calls.into_iter().for_each(|call| events.expect(Expected { call, post: None }));
                return Watcher::Events(events);
            }
            (Format::Json, Ok(encoding)) => {
                let buffer = connection.sidecar.budget.buffer_for(length);
                return Watcher::Json(Box::new(Copy { connection: connection.clone(), encoding, buffer, calls }));
            }
            (_, Err(why)) => give_up(connection, Some(why), calls),
            _ if status == StatusCode::ACCEPTED => give_up(connection, Some(Unread::UnknownStream), calls),
            _ => give_up(connection, Some(Unread::NotJson), calls),
        }
        Watcher::Done
    }

    pub fn read(&mut self, data: &[u8]) {
        let goes_on = match self {
            Watcher::Done => true,
            Watcher::Events(events) => events.watch(data),
            Watcher::Json(copy) => copy.buffer.push(data),
        };
        if !goes_on && let Watcher::Json(copy) = std::mem::take(self) {
            give_up(&copy.connection, Some(Unread::TooLarge), copy.calls);
        }
    }

    /// To be called before the body's last bytes go out, so that a reply is on record before the client can act on it.
    pub fn end(&mut self, cleanly: bool) {
        match std::mem::take(self) {
            Watcher::Done => {}
            Watcher::Events(mut events) => events.break_off(cleanly),
            Watcher::Json(mut copy) => {
                let why = cleanly.then(|| copy.observe().err()).flatten();
                give_up(&copy.connection, why, copy.calls);
            }
        }
    }
}

pub fn is_refusal(status: StatusCode) -> bool {
    !status.is_success() && !status.is_informational()
}

impl Copy {
    fn observe(&mut self) -> Result<(), Unread> {
        let body = Text::of(self.encoding.decoder(&self.connection.sidecar.budget).decode(&self.buffer.take())?)?;
        for message in envelope::messages(&body)?.0 {
            take_call(&mut self.calls, &message).into_iter().for_each(|call| call.observe(&body, &message));
        }
        Ok(())
    }
}
