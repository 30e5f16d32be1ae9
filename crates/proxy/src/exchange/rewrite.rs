//! Sends the client a stream whose events may be changed, held or added to.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use mcpfault_engine::{Leeway, Step};
use tokio::time::{Sleep, sleep};

use super::{
    events::{Events, Out},
    own,
    transport::{End, Head, Part, Transport, unless_client_leaves},
};

/// The most events that are kept back while a fault keeps a response's head from going out.
const MAX_KEPT_BACK: usize = 256;
/// How long the first event of a stream that may not be MCP is held for its end.
const FIRST_EVENT_TIMEOUT: Duration = Duration::from_secs(1);
/// A compressed stream is decoded this much at a time, so that the client's pace bounds what it grows to.
const COMPRESSED_STEP_BYTES: usize = 256;

pub struct Rewrite<'a> {
    events: Events<'a>,
    /// None once it has gone out.
    head: Option<Head>,
    /// Set once the server's stream has ended.
    ending: Option<ServerEnding>,
    first_event_due: Option<Pin<Box<Sleep>>>,
    /// What has come from the server and has yet to be read.
    unread: Option<Part>,
}

struct ServerEnding {
    end: End,
    /// What there was of an event that the stream ended in the middle of.
    unfinished_event: Bytes,
}

/// What the rewriter has been waiting for.
enum Heard {
    Step(Step),
    Part(Part),
    FirstEventIsLate,
    Draining,
}

impl<'a> Rewrite<'a> {
    pub fn of_server(events: Events<'a>, head: Head) -> Rewrite<'a> {
        Rewrite { events, head: Some(head), ending: None, first_event_due: None, unread: None }
    }

    /// For a stream with nothing of the server's still to come.
    pub fn of_proxy(events: Events<'a>, head: Head) -> Rewrite<'a> {
        let ending = ServerEnding { end: End::Whole, unfinished_event: Bytes::new() };
        Rewrite { ending: Some(ending), ..Rewrite::of_server(events, head) }
    }

    pub async fn run<T: Transport>(mut self, transport: &mut T) {
        let mut draining = pin!(self.events.caller().proxy.draining.cancelled());
        let end = loop {
            if !self.keeps_head_back() {
                if self.head.is_some()
                    && let Some(rejection) = self.events.lineup.rejection()
                {
                    return own::status(transport, rejection).await;
                }
                if let Some(end) = self.send_what_is_ready(transport) {
                    break end;
                }
            }
            let poll = |transport: &mut T, cx: &mut Context| self.poll_wakeup(transport, cx, draining.as_mut());
            let Some(wakeup) = unless_client_leaves(transport, poll).await else { return };
            self.handle(wakeup);
        };
        transport.end(end).await;
    }

    /// A fault that may still give a status keeps the head back until every call has had its reply, unless the client
    /// has to get something sooner.
    fn keeps_head_back(&self) -> bool {
        let events = &self.events;
        if events.leeway != Leeway::Status {
            return false;
        }
        let may_wait = events.lineup.len() < MAX_KEPT_BACK && !events.lineup.has_question();
        may_wait && !events.is_answered()
    }

    /// Returns how the stream ends, if it does now.
    fn send_what_is_ready(&mut self, transport: &mut impl Transport) -> Option<End> {
        if let Some(head) = self.head.take() {
            self.events.leeway = Leeway::Message;
            transport.begin(head);
        }
        while let Some(out) = self.events.lineup.pop() {
            match out {
                Out::Bytes(bytes) | Out::Question(bytes) => transport.send(bytes),
                Out::Parts(parts) => {
                    for part in parts {
                        transport.send(part);
                    }
                }
                Out::Cut(bytes) => {
                    transport.send(bytes);
                    return Some(End::Cut);
                }
                // It is too late for a status, and a cut is the nearest thing.
                Out::Reject(_) | Out::Place(_) => return Some(End::Cut),
            }
        }
        // The stream ends only once no reply is held.
        if self.events.lineup.awaits_deliveries() {
            return None;
        }
        let ServerEnding { end, unfinished_event } = self.ending.take()?;
        transport.send(unfinished_event);
        Some(end)
    }

    fn poll_wakeup(
        &mut self,
        transport: &mut impl Transport,
        cx: &mut Context,
        draining: Pin<&mut impl Future>,
    ) -> Poll<Heard> {
        if let Some(Poll::Ready(step)) = self.events.channel().map(|channel| channel.poll_step(cx)) {
            return Poll::Ready(Heard::Step(step));
        }
        let waits_for_placeholder = self.head.is_none() && self.events.lineup.len() > 0;
        if self.ending.is_some() || waits_for_placeholder {
            return Poll::Pending;
        }
        let part = match self.unread.take() {
            Some(part) => Poll::Ready(part),
            None => transport.poll_response(cx),
        };
        if let Poll::Ready(part) = part {
            return Poll::Ready(Heard::Part(self.limit_if_compressed(part)));
        }
        if self.first_event_due.as_mut().is_some_and(|due| due.as_mut().poll(cx).is_ready()) {
            return Poll::Ready(Heard::FirstEventIsLate);
        }
        if draining.poll(cx).is_ready() && self.events.is_only_listened_to() {
            return Poll::Ready(Heard::Draining);
        }
        Poll::Pending
    }

    /// Of a large compressed part, returns only the start and keeps the rest in `unread`.
    fn limit_if_compressed(&mut self, mut part: Part) -> Part {
        let first = match &mut part {
            Part::Data(data) | Part::Last(data)
                if self.events.is_compressed() && data.len() > COMPRESSED_STEP_BYTES =>
            {
                data.split_to(COMPRESSED_STEP_BYTES)
            }
            _ => return part,
        };
        self.unread = Some(part);
        Part::Data(first)
    }

    fn handle(&mut self, wakeup: Heard) {
        let end = match wakeup {
            Heard::Step(step) => return self.events.apply_step(step),
            Heard::Part(Part::Data(data)) => {
                let is_decoded = self.events.read(&data);
                if is_decoded { None } else { Some(End::Cut) }
            }
            Heard::Part(Part::Last(data)) => {
                let is_decoded = data.is_empty() || self.events.read(&data);
                Some(if is_decoded { End::Whole } else { End::Cut })
            }
            Heard::Part(Part::BrokenOff) => Some(End::Cut),
            Heard::Draining => Some(End::Whole),
            Heard::FirstEventIsLate => {
                self.events.stop_reading();
                None
            }
        };
        if let Some(end) = end {
            self.ending = Some(ServerEnding { end, unfinished_event: self.events.finish(end) });
        }
        if self.events.holds_first_event() {
            self.first_event_due.get_or_insert_with(|| Box::pin(sleep(FIRST_EVENT_TIMEOUT)));
        } else {
            self.first_event_due = None;
        }
    }
}
