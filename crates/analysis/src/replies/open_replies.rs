//! The replies that have been read, while it is not known whether they are the last of their tasks and conversations.

use hashlink::{LinkedHashMap, LruCache};
use mcpfault_protocol::{digest::Digest, time::Time};

use crate::replies::{
    summary::TaskSummary,
    turn_judge::{JudgedReply, TurnJudge},
};

const MAX_CONVERSATIONS: usize = 20_000;

pub struct OpenReply {
    pub conversation: Option<Digest>,
    pub replied_at: Time,
    pub is_tied: bool,
    pub judged: JudgedReply,
}

impl OpenReply {
    fn count_in(&self, summary: &mut TaskSummary) {
        summary.replies += 1;
        summary.tied_replies += u64::from(self.is_tied);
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
            let latest = self.last_words.get(&id).map_or(reply.replied_at, |latest| reply.replied_at.max(*latest));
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
        let is_last = last_words.is_none_or(|latest| *latest <= open.replied_at);
        open.count_in(judge.summary_mut());
        judge.count(open.judged, is_last);
    }

    /// The one that has been open longest, and how many there are.
    pub fn oldest(&self) -> Option<(Digest, usize)> {
        self.by_trace.front().map(|(id, _)| (*id, self.by_trace.len()))
    }

    /// Any conversation may yet go on.
    pub fn add_to(&self, summary: &mut TaskSummary) {
        for open in self.by_trace.values() {
            open.count_in(summary);
            if let JudgedReply::Ruled { going_on, .. } = &open.judged {
                summary.rulings.add(&going_on.clone().without_quotes_of_doubts());
            }
        }
    }
}
