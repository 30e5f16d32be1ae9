//! A stream of server-sent events on its way to the client.
//!
//! Where nothing can change it, its chunks go out as they come and are only read in passing. Otherwise it goes out
//! event by event, so that a reply can be changed or held while the events around it flow on.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    encoding::{Decoder, Encoding},
    envelope::{self, Message, Text},
    json,
    sse::{Event, Piece, Splitter},
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until},
};

use super::{
    Body, Connection, respond,
    streams::{Listener, Mail},
};
use crate::{
    BoxError,
    call::{Call, Delivery, OWN_ID},
    run::parking::Awaited,
};

/// The most calls that may wait on one stream. Past it the oldest is recorded as unread.
const MAX_EXPECTED: usize = 1000;
/// How long the first event of a stream that may not be MCP is held for its end.
const FIRST_EVENT_PATIENCE: Duration = Duration::from_secs(1);

/// A call that waits for its reply on this stream.
pub struct Expected {
    pub call: Box<Call>,
    /// On a legacy stream: the POST that waits to learn whether a fault gives it another status.
    pub post: Option<oneshot::Sender<Response<Body>>>,
}

pub enum Out {
    Bytes(Bytes),
    /// A request from the server. Its call cannot go on until the client has this.
    Question(Bytes),
    Status(Box<Response<Body>>),
    /// These bytes, and then the connection is cut.
    Cut(Bytes),
    Trailers(HeaderMap),
    Failed(BoxError),
    /// A reply that keeps its place in the stream while its faults are applied. `next` never returns one.
    Settling(BoxFuture<'static, Option<Out>>),
}

pub struct Events {
    connection: Arc<Connection>,
    upstream: Option<Incoming>,
    /// None once there is nothing more to find in the stream.
    reader: Option<(Decoder, Splitter)>,
    compressed: bool,
    rewrite: bool,
    pieces: VecDeque<Piece>,
    ready: VecDeque<Out>,
    /// What ends the stream, once no reply is held.
    ending: VecDeque<Out>,
    expected: VecDeque<Expected>,
    settling: FuturesUnordered<BoxFuture<'static, Option<Out>>>,
    listener: Option<Listener>,
    first_event_due: Option<Instant>,
    /// Whether the last event was taken out of the stream, so that the end of its CRLF goes too.
    took_event: bool,
    /// Whether the response's head has gone out.
    pub begun: bool,
}

impl Events {
    pub fn new(connection: Arc<Connection>, upstream: Option<(Incoming, Encoding)>, rewrite: bool) -> Events {
        let (budget, (upstream, encoding)) = (&connection.sidecar.budget, upstream.unzip());
        Events {
            reader: encoding.map(|encoding| (encoding.decoder(budget), Splitter::new(budget))),
            compressed: encoding.is_some_and(|encoding| encoding != Encoding::Identity),
            connection,
            upstream,
            rewrite,
            pieces: VecDeque::new(),
            ready: VecDeque::new(),
            ending: VecDeque::new(),
            expected: VecDeque::new(),
            settling: FuturesUnordered::new(),
            listener: None,
            first_event_due: None,
            took_event: false,
            begun: true,
        }
    }

    /// For a stream that someone else relays.
    pub fn watching(connection: Arc<Connection>, encoding: Encoding) -> Events {
        let (budget, compressed) = (&connection.sidecar.budget, encoding != Encoding::Identity);
        let reader = Some((encoding.decoder(budget), Splitter::new(budget)));
        Events { reader, compressed, ..Events::new(connection, None, false) }
    }

    /// False once there is nothing more to find.
    pub fn watch(&mut self, chunk: &[u8]) -> bool {
        match &mut self.reader {
            Some((_, splitter)) if !self.compressed => splitter.push(chunk, &mut self.pieces),
            _ => self.read(Bytes::copy_from_slice(chunk)),
        }
        self.take_pieces();
        self.ready.clear();
        !self.expected.is_empty()
    }

    /// Ends the calls that have had no reply, since the stream has ended.
    pub fn break_off(&mut self, cleanly: bool) {
        self.expected.drain(..).for_each(|expected| expected.call.stream_ended(cleanly));
    }

    pub fn listen(&mut self, listener: Listener) {
        self.listener = Some(listener);
    }

