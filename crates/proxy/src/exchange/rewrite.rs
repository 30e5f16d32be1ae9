//! Sends the client a stream whose events may be changed, held or added to.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use mcpfault_engine::{ChannelStep, EditScope};
use tokio::time::{Sleep, sleep};

use super::{
    events::{EventStream, StreamOutput},
    own_response,
    transport::{BodyEnd, BodyPart, HttpTransport, OutgoingHead, unless_client_leaves},
};

/// The most events that are kept back while a fault keeps a response's head from going out.
const MAX_KEPT_BACK: usize = 256;
/// How long the first event of a stream that may not be MCP is held for its end.
const FIRST_EVENT_TIMEOUT: Duration = Duration::from_secs(1);
/// A compressed stream is decoded this much at a time, so that the client's pace bounds what it grows to.
const COMPRESSED_STEP_BYTES: usize = 256;

pub struct StreamRewriter<'a> {
    events: EventStream<'a>,
    /// None once it has gone out.
    head: Option<OutgoingHead>,
    /// Set once the server's stream has ended.
    ending: Option<ServerEnding>,
    first_event_due: Option<Pin<Box<Sleep>>>,
    /// What has come from the server and has yet to be read.
    unread: Option<BodyPart>,
}

struct ServerEnding {
    end: BodyEnd,
    /// What there was of an event that the stream ended in the middle of.
    unfinished_event: Bytes,
}

/// What the rewriter has been waiting for.
enum Wakeup {
    ChannelStep(ChannelStep),
    Part(BodyPart),
    FirstEventIsLate,
    Draining,
}

impl<'a> StreamRewriter<'a> {
    pub fn of_server(events: EventStream<'a>, head: OutgoingHead) -> StreamRewriter<'a> {
        StreamRewriter { events, head: Some(head), ending: None, first_event_due: None, unread: None }
    }

    /// For a stream with nothing of the server's still to come.
    pub fn of_proxy(events: EventStream<'a>, head: OutgoingHead) -> StreamRewriter<'a> {
        let ending = ServerEnding { end: BodyEnd::Whole, unfinished_event: Bytes::new() };
        StreamRewriter { ending: Some(ending), ..StreamRewriter::of_server(events, head) }
    }

    pub async fn run<T: HttpTransport>(mut self, transport: &mut T) {
        let mut draining = pin!(self.events.caller().proxy.draining.cancelled());
        let end = loop {
            if !self.keeps_head_back() {
                if self.head.is_some()
                    && let Some(rejection) = self.events.output.rejection()
                {
                    return own_response::status(transport, rejection).await;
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
        if events.leeway != EditScope::Status {
            return false;
        }
        let may_wait = events.output.len() < MAX_KEPT_BACK && !events.output.has_question();
        may_wait && !events.is_answered()
    }

    /// Returns how the stream ends, if it does now.
    fn send_what_is_ready(&mut self, transport: &mut impl HttpTransport) -> Option<BodyEnd> {
        if let Some(head) = self.head.take() {
            self.events.leeway = EditScope::Message;
            transport.begin(head);
        }
        while let Some(out) = self.events.output.pop() {
            match out {
                StreamOutput::Bytes(bytes) | StreamOutput::Question(bytes) => transport.send(bytes),
                StreamOutput::Parts(parts) => {
                    for part in parts {
                        transport.send(part);
                    }
                }
                StreamOutput::Cut(bytes) => {
                    transport.send(bytes);
                    return Some(BodyEnd::Cut);
                }
                // It is too late for a status, and a cut is the nearest thing.
                StreamOutput::Reject(_) | StreamOutput::Placeholder(_) => return Some(BodyEnd::Cut),
            }
        }
        // The stream ends only once no reply is held.
        if self.events.output.awaits_deliveries() {
            return None;
        }
        let ServerEnding { end, unfinished_event } = self.ending.take()?;
        transport.send(unfinished_event);
        Some(end)
    }

    fn poll_wakeup(
        &mut self,
        transport: &mut impl HttpTransport,
        cx: &mut Context,
        draining: Pin<&mut impl Future>,
    ) -> Poll<Wakeup> {
        if let Some(Poll::Ready(step)) = self.events.channel().map(|channel| channel.poll_step(cx)) {
            return Poll::Ready(Wakeup::ChannelStep(step));
        }
        let waits_for_placeholder = self.head.is_none() && self.events.output.len() > 0;
        if self.ending.is_some() || waits_for_placeholder {
            return Poll::Pending;
        }
        let part = match self.unread.take() {
            Some(part) => Poll::Ready(part),
            None => transport.poll_response(cx),
        };
        if let Poll::Ready(part) = part {
            return Poll::Ready(Wakeup::Part(self.limit_if_compressed(part)));
        }
        if self.first_event_due.as_mut().is_some_and(|due| due.as_mut().poll(cx).is_ready()) {
            return Poll::Ready(Wakeup::FirstEventIsLate);
        }
        if draining.poll(cx).is_ready() && self.events.is_only_listened_to() {
            return Poll::Ready(Wakeup::Draining);
        }
        Poll::Pending
    }

    /// Of a large compressed part, returns only the start and keeps the rest in `unread`.
    fn limit_if_compressed(&mut self, mut part: BodyPart) -> BodyPart {
        let first = match &mut part {
            BodyPart::Data(data) | BodyPart::Last(data)
                if self.events.is_compressed() && data.len() > COMPRESSED_STEP_BYTES =>
            {
                data.split_to(COMPRESSED_STEP_BYTES)
            }
            _ => return part,
        };
        self.unread = Some(part);
        BodyPart::Data(first)
    }

    fn handle(&mut self, wakeup: Wakeup) {
        let end = match wakeup {
            Wakeup::ChannelStep(step) => return self.events.apply_step(step),
            Wakeup::Part(BodyPart::Data(data)) => {
                let is_decoded = self.events.read(&data);
                if is_decoded { None } else { Some(BodyEnd::Cut) }
            }
            Wakeup::Part(BodyPart::Last(data)) => {
                let is_decoded = data.is_empty() || self.events.read(&data);
                Some(if is_decoded { BodyEnd::Whole } else { BodyEnd::Cut })
            }
            Wakeup::Part(BodyPart::BrokenOff) => Some(BodyEnd::Cut),
            Wakeup::Draining => Some(BodyEnd::Whole),
            Wakeup::FirstEventIsLate => {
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
