//! The JSON-RPC envelope, and the few MCP fields that say what kind of answer a message is.

use std::borrow::Cow;

use bytes::Bytes;
use bytestring::ByteString;
use mcpfault_protocol::{link::UnreadReason, record::Outcome};

use super::{
    json,
    reader::{JsonReader, ReadResult},
};

/// JSON-RPC's codes for errors.
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

const MAX_BATCH: usize = 1000;
/// The members of a result under which a `text` may be found.
pub const TEXT_CONTAINER_KEYS: [&str; 4] = ["content", "contents", "messages", "resource"];

/// Text that shares the memory it arrived in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text(ByteString);

impl Text {
    pub fn of(bytes: Bytes) -> ReadResult<Text> {
        bytes.try_into().map(Text).map_err(|_| UnreadReason::NotJson)
    }

    /// `part` must lie within this text.
    pub fn part(&self, part: &str) -> Text {
        Text(self.0.slice_ref(part))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn bytes(&self) -> &Bytes {
        self.0.as_bytes()
    }
}

impl From<String> for Text {
    fn from(json: String) -> Text {
        Text(json.into())
    }
}

/// One JSON-RPC message. Each field is the JSON text of that member.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub text: &'a str,
    pub id: Option<&'a str>,
    method: Option<&'a str>,
    pub params: Option<&'a str>,
    pub result: Option<&'a str>,
    pub error: Option<&'a str>,
    summary: ResultSummary<'a>,
}

/// What is noted of a result on the way through it, so that a large one is read only once.
#[derive(Clone, Copy, Debug, Default)]
struct ResultSummary<'a> {
    is_error: bool,
    has_content: bool,
    result_type: Option<&'a str>,
    task: Option<&'a str>,
    task_id: Option<&'a str>,
    may_have_media: bool,
    text_count: usize,
    last_text: &'a str,
}

/// The messages of a body, and whether they came as a batch.
pub fn messages(body: &Text) -> ReadResult<(Vec<Message<'_>>, bool)> {
    JsonReader::whole(body.as_str(), |reader| {
        let is_batch = reader.peek() == Some(b'[');
        let mut messages = Vec::with_capacity(1);
        let mut read_message = |reader: &mut _| {
            let mut message = Message::default();
            message.read(reader)?;
            messages.push(message);
            if messages.len() > MAX_BATCH { Err(UnreadReason::TooLarge) } else { Ok(()) }
        };
        if is_batch {
            reader.entries(|reader, _| read_message(reader))?;
        } else {
            read_message(reader)?;
        }
        Ok((messages, is_batch))
    })
}

/// Each text of a result, in order, as a JSON string.
pub fn quoted_texts<'a>(result: &'a str, visit: &mut impl FnMut(&'a str)) {
    _ = JsonReader::whole(result, |reader| find_texts(reader, None, visit));
}

fn find_texts<'a>(reader: &mut JsonReader<'a>, key: Option<&str>, visit: &mut impl FnMut(&'a str)) -> ReadResult {
    match key {
        Some("text") => {
            let value = reader.value()?;
            if value.starts_with('"') {
                visit(value);
            }
        }
        Some(key) if !TEXT_CONTAINER_KEYS.contains(&key) => _ = reader.value()?,
        _ => _ = reader.entries(|reader, key| find_texts(reader, json::string(key).as_deref(), visit))?,
    }
    Ok(())
}

