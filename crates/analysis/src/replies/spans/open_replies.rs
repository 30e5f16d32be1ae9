//! The replies that spans have brought, while a late span could still bring a later one of the same task.

use hashlink::{LinkedHashMap, LruCache};
use mcpfault_protocol::{digest::Digest, time::Time};

use crate::replies::{
    summary::TaskFacts,
    turn_judge::{Judged, TurnJudge},
};

const MAX_CONVERSATIONS: usize = 20_000;

pub struct OpenReply {
    pub conversation: Option<Digest>,
    pub spoke: Time,
    pub is_tied: bool,
    pub judged: Judged,
}

impl OpenReply {
    fn count_in(&self, facts: &mut TaskFacts) {
        facts.replies += 1;
        facts.tied_replies += u64::from(self.is_tied);
    }
}

pub struct OpenReplies {
    by_trace: LinkedHashMap<Digest, OpenReply>,
    /// When the agent last spoke in each conversation.
    last_words: LruCache<Digest, Time>,
}

impl Default for OpenReplies {
    fn default() -> OpenReplies {
        OpenReplies { by_trace: LinkedHashMap::new(), last_words: LruCache::new(MAX_CONVERSATIONS) }
    }
}

impl OpenReplies {
    pub fn add(&mut self, trace: Digest, reply: OpenReply) {
        if let Some(id) = reply.conversation {
            let latest = self.last_words.get(&id).map_or(reply.spoke, |latest| reply.spoke.max(*latest));
            self.last_words.insert(id, latest);
        }
        self.by_trace.insert(trace, reply);
    }

    pub fn withdraw(&mut self, trace: Digest) {
        self.by_trace.remove(&trace);
    }

    pub fn close(&mut self, trace: Digest, judge: &mut TurnJudge) {
        let Some(open) = self.by_trace.remove(&trace) else { return };
        let last_words = open.conversation.and_then(|id| self.last_words.peek(&id));
        let is_last = last_words.is_none_or(|latest| *latest <= open.spoke);
        open.count_in(judge.summary_mut());
        judge.count(open.judged, is_last);
    }

    /// Any conversation may yet go on.
    pub fn add_to(&self, facts: &mut TaskFacts) {
        for open in self.by_trace.values() {
            open.count_in(facts);
            if let Judged::Ruled { going_on, .. } = &open.judged {
                facts.rulings.add(&going_on.clone().without_quotes_of_doubts());
            }
        }
    }
}
