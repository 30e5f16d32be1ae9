//! Reads a model's answer in passing. It changes nothing and holds nothing back.

use mcpfault_engine::ModelResponse;
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::model::{AnswerReader, Ending};

use super::ModelExchange;
use crate::exchange::transport::{BodyEnd, BodyWatcher};

pub struct AnswerWatcher<'a> {
    exchange: &'a ModelExchange<'a>,
    /// None once the engine has been told.
    reader: Option<AnswerReader>,
}

impl<'a> AnswerWatcher<'a> {
    pub(super) fn new(exchange: &'a ModelExchange<'a>, reader: AnswerReader) -> AnswerWatcher<'a> {
        AnswerWatcher { exchange, reader: Some(reader) }
    }

    /// It does nothing if the body had ended by then.
    pub fn client_left(&mut self) {
        self.end(BodyEnd::Cut);
    }
}

impl BodyWatcher for AnswerWatcher<'_> {
    fn data(&mut self, data: &[u8]) {
        let Some(reader) = &mut self.reader else { return };
        match reader.push(data, |_, _| {}) {
            // The agent acts on a stream's last event, and does not wait for the end of the body.
            Ok(()) if reader.answer.is_closed => self.end(BodyEnd::Whole),
            Ok(()) => {}
            Err(why) => {
                self.reader = None;
                self.exchange.report(ModelResponse::Unread(why));
            }
        }
    }

    fn end(&mut self, end: BodyEnd) {
        let Some(mut reader) = self.reader.take() else { return };
        let rest = if end == BodyEnd::Whole { reader.finish().map(drop) } else { Ok(()) };
        self.exchange.report(rest.map_or_else(ModelResponse::Unread, |()| response_of(&mut reader, end)));
    }
}

/// Takes the answer out of a reader that has had all of the body that there is going to be.
pub fn response_of(reader: &mut AnswerReader, end: BodyEnd) -> ModelResponse {
    let mut answer = std::mem::take(&mut reader.answer);
    if end == BodyEnd::Cut && answer.ending.is_none() {
        return ModelResponse::BrokenOff(answer);
    }
    if answer.is_blank() {
        return ModelResponse::Unread(UnreadReason::NotJson);
    }
    answer.end(Ending::Complete);
    ModelResponse::Answered { answer, is_a_stream: reader.is_a_stream() }
}
