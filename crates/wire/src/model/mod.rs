//! The APIs of models. Each format is one file that turns JSON into the same few [`ModelEvent`]s, and reads nothing else.
//!
//! `prompt` and `answer` sum those events up. `cut` and `ending_early` end an answer in the middle of a call, and `request_copy` reads a request that is too
//! large to hold.

mod answer;
mod answer_reader;
mod call_counter;
mod chat;
mod cut;
mod ending_early;
mod event;
mod format;
mod gemini;
mod messages;
mod prompt;
mod request_copy;
mod responses;
#[cfg(test)]
mod tests;

pub use self::{
    answer::{AnswerSoFar, ToolCall},
    answer_reader::AnswerReader,
    cut::Cut,
    ending_early::{broken_stream, cut_body, cut_stream},
    event::{Author, CallPiece, Ending, ModelEvent, ToolResult},
    format::{ModelError, ModelFormat},
    prompt::{LastAnswer, Prompt, PromptResult},
    request_copy::RequestCopy,
};
use crate::outline::Part;

/// The format of the requests that are posted to this path, if it is one that we read.
pub fn format_of(url: &str) -> Option<&'static dyn ModelFormat> {
    let path = path_of(url);
    if path.ends_with("/chat/completions") {
        Some(&chat::Chat)
    } else if path.ends_with("/responses") {
        Some(&responses::Responses)
    } else if path.ends_with("/messages") && !path.contains("/threads/") {
        Some(&messages::Messages)
    } else if path.ends_with(":generateContent") || path.ends_with(":streamGenerateContent") {
        Some(&gemini::Gemini)
    } else {
        None
    }
}

/// The model that a URL names, as Gemini's and Azure's do.
pub fn model_in(url: &str) -> Option<&str> {
    let path = path_of(url);
    let (_, rest) = path.rsplit_once("/models/").or_else(|| path.rsplit_once("/deployments/"))?;
    rest.split([':', '/']).next()
}

fn path_of(url: &str) -> &str {
    url.split('?').next().unwrap_or_default().trim_end_matches('/')
}

/// Reads one message of a conversation in whichever format it has, as transcripts and spans hold them.
pub fn read_any_message<'a>(message: Part<'a>, emit: event::Emit<'_, 'a>) {
    let is_a_block = |part: Part| ["tool_use", "tool_result"].contains(&part.get("type").word());
    if message.get("parts").is_present() {
        gemini::read_content(message, emit);
    } else if message.get("content").items().any(is_a_block) {
        messages::read_message(message, emit);
    } else if message.get("role").is_present() {
        chat::read_message(message, emit);
    } else {
        responses::read_item(message, None, emit);
    }
}
