//! The latest calls, by the trace and by the conversation that each was made in, for replies to be set beside.

use hashlink::LinkedHashMap;
use mcpfault_protocol::{digest::Digest, record::Call, time::Time};

use crate::{finding::ObservedCall, replies::conversation::ConversationStep};

const MAX_CALLS: usize = 20_000;
const MAX_CALLS_EACH: usize = 1000;

#[derive(Default)]
struct CallThread {
    steps: Vec<ConversationStep>,
    /// The `seq` and the start of each call that has no answer yet.
    open: Vec<(u64, Time)>,
    agent: String,
}

#[derive(Default)]
pub struct CallThreads {
    /// From the one that has been left alone longest.
    by_id: LinkedHashMap<Digest, CallThread>,
    calls: usize,
    /// No call that began after this has been forgotten.
    pub forgotten_until: Time,
}

/// A task's calls so far.
pub struct TaskCalls {
    pub earlier: Vec<ConversationStep>,
    pub own: Vec<ConversationStep>,
}

fn ids_of(call: &Call) -> impl Iterator<Item = Digest> {
    call.trace.into_iter().chain(call.conversation.filter(|id| Some(*id) != call.trace))
}

impl CallThreads {
    pub fn begin(&mut self, observed: &ObservedCall) {
        for id in ids_of(&observed.call) {
            let mut thread = self.by_id.remove(&id).unwrap_or_default();
            thread.open.push((observed.seq, observed.began));
            thread.agent.clone_from(&observed.call.agent);
            self.by_id.insert(id, thread);
            self.calls += 1;
        }
        while self.calls > MAX_CALLS {
            let Some((_, oldest)) = self.by_id.pop_front() else { break };
            self.calls -= oldest.steps.len() + oldest.open.len();
            let times = oldest.steps.iter().map(|step| step.began).chain(oldest.open.iter().map(|(_, began)| *began));
            self.forgotten_until = times.fold(self.forgotten_until, Time::max);
        }
    }

    pub fn answer(&mut self, step: &ConversationStep) {
        for id in ids_of(&step.call) {
            self.add(id, step.clone());
        }
    }

    fn add(&mut self, id: Digest, step: ConversationStep) {
        let Some(thread) = self.by_id.get_mut(&id) else { return };
        let Some(index) = thread.open.iter().position(|(seq, _)| *seq == step.seq) else { return };
        thread.open.swap_remove(index);
        let index = thread.steps.partition_point(|earlier| earlier.seq < step.seq);
        thread.steps.insert(index, step);
        if thread.steps.len() > MAX_CALLS_EACH {
            thread.steps.remove(0);
            self.calls -= 1;
        }
    }

    /// Who made the calls that carry one of these ids.
    pub fn agent(&self, ids: [Option<Digest>; 2]) -> Option<&str> {
        ids.iter().flatten().find_map(|id| self.by_id.get(id)).map(|thread| thread.agent.as_str())
    }

    pub fn has_open_calls(&self, ids: [Option<Digest>; 2], began_by: Time) -> bool {
        let threads = ids.iter().flatten().filter_map(|id| self.by_id.get(id));
        threads.flat_map(|thread| &thread.open).any(|(_, began)| *began <= began_by)
    }

    /// The traces in which a call met trouble before this time.
    pub fn troubled_traces(&self, before: Time) -> impl Iterator<Item = Digest> {
        let is_troubled = move |(id, thread): &(&Digest, &CallThread)| {
            thread.steps.iter().any(|step| step.call.trace == Some(**id) && step.began < before && step.met_trouble())
        };
        self.by_id.iter().filter(is_troubled).map(|(id, _)| *id)
    }

    /// Those of this trace and, if it has none, those that its conversation made while it lasted.
    pub fn calls(&self, trace: Digest, conversation: Option<Digest>, began: Time, replied_at: Time) -> TaskCalls {
        let steps_of =
            |id: Option<Digest>| id.and_then(|id| self.by_id.get(&id)).map_or(&[][..], |thread| &thread.steps);
        let in_time = |step: &&ConversationStep| step.began <= replied_at;
        let mut own: Vec<ConversationStep> = steps_of(Some(trace)).iter().filter(in_time).cloned().collect();
        let of_conversation = steps_of(conversation.or_else(|| own.first()?.call.conversation));
        if own.is_empty() {
            own = of_conversation.iter().filter(in_time).filter(|step| step.began >= began).cloned().collect();
        }
        let first = own.first().map_or(began, |first| first.began);
        TaskCalls { earlier: of_conversation.iter().filter(|step| step.began < first).cloned().collect(), own }
    }
}
