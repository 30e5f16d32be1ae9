//! The hashes by which a request to a model is tied to the answer before it, and a tool call to the answer that asked for it.

use mcpfault_protocol::{
    digest::{Digest, HashKey},
    tasks::AskedCall,
};
use mcpfault_wire::{
    client::label,
    model::{AnswerSoFar, Cut, Prompt, ToolCall},
};

use crate::argument_values::{self, MAX_ASKED, MAX_SENT};

/// A shorter id, such as `call_1`, is in many conversations.
const MIN_DISTINCTIVE_ID: usize = 12;

pub fn messages_digest(prompt: &Prompt, key: HashKey) -> Digest {
    after_messages(prompt.messages, key)
}

/// The keys of the answer that a request goes on from. An id finds it though a framework has trimmed the history, and the
/// messages alone find it though a framework has rewritten the answer.
pub fn follows(prompt: &Prompt, key: HashKey) -> Vec<Digest> {
    let mut keys = Vec::from_iter(prompt.earlier_ids.iter().map(|id| of_id(id, key)));
    if let Some(last) = &prompt.last_answer {
        keys.extend(keys_of(last.messages_before, &last.mark, key));
    }
    keys.extend(prompt.results.first().and_then(|result| of_distinctive_id(&result.id, key)));
    keys
}

/// The keys that `follows` gives for a request which goes on from this answer.
pub fn known_as(prompt: Option<&Prompt>, answer: &AnswerSoFar, key: HashKey) -> Vec<Digest> {
    let mut keys = Vec::from_iter(answer.ids.iter().map(|id| of_id(id, key)));
    let first_call = answer.calls.first();
    if let Some(prompt) = prompt {
        keys.extend(keys_of(prompt.messages, first_call.map_or(&answer.text, |call| &call.id), key));
    }
    // Some frameworks put each result right after its call, so that the last call looks like an answer of its own.
    let last_call = answer.calls.get(1..).and_then(<[ToolCall]>::last);
    keys.extend([first_call, last_call].into_iter().flatten().filter_map(|call| of_distinctive_id(&call.id, key)));
    keys
}

/// The calls that an agent was asked for, by an answer that ended at this cut or else was whole.
pub fn asks_of(answer: &AnswerSoFar, cut: Option<&Cut>, key: HashKey) -> Vec<AskedCall> {
    let count = cut.map_or(answer.calls.len(), |cut| cut.call + 1);
    let ask = |(index, call): (usize, &ToolCall)| {
        let own_cut = cut.filter(|cut| cut.call == index).cloned().or_else(|| Cut::found_in(index, &call.arguments));
        ask_of(call, own_cut, key)
    };
    answer.calls.iter().take(count).enumerate().map(ask).collect()
}

fn ask_of(call: &ToolCall, cut: Option<Cut>, key: HashKey) -> AskedCall {
    let mut ask = AskedCall { id: id_digest(&call.id, key), tool: label(&call.name), ..AskedCall::default() };
    match cut {
        Some(cut) => {
            ask.arguments = argument_values::of(&cut.mended, key, MAX_SENT);
            ask.cut = ask.arguments.pop();
            ask.arguments.truncate(MAX_ASKED);
            let whole = argument_values::of(&call.arguments, key, MAX_SENT);
            ask.uncut = whole.into_iter().find(|value| ask.cut.is_some_and(|cut| cut.0 == value.0));
        }
        None => ask.arguments = argument_values::of(&call.arguments, key, MAX_ASKED),
    }
    ask
}

/// None for a call that has no id.
pub fn id_digest(id: &str, key: HashKey) -> Option<Digest> {
    (!id.is_empty()).then(|| of_id(id, key))
}

fn keys_of(messages: u64, mark: &str, key: HashKey) -> [Digest; 2] {
    let messages = after_messages(messages, key);
    [key.join(messages, of_id(mark.trim(), key)), messages]
}

fn after_messages(messages: u64, key: HashKey) -> Digest {
    key.digest(&[b"messages", &messages.to_le_bytes()])
}

fn of_distinctive_id(id: &str, key: HashKey) -> Option<Digest> {
    (id.len() >= MIN_DISTINCTIVE_ID).then(|| of_id(id, key))
}

fn of_id(id: &str, key: HashKey) -> Digest {
    key.digest(&[b"id", id.as_bytes()])
}
