//! Sums up a request to a model, in one pass and in little memory, however long its conversation is.

use std::hash::{Hash, Hasher};

use mcpfault_protocol::record::ModelReply;
use parking_lot::Mutex;
use rustc_hash::FxHasher;

use super::{
    event::{Author, CallPiece, ModelEvent, ToolResult},
    format::ModelFormat,
};
use crate::{
    client::label,
    json,
    outline::{Outline, Part},
    reader::ReadResult,
};

const MAX_RESULTS: usize = 128;
/// So much of the start of each result is kept.
const MAX_RESULT_BYTES: usize = 2048;

#[derive(Debug, Default)]
pub struct Prompt {
    /// Empty if only the URL names it.
    pub model: String,
    /// A quick hash of its messages. It leaves out instructions, which may tell the time, and images.
    pub messages: u64,
    /// How many texts, calls and results those are.
    pub turns: usize,
    /// The ids by which the provider keeps what came before them.
    pub earlier_ids: Vec<String>,
    /// The model's latest answer among them.
    pub last_answer: Option<LastAnswer>,
    /// The results that came after that.
    pub results: Vec<PromptResult>,
    /// The end of what the user has said, latest last.
    pub user_texts: Vec<String>,
    /// The size of all its text and its tools' descriptions.
    pub text_bytes: usize,
    text_to_count: Mutex<Option<String>>,
}

#[derive(Debug, PartialEq)]
pub struct LastAnswer {
    /// What `Prompt::messages` was for the request that got it.
    pub messages_before: u64,
    /// The id of its first call, or else its text.
    pub mark: String,
    pub has_user_text_after_it: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct PromptResult {
    pub id: String,
    /// Empty if the request does not say.
    pub tool: String,
    pub is_error: bool,
    pub text: String,
}

/// A prompt as far as it has been read. Nothing is copied until it is known to be among the last.
#[derive(Default)]
struct PromptReader<'a> {
    hasher: FxHasher,
    turns: usize,
    text_bytes: usize,
    earlier_ids: Vec<Part<'a>>,
    user_texts: Vec<Part<'a>>,
    is_in_an_answer: bool,
    /// How many of `user_texts` came before the latest answer.
    earlier_user_texts: usize,
    /// The hash of the messages before the latest answer, and that answer's texts and calls.
    before_answer: Option<u64>,
    answer_texts: Vec<Part<'a>>,
    calls: Vec<CallPiece<'a>>,
    results: Vec<ToolResult<'a>>,
}

impl Prompt {
    pub fn read(format: &dyn ModelFormat, json: &str) -> ReadResult<Prompt> {
        let outline = Outline::of(json)?;
        let request = outline.root();
        let tools = request.get("tools").json();
        let mut reader = PromptReader { text_bytes: tools.len(), ..PromptReader::default() };
        format.read_request(request, &mut |event| reader.add(event));
        let text_to_count = (!format.gives_usage(request)).then(|| all_text(format, request) + tools).into();
        Ok(Prompt { model: label(&request.get("model").text()), text_to_count, ..reader.finish() })
    }

    /// All of its text, if the answer is not going to give its tokens. It is given once, so that it is not kept.
    pub fn take_text_to_count(&self) -> Option<String> {
        self.text_to_count.lock().take()
    }
}

impl<'a> PromptReader<'a> {
    fn add(&mut self, event: ModelEvent<'a>) {
        match event {
            ModelEvent::Said(_, text) if text.word().is_empty() => {}
            ModelEvent::Said(Author::System, text) => self.text_bytes += text.word().len(),
            ModelEvent::Said(Author::User, text) => {
                self.is_in_an_answer = false;
                self.user_texts.push(text);
                self.add_turn(b'u', [text]);
            }
            ModelEvent::Said(Author::Agent, text) => {
                self.enter_answer();
                self.answer_texts.push(text);
                self.add_turn(b'a', [text]);
            }
            ModelEvent::Called(call) => {
                self.enter_answer();
                self.calls.push(call);
                self.add_turn(b'c', [call.id, call.name, call.arguments]);
            }
            ModelEvent::Returned(result) => {
                self.is_in_an_answer = false;
                self.results.push(result);
                self.add_turn(b'r', result.pieces());
            }
            ModelEvent::KeptAs(id) => {
                self.earlier_ids.push(id);
                self.add_turn(b'k', [id]);
            }
            ModelEvent::Thought(_) | ModelEvent::Used(_) | ModelEvent::Ended(_) | ModelEvent::Closed => {}
        }
    }