    pub fn expect(&mut self, expected: Expected) {
        self.expected.push_back(expected);
        if self.expected.len() > MAX_EXPECTED {
            self.expected.pop_front().into_iter().for_each(|oldest| oldest.call.unread());
        }
    }

    /// Sends a reply that did not come from the server's stream, once it is ready.
    pub fn deliver(&mut self, delivery: BoxFuture<'static, Delivery>) {
        self.settling.push(Box::pin(delivery.map(|delivery| Some(framed(delivery, None)))));
    }

    /// Whether every call has had its reply.
    pub fn is_settled(&self) -> bool {
        self.expected.is_empty() && self.settling.is_empty() && self.ready.is_empty()
    }

    /// The stream as a body, after what has been taken from it already.
    pub fn into_body(mut self, taken: Vec<Out>) -> Body {
        self.begun = true;
        taken.into_iter().rev().for_each(|out| self.ready.push_front(out));
        Body::stream(futures::stream::unfold(self, async |mut events| {
            let frame = match events.next().await? {
                Out::Bytes(bytes) | Out::Question(bytes) => Ok(Frame::data(bytes)),
                Out::Cut(bytes) => {
                    events.ready.push_front(Out::Failed(respond::CUT.into()));
                    Ok(Frame::data(bytes))
                }
                Out::Status(_) | Out::Settling(_) => Err(respond::CUT.into()),
                Out::Trailers(trailers) => Ok(Frame::trailers(trailers)),
                Out::Failed(error) => Err(error),
            };
            Some((frame, events))
        }))
    }

    pub async fn next(&mut self) -> Option<Out> {
        loop {
            match self.ready.pop_front() {
                Some(Out::Settling(reply)) => match reply.await {
                    Some(out) => return Some(out),
                    None => continue,
                },
                Some(out) => return Some(out),
                None => {}
            }
            if self.upstream.is_none() && self.settling.is_empty() {
                return self.ending.pop_front();
            }
            let between_events = self.reader.as_ref().is_none_or(|(_, splitter)| splitter.between_events());
            let only_listening = self.listener.is_some() && self.is_settled() && between_events;
            let mail = OptionFuture::from(self.listener.as_mut().map(|listener| listener.mailbox.recv()));
            let frame = OptionFuture::from(self.upstream.as_mut().map(BodyExt::frame));
            tokio::select! {
                biased;
                Some(out) = self.settling.next(), if between_events => self.ready.extend(out),
                Some(Some(mail)) = mail, if between_events => self.open(mail),
                Some(frame) = frame => match frame.map(|frame| frame.map(Frame::into_data)) {
                    Some(Ok(Ok(chunk))) => self.read(chunk),
                    Some(Ok(Err(frame))) => self.end(frame.into_trailers().ok().map(Out::Trailers)),
                    Some(Err(error)) => self.end(Some(Out::Failed(error.into()))),
                    None => self.end(None),
                },
                Some(()) = OptionFuture::from(self.first_event_due.map(|due| Box::pin(sleep_until(due)))) => self.stop_listening(),
                () = self.connection.sidecar.draining.cancelled(), if only_listening => self.end(None),
                else => return None,
            }
        }
    }

    fn open(&mut self, mail: Mail) {
        match mail {
            Mail::Expect(expected) => self.expect(expected),
            Mail::Refused(id, status) => match (self.take_expected(id.as_str()), status) {
                (Some(expected), Some(status)) => expected.call.refused(status),
                (Some(expected), None) => expected.call.stream_ended(false),
                (None, _) => {}
            },
            Mail::Deliver(delivery) => self.deliver(delivery),
            Mail::ListChanged(list) => {
                let notice = self.listener.as_ref().and_then(|listener| listener.list_changed(list));
                self.settling.extend(
                    notice.filter(|_| self.rewrite).map(|notice| std::future::ready(Some(Out::Bytes(notice))).boxed()),
                );
            }
        }
    }

