//! Reads a stream of server-sent events, and tells the engine of the messages in it.
//!
//! With `Leeway::None` it only reads. Otherwise it also queues what the client is to get, event by event, so that a
//! reply can be changed or held while the events around it flow on.

mod lineup;
mod purpose;

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use mcpfault_engine::{CallId, Delivery, Fate, Handling, Leeway, NoReply, Step};
use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    buffer::Budget,
    client::Client,
    encoding::{Decoder, Encoding},
    envelope::{self, Message, Text},
    sse::{Event, Piece, Splitter},
};

pub use self::lineup::{Lineup, Out};
use self::purpose::Purpose;
use super::transport::{Caller, End, Watch};
use crate::hub::Channel;

pub struct Events<'a> {
    caller: &'a Caller,
    purpose: Purpose<'a>,
    pub leeway: Leeway,
    /// None for a stream that is not compressed.
    decoder: Option<Decoder>,
    /// None once there is nothing more to find in the stream.
    splitter: Option<Splitter>,
    pieces: VecDeque<Piece>,
    /// Whether the last event was taken out of the stream, so that the end of its CRLF goes too.
    removed_last_event: bool,
    /// Stays empty with `Leeway::None`.
    pub lineup: Lineup,
}

impl<'a> Events<'a> {
    pub fn of_response(
        caller: &'a Caller,
        channel: &'a Channel<'a>,
        handling: Handling,
        encoding: Encoding,
        leeway: Leeway,
    ) -> Events<'a> {
        let purpose = if handling.subscribes {
            Purpose::Subscription(channel)
        } else {
            Purpose::Replies { channel, is_answered: false }
        };
        Events::new(caller, purpose, encoding, leeway)
    }

    /// For a stream with nothing of the server's still to come.
    pub fn of_proxy(caller: &'a Caller, channel: &'a Channel<'a>) -> Events<'a> {
        Events::new(caller, Purpose::Replies { channel, is_answered: true }, Encoding::Identity, Leeway::Message)
    }

    pub fn of_get(caller: &'a Caller, client: Arc<Client>, encoding: Encoding, leeway: Leeway) -> Events<'a> {
        Events::new(caller, Purpose::of_get(caller, client), encoding, leeway)
    }

    fn new(caller: &'a Caller, purpose: Purpose<'a>, encoding: Encoding, leeway: Leeway) -> Events<'a> {
        let budget = &caller.proxy.budget;
        // A stream that goes out decoded has no way back, so it must not fail for want of memory that others hold.
        let decoder = || match leeway {
            Leeway::None => encoding.decoder(budget),
            Leeway::Message | Leeway::Status => {
                encoding.decoder(&Budget::new(budget.max_message(), budget.max_message()))
            }
        };
        Events {
            caller,
            purpose,
            leeway,
            decoder: (encoding != Encoding::Identity).then(decoder),
            splitter: Some(Splitter::new(budget)),
            pieces: VecDeque::new(),
            removed_last_event: false,
            lineup: Lineup::default(),
        }
    }

    pub fn caller(&self) -> &'a Caller {
        self.caller
    }

    pub fn channel(&self) -> Option<&Channel<'a>> {
        self.purpose.channel()
    }

    pub fn is_compressed(&self) -> bool {
        self.decoder.is_some()
    }

    /// Whether every call of the request has had its reply.
    pub fn is_answered(&self) -> bool {
        self.channel().is_none_or(|channel| channel.replies_expected() == 0) && !self.lineup.awaits_deliveries()
    }

    /// Whether the client only listens on it just now, so that it could be ended with no harm.
    pub fn is_only_listened_to(&self) -> bool {
        let is_quiet = self.channel().is_none_or(Channel::is_settled) && !self.lineup.awaits_deliveries();
        self.purpose.is_listening() && is_quiet && self.is_between_events()
    }

    /// Whether part of an event is held, in a stream that may not be MCP at all.
    pub fn holds_first_event(&self) -> bool {
        matches!(self.purpose, Purpose::Unknown(_)) && self.splitter.as_ref().is_some_and(Splitter::holds_bytes)
    }

    /// From now on the stream is only passed on.
    pub fn stop_reading(&mut self) {
        self.purpose = Purpose::Other;
        if let Some(mut splitter) = self.splitter.take() {
            self.pass(Out::Bytes(splitter.rest()));
        }
    }

    pub fn await_deliveries(&mut self, ids: impl IntoIterator<Item = CallId>) {
        for id in ids {
            self.lineup.await_delivery(id, None);
        }
    }

    /// Adds a message that came in no event.
    pub fn add(&mut self, delivery: Delivery) {
        self.lineup.add(delivery);
        self.lineup.admit_extras();
    }

    pub fn apply_step(&mut self, step: Step) {
        match step {
            Step::Deliver(id, delivery) => self.lineup.deliver(id, delivery),
            Step::Notify(text) => self.lineup.notify(text),
            Step::Forward(..) | Step::Reject(_) | Step::Release => {}
        }
        if self.is_between_events() {
            self.lineup.admit_extras();
        }
    }

    /// False if the stream cannot be decoded.
    pub fn read(&mut self, chunk: &[u8]) -> bool {
        let decoded = match self.decompress(chunk) {
            Ok(decoded) => decoded,
            Err(why) => {
                if self.leeway == Leeway::None {
                    self.note_unreadable_stream(why);
                }
                return false;
            }
        };
        let chunk = decoded.as_deref().unwrap_or(chunk);
        match &mut self.splitter {
            Some(splitter) => splitter.push(chunk, &mut self.pieces),
            None => self.pass(Out::Bytes(Bytes::copy_from_slice(chunk))),
        }
        while let Some(piece) = self.pieces.pop_front() {
            self.handle_piece(piece);
        }
        if matches!(self.purpose, Purpose::Other) {
            self.stop_reading();
        }
        if self.is_between_events() {
            self.lineup.admit_extras();
        }
        true
    }

    /// None if the stream is not compressed.
    fn decompress(&mut self, chunk: &[u8]) -> Result<Option<Bytes>, Unread> {
        match &mut self.decoder {
            Some(decoder) => decoder.decode(&Bytes::copy_from_slice(chunk)).map(Some),
            None => Ok(None),
        }
    }

    /// The channel, if the engine still wants to be told of the stream's messages.
    fn channel_expecting_messages(&self) -> Option<&Channel<'a>> {
        if self.purpose.expects_messages() { self.channel() } else { None }
    }

    /// The server's stream has ended. Returns what there was of an event that it ended in the middle of.
    pub fn finish(&mut self, end: End) -> Bytes {
        if let Some(channel) = self.channel_expecting_messages() {
            channel.no_more_replies(if end == End::Whole { NoReply::Ended } else { NoReply::BrokenOff });
        }
        self.purpose.end_session();
        self.lineup.admit_extras();
        self.splitter.take().map(|mut splitter| splitter.rest()).unwrap_or_default()
    }

    /// Whether an event of ours could go out now without landing inside one of the server's.
    fn is_between_events(&self) -> bool {
        self.splitter.as_ref().is_none_or(Splitter::between_events)
    }

    /// Queues something for the client, unless the stream is only being read in passing.
    fn pass(&mut self, out: Out) {
        if self.leeway != Leeway::None {
            self.lineup.push(out);
        }
    }

    fn handle_piece(&mut self, piece: Piece) {
        let follows_removed_event = std::mem::take(&mut self.removed_last_event);
        match piece {
            Piece::Event(event) => self.handle_event(event),
            Piece::LineFeed if follows_removed_event => {}
            Piece::LineFeed => self.pass(Out::Bytes(Bytes::from_static(b"\n"))),
            // Keep-alive comments are worth nothing late.
            Piece::Between(_) if self.leeway == Leeway::Status => self.removed_last_event = true,
            Piece::Between(bytes) => self.pass(Out::Bytes(bytes)),
            Piece::Unread { bytes, first } => {
                if first {
                    self.note_unreadable_message(Unread::TooLarge);
                }
                self.pass(Out::Bytes(bytes));
            }
        }
    }

    fn handle_event(&mut self, event: Event) {
        let fields = event.fields();
        if fields.name == b"endpoint" && self.purpose.is_of_get() {
            let can_change = self.leeway != Leeway::None;
            let replacement = self.purpose.open_legacy(self.caller, &event, can_change);
            self.removed_last_event = replacement.is_some();
            return self.pass(Out::Bytes(replacement.unwrap_or(event.0)));
        }
        let has_data = !fields.data.is_empty();
        if has_data && matches!(self.purpose, Purpose::Unknown(_)) {
            self.purpose = Purpose::Other;
        }
        if let Purpose::Replies { channel, is_answered: false } = self.purpose
            && fields.has_id
        {
            channel.tell(|engine, id| engine.response_is_resumable(id));
        }
        if !has_data || fields.name != b"message" || !self.purpose.expects_messages() {
            return self.pass(Out::Bytes(event.0));
        }
        if let Err(why) = Text::of(fields.data).and_then(|data| self.handle_messages(&event, &data)) {
            self.note_unreadable_message(why);
            self.pass(Out::Bytes(event.0));
        }
    }

    fn handle_messages(&mut self, event: &Event, data: &Text) -> Result<(), Unread> {
        let (messages, _) = envelope::messages(data)?;
        let fates = self.purpose.tell(data, &messages, self.leeway);
        if self.leeway == Leeway::None {
            return Ok(());
        }
        if fates.iter().all(|fate| *fate == Fate::Passes) {
            let asks = messages.iter().any(is_question);
            self.lineup.push(if asks { Out::Question(event.0.clone()) } else { Out::Bytes(event.0.clone()) });
            return Ok(());
        }
        self.removed_last_event = true;
        for (message, fate) in messages.iter().zip(fates) {
            // A batch is split up, so that each of its messages is in an event of its own.
            let own =
                if messages.len() == 1 { event.whole() } else { event.with_data(data.part(message.text).bytes()) };
            match fate {
                Fate::Passes if is_question(message) => self.lineup.push(Out::Question(own)),
                Fate::Passes => self.lineup.push(Out::Bytes(own)),
                Fate::Dropped => {}
                Fate::Taken { id, keeps_place } => {
                    self.lineup.await_delivery(id, Some(Event(own)));
                    if keeps_place {
                        self.lineup.push(Out::Place(id));
                    }
                }
            }
        }
        Ok(())
    }

    /// Counts a message that cannot be read. If just one call waits, and the message may be JSON, it is taken to be
    /// that call's reply.
    fn note_unreadable_message(&self, why: Unread) {
        let Some(channel) = self.channel_expecting_messages() else { return };
        self.caller.note_unread(why);
        if why != Unread::NotJson && channel.replies_expected() == 1 {
            channel.no_more_replies(NoReply::Unread);
        }
    }

    /// Counts a stream of which nothing more can be read, and ends the calls that wait for it.
    fn note_unreadable_stream(&self, why: Unread) {
        let Some(channel) = self.channel_expecting_messages() else { return };
        self.caller.note_unread(why);
        channel.no_more_replies(NoReply::Unread);
    }
}

fn is_question(message: &Message) -> bool {
    message.id.is_some() && message.answers().is_none()
}

impl Watch for Events<'_> {
    fn data(&mut self, data: &[u8]) {
        let has_more_to_find =
            self.splitter.is_some() && !matches!(self.purpose, Purpose::Replies { is_answered: true, .. });
        if has_more_to_find && !self.read(data) {
            self.splitter = None;
        }
    }

    fn end(&mut self, end: End) {
        self.finish(end);
    }
}
