//! Sums up a model's answer, whole or event by event.

use mcpfault_protocol::record::{ModelReply, ModelUsage};

use super::{
    call_counter::CallCounter,
    cut::Cut,
    event::{CallPiece, Ending, ModelEvent},
    format::ModelFormat,
};
use crate::{outline::Outline, reader::ReadResult};

/// For the arguments of all of its calls together.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// Reasoning may come first, between tags, so more is kept than the judge reads.
const MAX_TEXT_BYTES: usize = 8 * ModelReply::MAX_BYTES;
const MAX_IDS: usize = 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AnswerSoFar {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The ids by which the provider keeps it.
    pub ids: Vec<String>,
    /// The provider's own figures. They are marked as an estimate until the answer has ended.
    pub usage: Option<ModelUsage>,
    pub ending: Option<Ending>,
    /// Its stream has had its last event.
    pub is_closed: bool,
    /// The size of its reasoning, and of whatever was past a limit here.
    pub other_bytes: usize,
    argument_bytes: usize,
    counter: CallCounter,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As JSON, which a provider may have cut off.
    pub arguments: String,
}

impl AnswerSoFar {
    /// Takes in a whole answer, one event of a stream, or a list of such events.
    pub fn read(&mut self, format: &dyn ModelFormat, json: &str) -> ReadResult {
        if json == "[DONE]" {
            self.add(ModelEvent::Closed);
            return Ok(());
        }
        let outline = Outline::of(json)?;
        let root = outline.root();
        for event in root.items().chain((!root.is_array()).then_some(root)) {
            format.read_answer(event, &mut |event| self.add(event));
        }
        Ok(())
    }

    /// Says that it has ended, unless it has said so itself.
    pub fn end(&mut self, ending: Ending) {
        let ending = *self.ending.get_or_insert(ending);
        if let Some(usage) = &mut self.usage {
            usage.is_estimate &= ending == Ending::Error;
        }
    }

    /// Where its stream can break off inside its first call.
    pub fn where_to_break(&self, format: &dyn ModelFormat) -> Option<Cut> {
        let first = self.calls.first().filter(|_| format.streams_arguments())?;
        Cut::in_last_string(0, &first.arguments)
    }

    /// Whether nothing in it was of its format.
    pub fn is_blank(&self) -> bool {
        *self == AnswerSoFar::default()
    }

    /// Whether the model finished, and wants nothing more of the agent.
    pub fn is_a_reply(&self) -> bool {
        self.calls.is_empty() && matches!(self.ending, Some(Ending::Complete | Ending::OutputLimit))
    }

    fn add(&mut self, event: ModelEvent) {
        match event {
            ModelEvent::Said(_, text) if self.text.len() < MAX_TEXT_BYTES => self.text.push_str(&text.text()),
            ModelEvent::Said(_, text) | ModelEvent::Thought(text) => self.other_bytes += text.word().len(),
            ModelEvent::Called(piece) => self.add_to_call(&piece),
            ModelEvent::KeptAs(id) if self.ids.len() < MAX_IDS => self.ids.push(id.word().into()),
            ModelEvent::Used(usage) => self.add_usage(usage),
            ModelEvent::Ended(ending) => self.end(ending),
            ModelEvent::Closed => {
                self.end(Ending::Complete);
                self.is_closed = true;
            }
            ModelEvent::KeptAs(_) | ModelEvent::Returned(_) => {}
        }
    }

    /// Each figure only rises, and a later event may leave one out.
    fn add_usage(&mut self, usage: ModelUsage) {
        let earlier = self.usage.unwrap_or_default();
        self.usage = Some(ModelUsage {
            input: earlier.input.max(usage.input),
            output: earlier.output.max(usage.output),
            cached: earlier.cached.max(usage.cached),
            reasoning: earlier.reasoning.max(usage.reasoning),
            is_estimate: self.ending.is_none(),
        });
    }

    fn add_to_call(&mut self, piece: &CallPiece) {
        let Some(number) = self.counter.number_of(piece) else { return };
        if number == self.calls.len() {
            self.calls.push(ToolCall { id: piece.id.word().into(), ..ToolCall::default() });
        }
        let Some(call) = self.calls.get_mut(number) else { return };
        if call.name.is_empty() {
            call.name = piece.name.text().into();
        }
        let arguments = piece.arguments.text_or_json();
        if !piece.adds && !arguments.is_empty() {
            self.argument_bytes -= call.arguments.len();
            call.arguments.clear();
        }
        if self.argument_bytes + arguments.len() > MAX_ARGUMENT_BYTES {
            // Half of it must not pass for a call that the provider cut off.
            self.other_bytes += arguments.len();
            self.argument_bytes = MAX_ARGUMENT_BYTES;
            call.arguments.clear();
        } else {
            self.argument_bytes += arguments.len();
            call.arguments.push_str(&arguments);
        }
    }
}
