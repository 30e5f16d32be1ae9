//! Sends a model's answer when a fault has a part in it. The model is always heard to its end, so that its bill is known.

use std::task::Poll;

use bytes::Bytes;
use mcpfault_engine::{HeldPart, ModelFailure, ModelResponse, ModelStep};
use mcpfault_wire::{
    model::{AnswerReader, AnswerSoFar, broken_stream, cut_body, cut_stream},
    sse::{SseEvent, StreamPiece},
};

use super::{ModelExchange, watch::response_of};
use crate::exchange::{
    json_response::{read_or_relay, send_as_it_came},
    own_response,
    transport::{BodyEnd, BodyPart, HttpTransport, OutgoingHead, unless_client_leaves},
};

/// The events of a stream that have not gone out.
struct HeldEvents {
    part: HeldPart,
    has_begun_to_hold: bool,
    events: Vec<SseEvent>,
}

impl ModelExchange<'_> {
    pub(super) async fn hold_body(
        &self,
        transport: &mut impl HttpTransport,
        mut reader: AnswerReader,
        length: Option<u64>,
    ) {
        let Some(original) = read_or_relay(self.caller, transport, &self.channel, length).await else { return };
        let decoded = reader.push(&original, |_, _| {}).and_then(|()| reader.finish());
        self.report(match decoded {
            Ok(_) => response_of(&mut reader, BodyEnd::Whole),
            Err(why) => ModelResponse::Unread(why),
        });
        let Some(step) = self.next_step(transport).await else { return };
        let decoded = decoded.unwrap_or_default();
        match step {
            ModelStep::Fail(ModelFailure::Disconnect, _) => send_body(transport, decoded, BodyEnd::Cut).await,
            ModelStep::Fail(error, _) => self.fail(transport, error).await,
            ModelStep::CutOff { cut, is_flagged } => {
                let body = cut_body(self.format, &decoded, &cut, is_flagged).map_or(decoded, Bytes::from);
                send_body(transport, body, BodyEnd::Whole).await;
            }
            ModelStep::Release | ModelStep::Forward(_) => send_as_it_came(transport, original).await,
        }
    }

    pub(super) async fn hold_stream(
        &self,
        transport: &mut impl HttpTransport,
        mut reader: AnswerReader,
        part: HeldPart,
    ) {
        transport.diverge();
        transport.begin(OutgoingHead::Changed { content_type: None, length: None });
        let mut held = HeldEvents { part, has_begun_to_hold: false, events: Vec::new() };
        let Some(end) = self.read_stream(transport, &mut reader, &mut held).await else {
            return self.report(ModelResponse::BrokenOff(reader.answer));
        };
        let rest = if end == BodyEnd::Whole { reader.finish().unwrap_or_default() } else { Bytes::new() };
        self.report(response_of(&mut reader, end));
        let step =
            if held.part == HeldPart::Nothing { Some(ModelStep::Release) } else { self.next_step(transport).await };
        let (parts, end) = match step {
            None => return,
            Some(ModelStep::CutOff { cut, is_flagged }) => {
                (cut_stream(self.format, &held.events, &cut, is_flagged), BodyEnd::Whole)
            }
            Some(ModelStep::Fail(failure, cut)) => {
                let mut parts = cut.map(|cut| broken_stream(self.format, &held.events, &cut)).unwrap_or_default();
                match failure {
                    ModelFailure::Disconnect => (parts, BodyEnd::Cut),
                    ModelFailure::Error(error) => {
                        parts.push(self.format.error_in_stream(&error).into());
                        (parts, BodyEnd::Whole)
                    }
                }
            }
            Some(ModelStep::Release | ModelStep::Forward(_)) => (held.release().chain([rest]).collect(), end),
        };
        for part in parts {
            transport.send(part);
        }
        transport.end(end).await;
    }

    /// Passes on what is not held. None if the client leaves first.
    async fn read_stream<T: HttpTransport>(
        &self,
        transport: &mut T,
        reader: &mut AnswerReader,
        held: &mut HeldEvents,
    ) -> Option<BodyEnd> {
        loop {
            let next = unless_client_leaves(transport, |transport, cx| match self.channel.poll_step(cx) {
                Poll::Ready(_) => Poll::Ready(None),
                Poll::Pending => transport.poll_response(cx).map(Some),
            });
            let (data, end) = match next.await? {
                // Before the answer is whole, the only step is to release it.
                None => {
                    held.release().for_each(|event| transport.send(event));
                    continue;
                }
                Some(BodyPart::Data(data)) => (data, None),
                Some(BodyPart::Last(data)) => (data, Some(BodyEnd::Whole)),
                Some(BodyPart::BrokenOff) => return Some(BodyEnd::Cut),
            };
            if let Err(why) = reader.push(&data, |piece, answer| held.hold_or_send(piece, answer, transport)) {
                self.report(ModelResponse::Unread(why));
            }
            if reader.answer.is_closed && held.events.is_empty() {
                self.report(response_of(reader, BodyEnd::Whole));
            }
            if end.is_some() {
                return end;
            }
        }
    }
}

impl HeldEvents {
    fn hold_or_send(&mut self, piece: StreamPiece, answer: &AnswerSoFar, transport: &mut impl HttpTransport) {
        let has_a_call = !answer.calls.is_empty();
        let is_held = match self.part {
            HeldPart::Nothing => false,
            HeldPart::FromItsFirstCall => has_a_call,
            HeldPart::AllButItsStart => self.has_begun_to_hold || has_a_call || answer.ending.is_some(),
        };
        match piece {
            StreamPiece::Event(event) if is_held => self.events.push(event),
            StreamPiece::Event(event) => transport.send(event.whole()),
            // Comments only keep a connection alive, and a stall must be silent.
            StreamPiece::Between(_) if is_held => {}
            StreamPiece::Between(bytes) => transport.send(bytes),
            StreamPiece::LineFeed => {}
            StreamPiece::Unread { bytes, .. } => self.release().chain([bytes]).for_each(|bytes| transport.send(bytes)),
        }
        self.has_begun_to_hold |= is_held || !answer.text.is_empty();
    }

    /// Gives all that it has, and holds no more.
    fn release(&mut self) -> impl Iterator<Item = Bytes> + use<> {
        self.part = HeldPart::Nothing;
        std::mem::take(&mut self.events).into_iter().map(|event| event.whole())
    }
}

/// In place of the server's body. One that is to be cut goes out as far as its middle.
async fn send_body(transport: &mut impl HttpTransport, body: Bytes, end: BodyEnd) {
    transport.diverge();
    transport.begin(OutgoingHead::Changed { content_type: None, length: Some(body.len()) });
    transport.send(if end == BodyEnd::Cut { own_response::first_half(body) } else { body });
    transport.end(end).await;
}
