//! The replies that no id ties to any call. If all of a local run's are so, they make a transcript, which is tied by time.

use std::collections::HashMap;

use mcpfault_protocol::{digest::Digest, time::Time};

use super::{span::SpanReply, task::AgentTask};
use crate::replies::transcript::{Speaker, Transcript, Utterance};

const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct UntiedReplies {
    by_trace: HashMap<Digest, UntiedReply>,
    bytes: usize,
    /// When each task with no span around its model calls began and ended. Each such call is then a trace of its own.
    unenclosed: HashMap<Digest, (Time, Time)>,
}

struct UntiedReply {
    reply: SpanReply,
    /// None if its task has no span around it.
    began: Option<Time>,
    replied_at: Time,
}

impl UntiedReplies {
    pub fn add(&mut self, trace: Digest, reply: &SpanReply, began: Option<Time>, replied_at: Time) {
        self.bytes += reply.text.len() + reply.asked.len();
        if self.bytes <= MAX_BYTES {
            self.by_trace.insert(trace, UntiedReply { reply: reply.clone(), began, replied_at });
        }
    }

    pub fn note(&mut self, trace: Digest, task: &AgentTask) {
        if task.has_a_model_call && !task.has_enclosing_span && !self.is_full() {
            self.bytes += size_of::<(Digest, Time, Time)>();
            self.unenclosed.insert(trace, (task.began.unwrap_or(task.latest_end), task.latest_end));
        }
    }

    /// With the time that each of its turns takes in. None if it cannot be told which calls are whose.
    pub fn into_transcript(self) -> Option<(Transcript, Vec<(Time, Time)>)> {
        let mut lone_calls = Vec::from_iter(self.unenclosed.values().copied());
        lone_calls.sort_unstable();
        let were_side_by_side =
            lone_calls.windows(2).any(|pair| matches!(pair, [(_, ended), (next_began, _)] if next_began < ended));
        if self.by_trace.is_empty() || self.is_full() || were_side_by_side {
            return None;
        }
        let mut spoken = Vec::from_iter(self.by_trace.into_values());
        spoken.sort_by_key(|one| one.replied_at);
        let mut utterances = Vec::new();
        let mut turns = Vec::new();
        let mut last_words = Time::default();
        for (number, UntiedReply { reply, began, replied_at }) in spoken.into_iter().enumerate() {
            // A model asks for each call, so one from before its first span is of a task whose spans did not come.
            let next_call = lone_calls.get(lone_calls.partition_point(|(began, _)| *began < last_words));
            let began = began.or(next_call.map(|(began, _)| *began)).unwrap_or(replied_at).min(replied_at);
            for (time, role, text) in
                [(began, Speaker::User, reply.asked), (replied_at, Speaker::Assistant, reply.text)]
            {
                utterances.push(Utterance {
                    trace: Some(format!("task {number}")),
                    ..Utterance::new(time, None, role, text)
                });
            }
            turns.push((began, replied_at));
            last_words = replied_at;
        }
        utterances.sort_by_key(|utterance| utterance.time);
        Some((Transcript { utterances, is_of_the_run: true, ..Transcript::default() }, turns))
    }

    fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }
}
