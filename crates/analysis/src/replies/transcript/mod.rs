//! What was said during a run, as a source of replies. `--reply stdout` and `talk` make a transcript too.

mod judging;
mod turns;

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Speaker {
    User,
    Assistant,
}

/// One line of `transcript.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Utterance {
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The id of the trace that it was said in, which the agent's calls may carry too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    pub role: Speaker,
    pub content: String,
    /// The model tokens that the agent says this reply took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
}

impl Utterance {
    pub fn new(time: impl Into<Timestamp>, conversation: Option<String>, role: Speaker, content: String) -> Utterance {
        Utterance { time: time.into(), conversation, trace: None, role, content, tokens: None }
    }
}

#[derive(Default)]
pub struct Transcript {
    /// In the order of time.
    pub utterances: Vec<Utterance>,
    /// The values of each call's arguments, by its `seq`, where it has them.
    pub arguments: HashMap<u64, Vec<String>>,
    /// The `seq` of each call of a conversation, where the transcript lists its calls.
    pub calls: HashMap<String, Vec<u64>>,
    /// Why some of what was said could not be placed among the calls, and is left out.
    pub misfit: Option<String>,
    /// It was taken down during the run itself, and so cannot be another run's.
    pub is_of_the_run: bool,
}

/// What a model wrote after its reasoning. Some servers leave out the opening tag, and a cut answer has no closing one.
pub fn without_reasoning(text: &str) -> &str {
    let mut rest = text;
    for (opening, closing) in [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>")] {
        rest = rest.rsplit_once(closing).map_or(rest, |(_, after)| after);
        rest = rest.split_once(opening).map_or(rest, |(before, _)| before);
    }
    rest
}
