//! What is lined up for the client of a stream.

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
    /// The place of a reply that the engine has yet to deliver.
    Place(CallId),
}

#[derive(Default)]
pub struct Lineup {
    ready: VecDeque<Out>,
    /// What has no place of its own in the stream, until it can go between two of the server's events.
    extras: Vec<Out>,
    /// The messages that the engine has yet to deliver, each with the event that it came in.
    awaited: Vec<(CallId, Option<Event>)>,
}

impl Lineup {
    pub fn push(&mut self, out: Out) {
        self.ready.push_back(out);
    }

    pub fn await_delivery(&mut self, id: CallId, event: Option<Event>, keeps_place: bool) {
        self.awaited.push((id, event));
        if keeps_place {
            self.push(Out::Place(id));
        }
    }

    pub fn awaits_deliveries(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn deliver(&mut self, id: CallId, delivery: Delivery) {
        let awaited = self.awaited.iter().position(|(own, _)| *own == id);
        let event = awaited.and_then(|place| self.awaited.swap_remove(place).1);
        let out = framed(delivery, event);
        match self.ready.iter_mut().find(|out| matches!(out, Out::Place(own) if *own == id)) {
            Some(place) => *place = out,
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

    /// None too if the next has yet to be delivered.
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
