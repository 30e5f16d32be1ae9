//! Reads the body of a model's response as its bytes come, whether it is a stream or not.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use mcpfault_protocol::link::UnreadReason;

use super::{answer::AnswerSoFar, format::ModelFormat};
use crate::{
    buffer::{Buffer, MemoryBudget},
    encoding::{BodyFormat, Decoder, Encoding},
    reader::ReadResult,
    sse::{EventSplitter, StreamPiece},
};

pub struct AnswerReader {
    pub answer: AnswerSoFar,
    format: &'static dyn ModelFormat,
    /// None for a body that is not compressed.
    decoder: Option<Decoder>,
    body: Body,
}

enum Body {
    Events(EventSplitter, VecDeque<StreamPiece>),
    Json(Buffer),
}

impl AnswerReader {
    pub fn new(
        format: &'static dyn ModelFormat,
        body: BodyFormat,
        encoding: Encoding,
        budget: &Arc<MemoryBudget>,
    ) -> ReadResult<AnswerReader> {
        let body = match body {
            BodyFormat::Events => Body::Events(EventSplitter::new(budget), VecDeque::new()),
            BodyFormat::Json => Body::Json(budget.buffer()),
            BodyFormat::Other => return Err(UnreadReason::NotJson),
        };
        let decoder = (encoding != Encoding::Identity).then(|| encoding.decoder(budget));
        Ok(AnswerReader { answer: AnswerSoFar::default(), format, decoder, body })
    }

    pub fn is_a_stream(&self) -> bool {
        matches!(self.body, Body::Events(..))
    }

    /// `each` gets every piece of a stream, decoded, with the answer as it stands after that piece.
    pub fn push(&mut self, bytes: &[u8], mut each: impl FnMut(StreamPiece, &AnswerSoFar)) -> ReadResult {
        let decoded =
            self.decoder.as_mut().map(|decoder| decoder.decode(&Bytes::copy_from_slice(bytes))).transpose()?;
        let bytes = decoded.as_deref().unwrap_or(bytes);
        let (splitter, pieces) = match &mut self.body {
            Body::Json(buffer) => return if buffer.push(bytes) { Ok(()) } else { Err(UnreadReason::TooLarge) },
            Body::Events(splitter, pieces) => (splitter, pieces),
        };
        splitter.push(bytes, pieces);
        let mut outcome = Ok(());
        for piece in pieces.drain(..) {
            match &piece {
                // An event that is not JSON, such as a ping, is no part of the answer.
                StreamPiece::Event(event) => _ = read_json(&mut self.answer, self.format, &event.data()),
                StreamPiece::Unread { .. } => outcome = Err(UnreadReason::TooLarge),
                StreamPiece::Between(_) | StreamPiece::LineFeed => {}
            }
            each(piece, &self.answer);
        }
        outcome
    }

    /// For a body that has come whole. It gives the decoded bytes that no piece has had, which is all of them for JSON.
    pub fn finish(&mut self) -> ReadResult<Bytes> {
        let rest = match &mut self.body {
            Body::Json(buffer) => {
                let body = buffer.take();
                read_json(&mut self.answer, self.format, &body)?;
                body
            }
            // It may be a last event with no blank line after it, or an error that is no event.
            Body::Events(splitter, _) => {
                let rest = splitter.rest();
                _ = read_json(&mut self.answer, self.format, rest.strip_prefix(b"data:").unwrap_or(&rest).trim_ascii());
                rest
            }
        };
        Ok(rest)
    }
}

fn read_json(answer: &mut AnswerSoFar, format: &dyn ModelFormat, json: &[u8]) -> ReadResult {
    answer.read(format, str::from_utf8(json).map_err(|_| UnreadReason::NotJson)?)
}
