//! A request to a model, and what passes between the engine and a transport about it. `flow::model` moves it along.

mod keys;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use mcpfault_faults::ModelFailure;
use mcpfault_protocol::{link::UnreadReason, time::Time};
use mcpfault_wire::{
    client::Client,
    envelope::Text,
    model::{AnswerSoFar, Cut, ModelFormat, Prompt},
    reader::ReadResult,
};
use parking_lot::Mutex;

pub use self::keys::{asks_of, follows, id_digest, known_as, messages_digest};

#[derive(Debug)]
pub struct ModelRequest {
    pub client: Arc<Client>,
    pub format: &'static dyn ModelFormat,
    pub arrived: Time,
    /// It was too large to hold, so the model has it already.
    pub is_forwarded: bool,
    /// Until it is read, which frees its memory.
    body: Mutex<Option<ReadResult<bytes::Bytes>>>,
    prompt: OnceLock<ReadResult<Prompt>>,
}

impl ModelRequest {
    pub fn new(
        client: Arc<Client>,
        format: &'static dyn ModelFormat,
        body: ReadResult<bytes::Bytes>,
        arrived: Time,
    ) -> ModelRequest {
        ModelRequest {
            client,
            format,
            arrived,
            is_forwarded: false,
            body: Mutex::new(Some(body)),
            prompt: OnceLock::new(),
        }
    }

    /// It is read by whoever needs it first, which is the recorder unless a fault or the guard does.
    pub(crate) fn prompt(&self) -> Result<&Prompt, UnreadReason> {
        let read = || {
            let body = self.body.lock().take().unwrap_or(Err(UnreadReason::NotJson))?;
            Prompt::read(self.format, Text::of(body)?.as_str())
        };
        self.prompt.get_or_init(read).as_ref().map_err(|why| *why)
    }

    /// How much of its body is still in memory.
    pub(crate) fn bytes(&self) -> usize {
        self.body.lock().iter().flatten().map(|body| body.len()).sum()
    }
}

/// What a transport is to do about a request to a model.
#[derive(Debug, PartialEq)]
pub enum ModelStep {
    /// Send the model the request. If a part of its answer is to be held, one of the steps below follows.
    Forward(HeldPart),
    /// Fail the request, or what is left of its answer. A stream goes on as far as the cut first, if there is one.
    Fail(ModelFailure, Option<Cut>),
    /// Send the answer as if the model had stopped at the cut.
    CutOff { cut: Cut, is_flagged: bool },
    /// Send all that is held, and hold no more.
    Release,
}

/// The part of a stream that a fault needs to be held back. An answer that is no stream is held whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeldPart {
    Nothing,
    FromItsFirstCall,
    /// All but its start: from its first call, or else after its first words.
    AllButItsStart,
}

/// What came of sending the model a request.
#[derive(Debug)]
pub enum ModelResponse {
    /// The model has finished. `is_a_stream` says how the answer came.
    Answered {
        answer: AnswerSoFar,
        is_a_stream: bool,
    },
    /// The model or the agent left before the end.
    BrokenOff(AnswerSoFar),
    Refused {
        status: u16,
        retry_after: Option<Duration>,
    },
    Unread(UnreadReason),
}

/// All that the record of an answer is made from.
#[derive(Debug, Default)]
pub struct ModelOutput {
    /// What the model answered. None if it did no work.
    pub answer: Option<AnswerSoFar>,
    pub is_a_stream: bool,
    pub received: Received,
    pub unread: Option<UnreadReason>,
}

/// How much of a model's answer the agent got.
#[derive(Debug, Default, PartialEq)]
pub enum Received {
    /// Nothing that it could act on.
    #[default]
    Nothing,
    UpTo(Cut),
    Whole,
}