    fn add_turn(&mut self, kind: u8, parts: impl IntoIterator<Item = Part<'a>>) {
        self.turns += 1;
        kind.hash(&mut self.hasher);
        for part in parts {
            self.hasher.write(part.json().as_bytes());
            self.text_bytes += part.json().len();
        }
    }

    fn enter_answer(&mut self) {
        if !std::mem::replace(&mut self.is_in_an_answer, true) {
            self.before_answer = Some(self.hasher.finish());
            self.earlier_user_texts = self.user_texts.len();
            self.answer_texts.clear();
            self.calls.clear();
            self.results.clear();
        }
    }

    fn finish(self) -> Prompt {
        let mark = match self.calls.first() {
            Some(call) => call.id.word().into(),
            None => self.answer_texts.iter().map(|text| text.text()).collect(),
        };
        let has_user_text_after_it = self.user_texts.len() > self.earlier_user_texts;
        Prompt {
            messages: self.hasher.finish(),
            turns: self.turns,
            earlier_ids: self.earlier_ids.iter().map(|id| id.word().into()).collect(),
            last_answer: self.before_answer.map(|messages_before| LastAnswer {
                messages_before,
                mark,
                has_user_text_after_it,
            }),
            results: self.results.iter().take(MAX_RESULTS).map(|result| self.describe(result)).collect(),
            user_texts: latest_texts(&self.user_texts),
            text_bytes: self.text_bytes,
            ..Prompt::default()
        }
    }

    fn describe(&self, result: &ToolResult<'a>) -> PromptResult {
        let call = self.calls.iter().find(|call| call.id.is_present() && call.id.json() == result.id.json());
        let name = result.name.or(call.map(|call| call.name).unwrap_or_default());
        let mut text = String::new();
        for piece in result.pieces() {
            if text.len() < MAX_RESULT_BYTES {
                text += &start_of(piece, MAX_RESULT_BYTES);
                text.push('\n');
            }
        }
        PromptResult { id: result.id.word().into(), tool: label(&name.text()), is_error: result.is_error, text }
    }
}

/// Only as much of a long string is unescaped as is wanted.
fn start_of(piece: Part, bytes: usize) -> String {
    let written = piece.json();
    let shorten = |length: usize| &written[..written.floor_char_boundary(length)];
    if !piece.is_string() {
        return shorten(bytes).into();
    }
    if written.len() <= bytes {
        return piece.text().into();
    }
    // An escape takes at most six bytes, so one of these ends outside any.
    (bytes - 6..bytes)
        .find_map(|length| Some(json::string(&format!("{}\"", shorten(length)))?.into()))
        .unwrap_or_default()
}

fn latest_texts(texts: &[Part]) -> Vec<String> {
    let mut latest = Vec::new();
    let mut room = ModelReply::MAX_ASKED_BYTES;
    for text in texts.iter().rev() {
        let Some(left) = room.checked_sub(text.word().len()) else {
            latest.push(end_of(text.word(), room));
            break;
        };
        latest.push(text.text().into());
        room = left;
    }
    latest.reverse();
    latest
}

/// At most so many bytes from the end of a string as written. It starts at a space, since no escape has one in it.
fn end_of(written: &str, bytes: usize) -> String {
    let end = &written[written.ceil_char_boundary(written.len() - bytes)..];
    let from_a_space = end.find(' ').map_or("", |space| &end[space..]);
    json::string(&format!("\"{from_a_space}\"")).map(String::from).unwrap_or_default()
}

fn all_text(format: &dyn ModelFormat, request: Part) -> String {
    let mut all = String::new();
    let mut add = |part: Part| {
        all += &part.text_or_json();
        all.push('\n');
    };
    format.read_request(request, &mut |event| match event {
        ModelEvent::Said(_, text) => add(text),
        ModelEvent::Called(call) => [call.name, call.arguments].into_iter().for_each(&mut add),
        ModelEvent::Returned(result) => result.pieces().for_each(&mut add),
        _ => {}
    });
    all
}
