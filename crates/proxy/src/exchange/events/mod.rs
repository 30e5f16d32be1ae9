//! Reads a stream of server-sent events, and tells the engine of the messages in it.
//!
//! With `Leeway::None` it only reads. Otherwise it also queues what the client is to get, event by event, so that a
//! reply can be changed or held while the events around it flow on.

mod output_queue;
mod purpose;

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use mcpfault_engine::{CallId, ChannelStep, Delivery, EditScope, MessageDisposition, NoReply, ResponseHandling};
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    buffer::MemoryBudget,
    client::Client,
    encoding::{Decoder, Encoding},
    envelope::{self, Message, Text},
    sse::{EventSplitter, SseEvent, StreamPiece},
};

pub use self::output_queue::{OutputQueue, StreamOutput};
use self::purpose::StreamPurpose;
use super::transport::{BodyEnd, BodyWatcher, Caller};
use crate::hub::ChannelHandle;

pub struct EventStream<'a> {
    caller: &'a Caller,
    purpose: StreamPurpose<'a>,
    pub leeway: EditScope,
    /// None for a stream that is not compressed.
    decoder: Option<Decoder>,
    /// None once there is nothing more to find in the stream.
    splitter: Option<EventSplitter>,
    pieces: VecDeque<StreamPiece>,
    /// Whether the last event was taken out of the stream, so that the end of its CRLF goes too.
    removed_last_event: bool,
    /// Stays empty with `Leeway::None`.
    pub output: OutputQueue,
}