    fn read(&mut self, chunk: Bytes) {
        let Some((decoder, splitter)) = &mut self.reader else { return self.ready.push_back(Out::Bytes(chunk)) };
        match decoder.decode(&chunk) {
            Ok(decoded) => splitter.push(&decoded, &mut self.pieces),
            Err(_) if self.rewrite => {
                return self.end(Some(Out::Failed("the server's stream cannot be decoded".into())));
            }
            Err(why) => {
                self.lose_sight(why, true);
                self.reader = None;
            }
        }
        // A call is mailed before it is sent, so it is in the mailbox by the time its reply is in a chunk.
        while let Some(mail) = self.listener.as_mut().and_then(|listener| listener.mailbox.try_recv().ok()) {
            self.open(mail);
        }
        self.take_pieces();
        if !self.rewrite {
            self.ready.clear();
            self.ready.push_back(Out::Bytes(chunk));
        }
        let in_first_event = self.reader.as_ref().is_some_and(|(_, splitter)| splitter.holds_bytes());
        if in_first_event && self.listener.as_ref().is_some_and(Listener::is_unknown) {
            self.first_event_due.get_or_insert_with(|| Instant::now() + FIRST_EVENT_PATIENCE);
        }
        self.stop_reading_if_done();
    }

    fn take_pieces(&mut self) {
        while let Some(piece) = self.pieces.pop_front() {
            self.take(piece);
        }
    }

    fn take(&mut self, piece: Piece) {
        let took_last = std::mem::take(&mut self.took_event);
        match piece {
            Piece::Event(event) => self.take_event(event),
            Piece::LineFeed if took_last => {}
            Piece::LineFeed => self.ready.push_back(Out::Bytes(Bytes::from_static(b"\n"))),
            Piece::Between(bytes) => self.ready.push_back(Out::Bytes(bytes)),
            Piece::Unread { bytes, first } => {
                if first {
                    self.lose_sight(Unread::TooLarge, false);
                }
                self.ready.push_back(Out::Bytes(bytes));
            }
        }
    }

    fn take_event(&mut self, event: Event) {
        let fields = event.fields();
        let has_data = !fields.data.is_empty();
        if let Some(listener) = &mut self.listener {
            if fields.name == b"endpoint" {
                self.first_event_due = None;
                let moved = listener.open_legacy(&event, self.rewrite);
                self.took_event = moved.is_some();
                return self.ready.push_back(Out::Bytes(moved.unwrap_or(event.0)));
            } else if listener.is_unknown() && has_data {
                (self.listener, self.first_event_due) = (None, None);
            } else if has_data {
                listener.open_to_notices();
            }
        }
        if self.listener.is_none() && fields.has_id {
            self.expected.iter_mut().for_each(|expected| expected.call.resumable = true);
        }
        let watching = !self.expected.is_empty() || self.listener.is_some();
        if !watching || !has_data || fields.name != b"message" {
            return self.ready.push_back(Out::Bytes(event.0));
        }
        let data = Text::of(fields.data);
        let (data, messages) =
            match data.as_ref().map_err(|why| *why).and_then(|data| Ok((data, envelope::messages(data)?.0))) {
                Ok(read) => read,
                Err(why) => {
                    self.lose_sight(why, false);
                    return self.ready.push_back(Out::Bytes(event.0));
                }
            };
        let fates: Vec<Fate> = messages.iter().map(|message| self.fate(data, message)).collect();
        if !self.rewrite || fates.iter().all(|fate| matches!(fate, Fate::Passes)) {
            let asks = messages.iter().any(|message| message.id.is_some() && message.answers().is_none());
            return self.ready.push_back(if asks { Out::Question(event.0) } else { Out::Bytes(event.0) });
        }
        self.took_event = true;
        for (message, fate) in messages.iter().zip(fates) {
            // The members of a batch part ways, each in an event of its own.
            let own = if messages.len() == 1 {
                Event(event.whole())
            } else {
                Event(event.with_data(message.text.as_bytes()))
            };
            self.follow(fate, data.part(message.text), own);
        }
    }

    fn fate(&mut self, data: &Text, message: &Message) -> Fate {
        let expected = match message.answers() {
            Some(id) if id.starts_with(OWN_ID) => return Fate::Ours,
            Some(id) => self.take_expected(id).or_else(|| self.resumed(id)),
            None if message.id.is_none() => self.finished_task(message),
            // With several calls open, nothing says which one a question is about.
            None if self.expected.len() == 1 && self.rewrite => {
                return self.expected[0].call.intercept(message).map_or(Fate::Passes, Fate::Intercepted);
            }
            None => None,
        };
        match expected {
            Some(expected) if expected.call.is_plain() => expected.call.observe(data, message),
            Some(expected) if self.rewrite => return Fate::Settles(expected),
            Some(expected) => expected.call.unread(),
            None => {}
        }
        Fate::Passes
    }

