//! A request to a model as a few hashes, so that it can be known again though no prompt is stored.

use std::sync::LazyLock;

use mcpfault_protocol::digest::{Digest, HashKey};
use mcpfault_wire::{client::label, model::model_in};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::matching::shortened;
use crate::secrets;

/// The member that has the conversation, in each format.
const CONVERSATION: [&str; 3] = ["messages", "input", "contents"];
const INSTRUCTIONS: [&str; 4] = ["system", "instructions", "systemInstruction", "system_instruction"];
/// These change from run to run, and say nothing to the model.
const BOOKKEEPING: [&str; 4] = ["user", "metadata", "prompt_cache_key", "safety_identifier"];
/// Some frameworks make these ids up.
const IDS: [&str; 4] = ["id", "tool_call_id", "call_id", "tool_use_id"];
/// Under these is a tool's own data, in which an `id` counts.
const TOOL_DATA: [&str; 4] = ["input", "args", "arguments", "response"];
const MAX_SHOWN_CHARS: usize = 160;

/// What a framework's error has that is another in each run: our ports and directories, addresses in memory, random ids.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?:127\.0\.0\.1|localhost)(?::|', (?:port=)?)[0-9]+|mcpfault-[0-9A-Za-z]{6}|0x[0-9a-f]{8,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    )
});
/// Instructions often tell the model what day it is.
static DATE_OR_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let month = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*";
    let date =
        format!("[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}|{month} [0-9]{{1,2}},? [0-9]{{4}}|[0-9]{{1,2}} {month} [0-9]{{4}}");
    let weekday = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ";
    regex(&format!(r"(?:{weekday})?(?:{date})|[0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]+)?)?(?: [AP]M)?"))
});
/// A date alone may be what the user's task is about. With a time to the second, it is when the task was given.
static TIMESTAMP: LazyLock<Regex> =
    LazyLock::new(|| regex(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed, and tested")
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ModelRequest {
    /// The last part of its path, such as `completions`.
    pub endpoint: String,
    pub model: String,
    /// How many messages its conversation has.
    pub messages: usize,
    pub conversation: Digest,
    /// Of the model's own messages in the conversation.
    pub answers: Digest,
    pub instructions: Digest,
    pub tools: Digest,
    /// Of all else in its body.
    pub settings: Digest,
}

/// A request that has just come.
pub struct ReadRequest {
    pub request: ModelRequest,
    /// What `conversation` would be with only its first message, with its first two, and so on.
    beginnings: Vec<Digest>,
    messages: Vec<Value>,
}

impl ReadRequest {
    pub fn new(target: &str, body: &[u8]) -> ReadRequest {
        let text = String::from_utf8_lossy(body);
        let mut members = match serde_json::from_str(&secrets::hide(&text)) {
            Ok(Value::Object(members)) => members,
            _ => Map::from_iter([("body".into(), text.into())]),
        };
        members.retain(|name, _| !BOOKKEEPING.contains(&name.as_str()));
        let mut instructions = Vec::from_iter(INSTRUCTIONS.iter().filter_map(|name| members.remove(*name)));
        let mut messages = match CONVERSATION.iter().find_map(|name| members.remove(*name)) {
            Some(Value::Array(messages)) => messages,
            other => Vec::from_iter(other),
        };
        instructions.extend(messages.extract_if(.., |message| has_a_role(message, &["system", "developer"])));

        let key = HashKey::from_seed(0);
        let mut beginnings = Vec::new();
        let mut answers = None;
        for message in &mut messages {
            drop_ids(message);
            let is_the_task = answers.is_none() && !is_the_models(message);
            let own = hash(message, if is_the_task { Some(&TIMESTAMP) } else { None });
            beginnings.push(key.join(beginnings.last().copied().unwrap_or_default(), own));
            if is_the_models(message) {
                answers = Some(key.join(answers.unwrap_or_default(), own));
            }
        }
        let path = target.split('?').next().unwrap_or_default();
        let model = members.remove("model");
        let request = ModelRequest {
            endpoint: label(path.rsplit('/').next().unwrap_or_default()),
            model: label(model.as_ref().and_then(Value::as_str).or(model_in(path)).unwrap_or_default()),
            messages: messages.len(),
            conversation: beginnings.last().copied().unwrap_or_default(),
            answers: answers.unwrap_or_default(),
            instructions: hash(&instructions.into(), Some(&DATE_OR_TIME)),
            tools: hash(&members.remove("tools").unwrap_or_default(), None),
            settings: hash(&members.into(), None),
        };
        ReadRequest { request, beginnings, messages }
    }

    /// Words for how it differs from the nearest of the `recorded`.
    pub fn difference_from<'a>(&self, recorded: impl Iterator<Item = &'a ModelRequest>) -> String {
        let own = &self.request;
        let is_a_beginning = |other: &&ModelRequest| {
            other.messages.checked_sub(1).and_then(|last| self.beginnings.get(last)) == Some(&other.conversation)
        };
        let rank = |other: &&ModelRequest| (own.messages - other.messages, own.differing_parts(other).len());
        let Some(nearest) = recorded.filter(is_a_beginning).min_by_key(rank) else {
            return format!("no recorded request begins as this one does: {}", self.shown(0));
        };
        let parts = own.differing_parts(nearest);
        if !parts.is_empty() {
            format!("the nearest recorded request differs in its {}", parts.join(" and its "))
        } else if nearest.messages == own.messages {
            "it was recorded, but was not sent so many times".into()
        } else {
            let (shared, last) = (nearest.messages, self.shown(own.messages - 1));
            format!("the nearest recorded request ends after message {shared}, and this one goes on to: {last}")
        }
    }

    fn shown(&self, index: usize) -> String {
        let message = self.messages.get(index).unwrap_or(&Value::Null);
        let said = ["content", "output", "parts"].iter().find_map(|name| message.get(name)).unwrap_or(message);
        shortened(&said.to_string(), MAX_SHOWN_CHARS)
    }
}

impl ModelRequest {
    /// Whether the two are at one step of a task, whatever the agent has put between the model's answers.
    pub fn is_at_the_step_of(&self, other: &ModelRequest) -> bool {
        (&self.endpoint, self.messages, self.answers, self.tools)
            == (&other.endpoint, other.messages, other.answers, other.tools)
    }

    fn differing_parts(&self, other: &ModelRequest) -> Vec<&'static str> {
        let parts = [
            ("endpoint", self.endpoint != other.endpoint),
            ("model", self.model != other.model),
            ("instructions", self.instructions != other.instructions),
            ("tools", self.tools != other.tools),
            ("settings", self.settings != other.settings),
        ];
        parts.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
    }
}

fn has_a_role(message: &Value, roles: &[&str]) -> bool {
    message["role"].as_str().is_some_and(|role| roles.contains(&role))
}

fn is_the_models(message: &Value) -> bool {
    has_a_role(message, &["assistant", "model"]) || message["type"] == "function_call"
}

fn drop_ids(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|name, _| !IDS.contains(&name.as_str()));
            for (_, member) in members.iter_mut().filter(|(name, _)| !TOOL_DATA.contains(&name.as_str())) {
                drop_ids(member);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(drop_ids),
        _ => {}
    }
}

fn hash(value: &Value, also_ignored: Option<&Regex>) -> Digest {
    let text = value.to_string();
    let mut text = NOISE.replace_all(&text, "").into_owned();
    if let Some(ignored) = also_ignored {
        text = ignored.replace_all(&text, "").into_owned();
    }
    HashKey::from_seed(0).digest(&[text.as_bytes()])
}