impl<'a> EventStream<'a> {
    pub fn of_response(
        caller: &'a Caller,
        channel: &'a ChannelHandle<'a>,
        handling: ResponseHandling,
        encoding: Encoding,
        leeway: EditScope,
    ) -> EventStream<'a> {
        let purpose = if handling.subscribes {
            StreamPurpose::Subscription(channel)
        } else {
            StreamPurpose::Replies { channel, is_answered: false }
        };
        EventStream::new(caller, purpose, encoding, leeway)
    }

    /// For a stream with nothing of the server's still to come.
    pub fn of_proxy(caller: &'a Caller, channel: &'a ChannelHandle<'a>) -> EventStream<'a> {
        EventStream::new(
            caller,
            StreamPurpose::Replies { channel, is_answered: true },
            Encoding::Identity,
            EditScope::Message,
        )
    }

    pub fn of_get(caller: &'a Caller, client: Arc<Client>, encoding: Encoding, leeway: EditScope) -> EventStream<'a> {
        EventStream::new(caller, StreamPurpose::of_get(caller, client), encoding, leeway)
    }

    fn new(caller: &'a Caller, purpose: StreamPurpose<'a>, encoding: Encoding, leeway: EditScope) -> EventStream<'a> {
        let budget = &caller.proxy.budget;
        let decoder = if encoding == Encoding::Identity {
            None
        } else if leeway == EditScope::None {
            Some(encoding.decoder(budget))
        } else {
            // A stream that goes out decoded cannot fall back to its raw bytes, so it gets a budget of its own.
            Some(encoding.decoder(&MemoryBudget::new(budget.max_message(), budget.max_message())))
        };
        EventStream {
            caller,
            purpose,
            leeway,
            decoder,
            splitter: Some(EventSplitter::new(budget)),
            pieces: VecDeque::new(),
            removed_last_event: false,
            output: OutputQueue::default(),
        }
    }

    pub fn caller(&self) -> &'a Caller {
        self.caller
    }

    pub fn channel(&self) -> Option<&ChannelHandle<'a>> {
        self.purpose.channel()
    }

    pub fn is_compressed(&self) -> bool {
        self.decoder.is_some()
    }

    /// Whether every call of the request has had its reply.
    pub fn is_answered(&self) -> bool {
        self.channel().is_none_or(|channel| channel.replies_expected() == 0) && !self.output.awaits_deliveries()
    }

    /// Whether the client only listens on it just now, so that it could be ended with no harm.
    pub fn is_only_listened_to(&self) -> bool {
        let is_quiet = self.channel().is_none_or(ChannelHandle::is_settled) && !self.output.awaits_deliveries();
        self.purpose.is_listening() && is_quiet && self.is_between_events()
    }

    /// Whether part of an event is held, in a stream that may not be MCP at all.
    pub fn holds_first_event(&self) -> bool {
        matches!(self.purpose, StreamPurpose::Unknown(_))
            && self.splitter.as_ref().is_some_and(EventSplitter::holds_bytes)
    }

    /// From now on the stream is only passed on.
    pub fn stop_reading(&mut self) {
        self.purpose = StreamPurpose::Other;
        if let Some(mut splitter) = self.splitter.take() {
            self.pass(StreamOutput::Bytes(splitter.rest()));
        }
    }

    pub fn await_deliveries(&mut self, ids: impl IntoIterator<Item = CallId>) {
        for id in ids {
            self.output.await_delivery(id, None);
        }
    }

    /// Adds a message that came in no event.
    pub fn add(&mut self, delivery: Delivery) {
        self.output.add(delivery);
        self.output.admit_extras();
    }

    pub fn apply_step(&mut self, step: ChannelStep) {
        match step {
            ChannelStep::Deliver(id, delivery) => self.output.deliver(id, delivery),
            ChannelStep::Notify(text) => self.output.notify(text),
            ChannelStep::Forward(..) | ChannelStep::Reject(_) | ChannelStep::Release | ChannelStep::Model(_) => {}
        }
        if self.is_between_events() {
            self.output.admit_extras();
        }
    }

    /// False if the stream cannot be decoded.
    pub fn read(&mut self, chunk: &[u8]) -> bool {
        let decoded = match self.decompress(chunk) {
            Ok(decoded) => decoded,
            Err(why) => {
                if self.leeway == EditScope::None {
                    self.note_unreadable_stream(why);
                }
                return false;
            }
        };
        let chunk = decoded.as_deref().unwrap_or(chunk);
        match &mut self.splitter {
            Some(splitter) => splitter.push(chunk, &mut self.pieces),
            None => self.pass(StreamOutput::Bytes(Bytes::copy_from_slice(chunk))),
        }
        while let Some(piece) = self.pieces.pop_front() {
            self.handle_piece(piece);
        }
        if matches!(self.purpose, StreamPurpose::Other) {
            self.stop_reading();
        }
        if self.is_between_events() {
            self.output.admit_extras();
        }
        true
    }

    /// None if the stream is not compressed.
    fn decompress(&mut self, chunk: &[u8]) -> Result<Option<Bytes>, UnreadReason> {
        match &mut self.decoder {
            Some(decoder) => decoder.decode(&Bytes::copy_from_slice(chunk)).map(Some),
            None => Ok(None),
        }
    }

    /// The channel, if the engine still wants to be told of the stream's messages.
    fn channel_expecting_messages(&self) -> Option<&ChannelHandle<'a>> {
        if self.purpose.expects_messages() { self.channel() } else { None }
    }

    /// The server's stream has ended. Returns what there was of an event that it ended in the middle of.
    pub fn finish(&mut self, end: BodyEnd) -> Bytes {
        if let Some(channel) = self.channel_expecting_messages() {
            channel.no_more_replies(if end == BodyEnd::Whole { NoReply::Ended } else { NoReply::BrokenOff });
        }
        self.purpose.end_session();
        self.output.admit_extras();
        self.splitter.take().map(|mut splitter| splitter.rest()).unwrap_or_default()
    }

    /// Whether an event of ours could go out now without landing inside one of the server's.
    fn is_between_events(&self) -> bool {
        self.splitter.as_ref().is_none_or(EventSplitter::between_events)
    }

    /// Queues something for the client, unless the stream is only being read in passing.
    fn pass(&mut self, out: StreamOutput) {
        if self.leeway != EditScope::None {
            self.output.push(out);
        }
    }

    fn handle_piece(&mut self, piece: StreamPiece) {
        let follows_removed_event = std::mem::take(&mut self.removed_last_event);
        match piece {
            StreamPiece::Event(event) => self.handle_event(event),
            StreamPiece::LineFeed if follows_removed_event => {}
            StreamPiece::LineFeed => self.pass(StreamOutput::Bytes(Bytes::from_static(b"\n"))),
            // Keep-alive comments are worth nothing late.
            StreamPiece::Between(_) if self.leeway == EditScope::Status => self.removed_last_event = true,
            StreamPiece::Between(bytes) => self.pass(StreamOutput::Bytes(bytes)),
            StreamPiece::Unread { bytes, first } => {
                if first {
                    self.note_unreadable_message(UnreadReason::TooLarge);
                }
                self.pass(StreamOutput::Bytes(bytes));
            }
        }
    }

    fn handle_event(&mut self, event: SseEvent) {
        let fields = event.fields();
        if fields.name == b"endpoint" && self.purpose.is_of_get() {
            let can_change = self.leeway != EditScope::None;
            let replacement = self.purpose.open_legacy(self.caller, &event, can_change);
            self.removed_last_event = replacement.is_some();
            return self.pass(StreamOutput::Bytes(replacement.unwrap_or(event.0)));
        }
        let has_data = !fields.data.is_empty();
        if has_data && matches!(self.purpose, StreamPurpose::Unknown(_)) {
            self.purpose = StreamPurpose::Other;
        }
        if let StreamPurpose::Replies { channel, is_answered: false } = self.purpose
            && fields.has_id
        {
            channel.tell(|engine, id| engine.response_is_resumable(id));
        }
        if !has_data || fields.name != b"message" || !self.purpose.expects_messages() {
            return self.pass(StreamOutput::Bytes(event.0));
        }
        if let Err(why) = Text::of(fields.data).and_then(|data| self.handle_messages(&event, &data)) {
            self.note_unreadable_message(why);
            self.pass(StreamOutput::Bytes(event.0));
        }
    }

    fn handle_messages(&mut self, event: &SseEvent, data: &Text) -> Result<(), UnreadReason> {
        let (messages, _) = envelope::messages(data)?;
        let fates = self.purpose.tell(data, &messages, self.leeway);
        if self.leeway == EditScope::None {
            return Ok(());
        }
        if fates.iter().all(|fate| *fate == MessageDisposition::Passes) {
            let asks = messages.iter().any(is_question);
            self.output.push(if asks {
                StreamOutput::Question(event.0.clone())
            } else {
                StreamOutput::Bytes(event.0.clone())
            });
            return Ok(());
        }
        self.removed_last_event = true;
        for (message, fate) in messages.iter().zip(fates) {
            // A batch is split up, so that each of its messages is in an event of its own.
            let own =
                if messages.len() == 1 { event.whole() } else { event.with_data(data.part(message.text).bytes()) };
            match fate {
                MessageDisposition::Passes if is_question(message) => self.output.push(StreamOutput::Question(own)),
                MessageDisposition::Passes => self.output.push(StreamOutput::Bytes(own)),
                MessageDisposition::Dropped => {}
                MessageDisposition::Taken { id, keeps_place } => {
                    self.output.await_delivery(id, Some(SseEvent(own)));
                    if keeps_place {
                        self.output.push(StreamOutput::Placeholder(id));
                    }
                }
            }
        }
        Ok(())
    }

    /// Counts a message that cannot be read. If just one call waits, and the message may be JSON, it is taken to be
    /// that call's reply.
    fn note_unreadable_message(&self, why: UnreadReason) {
        let Some(channel) = self.channel_expecting_messages() else { return };
        self.caller.note_unread(why);
        if why != UnreadReason::NotJson && channel.replies_expected() == 1 {
            channel.no_more_replies(NoReply::Unread);
        }
    }

    /// Counts a stream of which nothing more can be read, and ends the calls that wait for it.
    fn note_unreadable_stream(&self, why: UnreadReason) {
        let Some(channel) = self.channel_expecting_messages() else { return };
        self.caller.note_unread(why);
        channel.no_more_replies(NoReply::Unread);
    }
}

fn is_question(message: &Message) -> bool {
    message.id.is_some() && message.answered_id().is_none()
}

impl BodyWatcher for EventStream<'_> {
    fn data(&mut self, data: &[u8]) {
        let has_more_to_find =
            self.splitter.is_some() && !matches!(self.purpose, StreamPurpose::Replies { is_answered: true, .. });
        if has_more_to_find && !self.read(data) {
            self.splitter = None;
        }
    }

    fn end(&mut self, end: BodyEnd) {
        self.finish(end);
    }
}