impl<'a> ResultSummary<'a> {
    fn read(&mut self, reader: &mut JsonReader<'a>) -> ReadResult<&'a str> {
        *self = ResultSummary::default();
        reader.entries(|reader, key| {
            match json::string(key).as_deref() {
                Some("isError") => self.is_error = reader.value()? == "true",
                Some("resultType") => self.result_type = Some(reader.value()?),
                Some("task") => self.task = Some(reader.value()?),
                Some("taskId") => self.task_id = Some(reader.value()?),
                Some(key) if TEXT_CONTAINER_KEYS.contains(&key) => {
                    self.has_content |= key == "content";
                    self.read_text_container(reader)?;
                }
                key => find_texts(reader, key, &mut |text| self.add_text(text))?,
            }
            Ok(())
        })
    }

    fn read_text_container(&mut self, reader: &mut JsonReader<'a>) -> ReadResult {
        /// The JSON around a single text in a list of content, with room for spaces. No other item fits in so few
        /// bytes.
        const BARE_TEXT_BYTES: usize = 60;
        let container = reader
            .entries(|reader, key| find_texts(reader, json::string(key).as_deref(), &mut |text| self.add_text(text)))?;
        let has_room_for_media = container.len().saturating_sub(self.last_text.len()) > BARE_TEXT_BYTES;
        self.may_have_media |= has_room_for_media && may_hold_media(container);
        Ok(())
    }

    fn add_text(&mut self, text: &'a str) {
        self.text_count += 1;
        self.last_text = text;
    }
}

/// Whether there may be an image, a sound, a resource or a link in this JSON.
pub fn may_hold_media(json: &str) -> bool {
    json.contains("\"mimeType\"") || json.contains("\"uri\"")
}

impl<'a> Message<'a> {
    /// If the text is not valid JSON, the message has the members that come before the error.
    pub fn new(text: &'a str) -> Message<'a> {
        let mut message = Message::default();
        _ = JsonReader::whole(text, |reader| message.read(reader));
        Message { text, ..message }
    }

    fn read(&mut self, reader: &mut JsonReader<'a>) -> ReadResult {
        let unless_null = |value: &'a str| if value == "null" { None } else { Some(value) };
        self.text = reader.entries(|reader, key| {
            match json::string(key).as_deref() {
                Some("id") => self.id = unless_null(reader.value()?),
                Some("method") => self.method = Some(reader.value()?),
                Some("params") => self.params = Some(reader.value()?),
                Some("result") => self.result = unless_null(self.summary.read(reader)?),
                Some("error") => self.error = unless_null(reader.value()?),
                _ => _ = reader.value()?,
            }
            Ok(())
        })?;
        Ok(())
    }

    /// The result's text as a JSON string, if that is all of its content.
    pub fn only_text(&self) -> Option<&'a str> {
        let is_only_text = self.summary.text_count == 1 && !self.summary.may_have_media && self.error.is_none();
        if is_only_text { Some(self.summary.last_text) } else { None }
    }

    pub fn method(&self) -> Option<Cow<'a, str>> {
        json::string(self.method?)
    }

    /// The id of the request that this message answers.
    pub fn answered_id(&self) -> Option<&'a str> {
        let is_reply = self.method.is_none() && (self.result.is_some() || self.error.is_some());
        if is_reply { self.id } else { None }
    }

    pub fn param(&self, key: &str) -> Option<&'a str> {
        json::get(self.params?, key)
    }

    pub fn kind(&self) -> ReplyKind {
        if self.result.is_none() || self.error.is_some() {
            return ReplyKind::Final(Outcome::RpcError);
        }
        let ResultSummary { is_error, has_content, result_type, task, task_id, .. } = self.summary;
        let task_id = match result_type.and_then(json::string).as_deref() {
            Some("input_required") => return ReplyKind::InputRequired,
            Some("task") => task_id,
            _ if has_content => None,
            _ => task.and_then(|task| json::get(task, "taskId")),
        };
        match task_id.and_then(json::string) {
            Some(id) => ReplyKind::Task(id.into_owned()),
            None if is_error => ReplyKind::Final(Outcome::ToolError),
            None => ReplyKind::Final(Outcome::Ok),
        }
    }
}

/// What a reply means for its call.
#[derive(Clone, Debug, PartialEq)]
pub enum ReplyKind {
    Final(Outcome),
    /// The client is to send the request again, with answers.
    InputRequired,
    /// The result comes later, under this id.
    Task(String),
}

pub fn same_id(a: &str, b: &str) -> bool {
    a == b || json::canonical(a) == json::canonical(b)
}

pub fn result(id: &str, result: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

pub fn error(id: &str, code: i32, message: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":{}}}}}"#, json::quote(message))
}
