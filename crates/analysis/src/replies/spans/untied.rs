//! The replies that no id ties to any call. If all of a local run's are so, they make a transcript, which is tied by time.

use std::collections::HashMap;

use mcpfault_protocol::{digest::Digest, time::Time};

use super::{span::Reply, task::Task};
use crate::replies::transcript::{Role, Transcript, Utterance};

const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Untied {
    by_trace: HashMap<Digest, Spoken>,
    bytes: usize,
    /// When each task with no span around its model calls began and ended. Each such call is then a trace of its own.
    frameless: HashMap<Digest, (Time, Time)>,
}

struct Spoken {
    reply: Reply,
    /// None if its task has no span around it.
    began: Option<Time>,
    spoke: Time,
}

impl Untied {
    pub fn add(&mut self, trace: Digest, reply: &Reply, began: Option<Time>, spoke: Time) {
        self.bytes += reply.text.len() + reply.asked.len();
        if self.bytes <= MAX_BYTES {
            self.by_trace.insert(trace, Spoken { reply: reply.clone(), began, spoke });
        }
    }

    pub fn note(&mut self, trace: Digest, task: &Task) {
        if task.has_a_model_call && !task.has_a_frame && !self.is_full() {
            self.bytes += size_of::<(Digest, Time, Time)>();
            self.frameless.insert(trace, (task.began.unwrap_or(task.latest_end), task.latest_end));
        }
    }

    /// With the time that each of its turns takes in. None if it cannot be told which calls are whose.
    pub fn into_transcript(self) -> Option<(Transcript, Vec<(Time, Time)>)> {
        let mut lone_calls = Vec::from_iter(self.frameless.values().copied());
        lone_calls.sort_unstable();
        let were_side_by_side =
            lone_calls.windows(2).any(|pair| matches!(pair, [(_, ended), (next_began, _)] if next_began < ended));
        if self.by_trace.is_empty() || self.is_full() || were_side_by_side {
            return None;
        }
        let mut spoken = Vec::from_iter(self.by_trace.into_values());
        spoken.sort_by_key(|one| one.spoke);
        let mut utterances = Vec::new();
        let mut turns = Vec::new();
        let mut last_words = Time::default();
        for (number, Spoken { reply, began, spoke }) in spoken.into_iter().enumerate() {
            // A model asks for each call, so one from before its first span is of a task whose spans did not come.
            let next_call = lone_calls.get(lone_calls.partition_point(|(began, _)| *began < last_words));
            let began = began.or(next_call.map(|(began, _)| *began)).unwrap_or(spoke).min(spoke);
            for (time, role, text) in [(began, Role::User, reply.asked), (spoke, Role::Assistant, reply.text)] {
                utterances.push(Utterance {
                    trace: Some(format!("task {number}")),
                    ..Utterance::new(time, None, role, text)
                });
            }
            turns.push((began, spoke));
            last_words = spoke;
        }
        utterances.sort_by_key(|utterance| utterance.time);
        Some((Transcript { utterances, is_of_the_run: true, ..Transcript::default() }, turns))
    }

    fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }
}