    fn follow(&mut self, fate: Fate, message: Text, event: Event) {
        match fate {
            Fate::Passes => self.ready.push_back(Out::Question(event.0)),
            Fate::Ours => {}
            Fate::Intercepted(pass_on) => {
                self.settling.push(Box::pin(pass_on.map(|pass_on| pass_on.then_some(Out::Question(event.0)))))
            }
            Fate::Settles(Expected { call, post }) => {
                // On a stream that many calls share, none waits for another.
                let in_place = !call.holds_reply() && self.listener.is_none();
                let settled = call.settle(message, self.begun && post.is_none());
                let settled = Box::pin(settled.map(|delivery| match (framed(delivery, Some(event)), post) {
                    (Out::Status(response), Some(post)) => post.send(*response).ok().and(None),
                    (out, _) => Some(out),
                }));
                if in_place { self.ready.push_back(Out::Settling(settled)) } else { self.settling.push(settled) }
            }
        }
    }

    fn take_expected(&mut self, id: &str) -> Option<Expected> {
        self.expected
            .remove(self.expected.iter().position(|expected| envelope::same_id(expected.call.reply_id.as_str(), id))?)
    }

    fn resumed(&self, id: &str) -> Option<Expected> {
        let listener = self.listener.as_ref().filter(|listener| listener.is_resumed())?;
        let client = super::client_of(self.connection.source, &Default::default(), &HeaderMap::new());
        self.parked(&Awaited::Resumption(crate::call::Client { session: listener.session.clone(), ..client }.key(id)))
    }

    fn finished_task(&self, message: &Message) -> Option<Expected> {
        self.listener.as_ref().filter(|_| message.method().is_some_and(|method| method == "notifications/tasks"))?;
        self.parked(&Awaited::Task(json::string(message.param("taskId")?)?.into_owned()))
    }

    fn parked(&self, awaited: &Awaited) -> Option<Expected> {
        let call = self.connection.sidecar.run.load().as_ref()?.parking.take(awaited)?;
        Some(Expected { call, post: None })
    }

    /// Counts a message that cannot be read. On a call's own stream that is taken to be its reply.
    fn lose_sight(&mut self, why: Unread, for_good: bool) {
        if self.listener.as_ref().is_none_or(|listener| !listener.is_unknown()) {
            self.connection.sidecar.note_unread(why, self.connection.source);
        }
        if for_good || (why != Unread::NotJson && self.expected.len() == 1) {
            self.expected.drain(..).for_each(|expected| expected.call.unread());
        }
    }

    fn stop_listening(&mut self) {
        (self.listener, self.first_event_due) = (None, None);
        self.stop_reading_if_done();
    }

    fn stop_reading_if_done(&mut self) {
        let done = self.listener.is_none() && self.expected.is_empty() && self.settling.is_empty() && !self.took_event;
        if done
            && !(self.rewrite && self.compressed)
            && let Some((_, mut splitter)) = self.reader.take()
        {
            self.ready.extend(Some(splitter.rest()).filter(|rest| self.rewrite && !rest.is_empty()).map(Out::Bytes));
        }
    }

    fn end(&mut self, last: Option<Out>) {
        let cleanly = !matches!(last, Some(Out::Failed(_)));
        (self.upstream, self.listener, self.first_event_due) = (None, None, None);
        self.break_off(cleanly);
        let rest =
            self.reader.take().map(|(_, mut splitter)| splitter.rest()).filter(|rest| self.rewrite && !rest.is_empty());
        self.ending.extend(rest.map(Out::Bytes).into_iter().chain(last));
    }
}

enum Fate {
    Passes,
    /// The reply to a request that the proxy made.
    Ours,
    Intercepted(BoxFuture<'static, bool>),
    Settles(Expected),
}

/// A delivery as an event: the one that the reply came in, if there was one.
fn framed(delivery: Delivery, event: Option<Event>) -> Out {
    let frame = |text: Text, changed: bool| match event {
        Some(event) if changed => event.with_data(text.bytes()),
        Some(event) => event.0,
        None => Event::message(text.bytes()),
    };
    match delivery {
        Delivery::Message { text, changed } => Out::Bytes(frame(text, changed)),
        Delivery::Status { code, retry_after } => Out::Status(Box::new(respond::status(code, retry_after))),
        Delivery::Cut(text) => Out::Cut(text.map(|text| respond::first_half(frame(text, true))).unwrap_or_default()),
    }
}
