//! What is queued for the client of an event stream.

use std::collections::VecDeque;

use bytes::Bytes;
use mcpfault_engine::{CallId, Delivery, Rejection};
use mcpfault_wire::{
    envelope::{Message, Text},
    sse::SseEvent,
};

use crate::exchange::own_response::first_half;

pub enum StreamOutput {
    Bytes(Bytes),
    /// One event, in parts that share the memory of its message.
    Parts(Vec<Bytes>),
    /// A request from the server. Its call cannot go on until the client has this.
    Question(Bytes),
    Reject(Rejection),
    /// These bytes, and then the stream is cut.
    Cut(Bytes),
    /// Keeps the position of a reply that the engine has yet to deliver. Nothing after it goes out before it.
    Placeholder(CallId),
}

#[derive(Default)]
pub struct OutputQueue {
    ready: VecDeque<StreamOutput>,
    /// What has no position of its own in the stream. It waits here until it can go between two of the server's events.
    extras: Vec<StreamOutput>,
    awaited: Vec<AwaitedMessage>,
}

/// A message that the engine has yet to deliver.
struct AwaitedMessage {
    id: CallId,
    /// The event that it came in, if it came from the server.
    event: Option<SseEvent>,
}

impl OutputQueue {
    pub fn push(&mut self, out: StreamOutput) {
        self.ready.push_back(out);
    }

    /// Notes that the engine will deliver a message for this call. Unless a placeholder is pushed for it too, later
    /// events may overtake it.
    pub fn await_delivery(&mut self, id: CallId, event: Option<SseEvent>) {
        self.awaited.push(AwaitedMessage { id, event });
    }

    pub fn awaits_deliveries(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn deliver(&mut self, id: CallId, delivery: Delivery) {
        let index = self.awaited.iter().position(|awaited| awaited.id == id);
        let event = index.and_then(|index| self.awaited.swap_remove(index).event);
        let out = framed(delivery, event);
        match self.ready.iter_mut().find(|out| matches!(out, StreamOutput::Placeholder(own) if *own == id)) {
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
    pub fn pop(&mut self) -> Option<StreamOutput> {
        self.ready.pop_front_if(|out| !matches!(out, StreamOutput::Placeholder(_)))
    }

    pub fn len(&self) -> usize {
        self.ready.len()
    }

    pub fn has_question(&self) -> bool {
        self.ready.iter().any(|out| matches!(out, StreamOutput::Question(_)))
    }

    pub fn rejection(&self) -> Option<Rejection> {
        self.ready
            .iter()
            .find_map(|out| if let StreamOutput::Reject(rejection) = out { Some(*rejection) } else { None })
    }
}

/// A delivery as an event: the one that its message came in, if there was one.
fn framed(delivery: Delivery, event: Option<SseEvent>) -> StreamOutput {
    match (delivery, event) {
        (Delivery::Message { text, changed: false }, Some(event)) => match Message::new(text.as_str()).answered_id() {
            Some(_) => StreamOutput::Bytes(event.0),
            None => StreamOutput::Question(event.0),
        },
        (Delivery::Message { text, .. }, event) => {
            StreamOutput::Parts(event.unwrap_or_else(SseEvent::message).parts_with_data(text.bytes()))
        }
        (Delivery::Cut(Some(text)), event) => {
            StreamOutput::Cut(first_half(event.unwrap_or_else(SseEvent::message).with_data(text.bytes())))
        }
        (Delivery::Cut(None), _) => StreamOutput::Cut(Bytes::new()),
        (Delivery::Reject(rejection), _) => StreamOutput::Reject(rejection),
        (Delivery::Nothing, _) => StreamOutput::Bytes(Bytes::new()),
    }
}
