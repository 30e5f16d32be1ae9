//! What is queued for the client of an event stream.

use std::collections::VecDeque;

use bytes::Bytes;
use mcpfault_engine::{CallId, Delivery, Rejection};
use mcpfault_wire::{
    envelope::{Message, Text},
    sse::Event,
};

use crate::exchange::own::first_half;

pub enum Out {
    Bytes(Bytes),
    /// One event, in parts that share the memory of its message.
    Parts(Vec<Bytes>),
    /// A request from the server. Its call cannot go on until the client has this.
    Question(Bytes),
    Reject(Rejection),
    /// These bytes, and then the stream is cut.
    Cut(Bytes),
    /// Keeps the position of a reply that the engine has yet to deliver. Nothing after it goes out before it.
    Place(CallId),
}

#[derive(Default)]
pub struct Lineup {
    ready: VecDeque<Out>,
    /// What has no position of its own in the stream. It waits here until it can go between two of the server's events.
    extras: Vec<Out>,
    awaited: Vec<AwaitedMessage>,
}

/// A message that the engine has yet to deliver.
struct AwaitedMessage {
    id: CallId,
    /// The event that it came in, if it came from the server.
    event: Option<Event>,
}

impl Lineup {
    pub fn push(&mut self, out: Out) {
        self.ready.push_back(out);
    }

    /// Notes that the engine will deliver a message for this call. Unless a placeholder is pushed for it too, later
    /// events may overtake it.
    pub fn await_delivery(&mut self, id: CallId, event: Option<Event>) {
        self.awaited.push(AwaitedMessage { id, event });
    }

    pub fn awaits_deliveries(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn deliver(&mut self, id: CallId, delivery: Delivery) {
        let index = self.awaited.iter().position(|awaited| awaited.id == id);
        let event = index.and_then(|index| self.awaited.swap_remove(index).event);
        let out = framed(delivery, event);
        match self.ready.iter_mut().find(|out| matches!(out, Out::Place(own) if *own == id)) {
            Some(placeholder) => *placeholder = out,
            None => self.extras.push(out),
        }
    }

    pub fn add(&mut self, delivery: Delivery) {
        self.extras.push(framed(delivery, None));
    }

    /// A notification is left out where it would only pile up.
    pub fn notify(&mut self, text: Text) {
        if self.extras.is_empty() {
            self.add(Delivery::Message { text, changed: true });
        }
    }

    /// To be called between two of the server's events.
    pub fn admit_extras(&mut self) {
        self.ready.extend(self.extras.drain(..));
    }

    /// None if the queue is empty, or its first item is a placeholder.
    pub fn pop(&mut self) -> Option<Out> {
        self.ready.pop_front_if(|out| !matches!(out, Out::Place(_)))
    }

    pub fn len(&self) -> usize {
        self.ready.len()
    }

    pub fn has_question(&self) -> bool {
        self.ready.iter().any(|out| matches!(out, Out::Question(_)))
    }

    pub fn rejection(&self) -> Option<Rejection> {
        self.ready.iter().find_map(|out| if let Out::Reject(rejection) = out { Some(*rejection) } else { None })
    }
}

/// A delivery as an event: the one that its message came in, if there was one.
fn framed(delivery: Delivery, event: Option<Event>) -> Out {
    match (delivery, event) {
        (Delivery::Message { text, changed: false }, Some(event)) => match Message::new(text.as_str()).answers() {
            Some(_) => Out::Bytes(event.0),
            None => Out::Question(event.0),
        },
        (Delivery::Message { text, .. }, event) => {
            Out::Parts(event.unwrap_or_else(Event::message).parts_with_data(text.bytes()))
        }
        (Delivery::Cut(Some(text)), event) => {
            Out::Cut(first_half(event.unwrap_or_else(Event::message).with_data(text.bytes())))
        }
        (Delivery::Cut(None), _) => Out::Cut(Bytes::new()),
        (Delivery::Reject(rejection), _) => Out::Reject(rejection),
        (Delivery::Nothing, _) => Out::Bytes(Bytes::new()),
    }
}
