//! What the model's API has shown already, so that spans which tell of it again count for nothing.

use std::{collections::VecDeque, time::Duration};

use hashlink::LruCache;
use mcpfault_protocol::{record::ModelUsage, time::Time};

use crate::{
    finding::{Finding, TaskEnd},
    replies::summary::TokenUsage,
};

const MAX_REMEMBERED: usize = 20_000;
const MAX_COUNTS: usize = 4000;
const MAX_WITH_ONE_COUNT: usize = 100;
/// The agent's clock may be this far from ours.
const CLOCK_ERROR: Duration = Duration::from_secs(1);

pub struct OnTheWire {
    /// By their output tokens, with those of reasoning and without, since some instrumentations leave them out.
    requests: LruCache<u64, VecDeque<SeenRequest>>,
    /// The `seq` of each call whose task's reply has been seen.
    answered_for: LruCache<u64, ()>,
}

#[derive(Clone)]
struct SeenRequest {
    began: Time,
    ended: Time,
    agent: String,
    input: u64,
}

impl Default for OnTheWire {
    fn default() -> OnTheWire {
        OnTheWire { requests: LruCache::new(MAX_COUNTS), answered_for: LruCache::new(MAX_REMEMBERED) }
    }
}

impl OnTheWire {
    pub fn observe(&mut self, finding: &Finding) {
        match finding {
            Finding::Answered { observed, answer, at, .. } => {
                let Some(usage) = answer.model_answer.as_ref().and_then(|answer| answer.usage) else { return };
                let agent = observed.call.agent.clone();
                self.add(usage, SeenRequest { began: observed.began, ended: *at, agent, input: usage.input });
            }
            Finding::TaskEnded(task) if matches!(task.end, TaskEnd::Replied { .. }) => {
                for call in &task.calls {
                    self.answered_for.insert(call.observed.seq, ());
                }
            }
            _ => {}
        }
    }

    /// Whether a span's model call was one of these requests. Instrumentations differ on whether cached tokens are input.
    pub fn has_request(&self, agent: &str, usage: TokenUsage, began: Time, ended: Time) -> bool {
        let is_the_same = |seen: &SeenRequest| {
            let overlaps = seen.began <= ended + CLOCK_ERROR && began <= seen.ended + CLOCK_ERROR;
            overlaps && (seen.input == usage.input || (seen.agent == agent && seen.input > usage.input))
        };
        self.requests.peek(&usage.output).is_some_and(|alike| alike.iter().rev().any(is_the_same))
    }

    pub fn has_reply_to(&self, seq: u64) -> bool {
        self.answered_for.contains_key(&seq)
    }

    pub fn has_tied_a_reply(&self) -> bool {
        !self.answered_for.is_empty()
    }

    fn add(&mut self, usage: ModelUsage, request: SeenRequest) {
        let without_reasoning = (usage.reasoning > 0).then(|| usage.output.saturating_sub(usage.reasoning));
        for output in [usage.output].into_iter().chain(without_reasoning) {
            let alike = self.requests.entry(output).or_insert_with(VecDeque::new);
            if alike.len() >= MAX_WITH_ONE_COUNT {
                alike.pop_front();
            }
            alike.push_back(request.clone());
        }
    }
}
