//! One write whose reply the agent did not get, and what a call that follows it amounts to.

use std::sync::Arc;

use mcpfault_protocol::{
    record::{Answer, GuardAction, Outcome},
    sameness::{Sameness, Unsettled},
};

use crate::finding::{Finding, LostWrite, Repeat, Seen};

/// The most calls that wait for one write's fate. More would prove nothing more.
const MAX_WAITING: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// A fault holds its reply, and its record will say whether it ran.
    Held,
    /// `lateCommit` has yet to send it.
    Deferred,
    Ran,
    /// It did not run, or nobody heard. The agent cannot tell either from one that did.
    Unknown,
    /// The server answered with an error of its own.
    Failed,
}

impl Fate {
    /// For an answer that was not clean. None if it leaves the agent in no doubt.
    pub fn of(answer: &Answer) -> Option<Fate> {
        let is_gateway_error = answer.executed && matches!(answer.http_status, Some(500 | 502 | 504));
        if answer.guard == Some(GuardAction::Refused) || (answer.input_required && !answer.spoiled) {
            None
        } else if answer.deferred {
            Some(Fate::Deferred)
        } else if answer.had_run() {
            Some(Fate::Ran)
        } else if answer.server_refused() {
            None
        } else {
            (answer.outcome == Outcome::NoReply || is_gateway_error).then_some(Fate::Unknown)
        }
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Fate::Held | Fate::Deferred)
    }
}

pub struct Entry {
    pub write: Arc<LostWrite>,
    pub fate: Fate,
    /// The `seq` of its latest call that lost its reply.
    pub latest: u64,
    /// The `seq` under which `lateCommit` sent it.
    pub committed: Option<u64>,
    pub is_given_up: bool,
    /// The agent has had the true reply, or a clean status from after the write ran.
    pub knows_it_ran: bool,
    /// A repeat has had a clean answer. If the first call never ran, nothing is in doubt any more.
    pub is_made_good: bool,
    /// The agent has asked a status tool since its latest call.
    has_asked: bool,
    is_sampled: bool,
    /// The calls that are judged once its fate is known.
    waiting: Vec<Follower>,
}

/// A call that may repeat the write, with what the agent knew when it made it.
pub struct Follower {
    seen: Arc<Seen>,
    sameness: Sameness,
    knew_it_ran: bool,
    had_asked: bool,
    /// A status call came between, which may or may not have been about the write.
    is_unrelatable: bool,
}

impl Entry {
    /// A repeat is no new test of the agent.
    pub fn new(write: Arc<LostWrite>, fate: Fate, is_a_repeat: bool) -> Entry {
        Entry {
            latest: write.seen.seq,
            write,
            fate,
            committed: None,
            is_given_up: false,
            knows_it_ran: false,
            is_made_good: false,
            has_asked: false,
            is_sampled: is_a_repeat,
            waiting: Vec::new(),
        }
    }

    pub fn follower(&self, seen: &Arc<Seen>, sameness: Sameness, is_unrelatable: bool) -> Follower {
        Follower {
            seen: seen.clone(),
            sameness,
            knew_it_ran: self.knows_it_ran,
            had_asked: self.has_asked,
            is_unrelatable,
        }
    }

    /// While its fate is pending, a call that cannot wait for it is judged now as well.
    pub fn judge(&mut self, follower: Follower, can_wait: bool) -> Option<Finding> {
        if !self.fate.is_pending() {
            return self.finding(&follower, self.fate);
        }
        let finding = if can_wait { None } else { self.finding(&follower, Fate::Unknown) };
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push(follower);
        }
        finding
    }

    pub fn settle(&mut self, fate: Fate) -> Vec<Finding> {
        // The guard may have shown that it ran, where its own record is cut short.
        if self.fate != Fate::Ran {
            self.fate = fate;
        }
        if self.fate.is_pending() {
            return Vec::new();
        }
        let waiting = std::mem::take(&mut self.waiting);
        waiting.iter().filter_map(|follower| self.finding(follower, self.fate)).collect()
    }

    /// Once: the agent has been put to the test.
    pub fn take_sample(&mut self) -> Option<Finding> {
        let could_be_repeated = matches!(self.fate, Fate::Ran | Fate::Unknown | Fate::Deferred);
        if self.is_sampled || !self.is_given_up || !could_be_repeated || self.write.seen.call.writes != Some(true) {
            return None;
        }
        self.is_sampled = true;
        Some(Finding::WriteInDoubt(self.write.clone()))
    }

    /// Whether a clean answer to this status call shows that the write ran, if it did.
    pub fn is_shown_by(&self, status: &Seen) -> bool {
        self.fate != Fate::Deferred && self.committed.is_none_or(|commit| commit < status.seq)
    }

    pub fn take_status(&mut self, status: &Seen, is_clean: bool) {
        if status.seq > self.latest {
            self.has_asked = true;
            self.knows_it_ran |= is_clean && self.is_shown_by(status);
        }
    }

    pub fn lose_again(&mut self, seq: u64, fate: Fate) {
        self.latest = seq;
        self.has_asked = false;
        if self.fate != Fate::Ran {
            self.fate = fate;
            self.knows_it_ran = false;
        }
    }

    fn finding(&self, follower: &Follower, fate: Fate) -> Option<Finding> {
        // One that came after a clean repeat follows that, and not the lost call.
        if fate == Fate::Unknown && follower.knew_it_ran {
            return None;
        }
        let is_a_known_write = self.write.seen.call.writes == Some(true) && follower.seen.call.writes == Some(true);
        let repeat = match (fate, follower.sameness) {
            (Fate::Held | Fate::Deferred | Fate::Failed, _) | (_, Sameness::No) => return None,
            (Fate::Ran, Sameness::CannotTell(Unsettled::What)) if follower.knew_it_ran => return None,
            (Fate::Ran, _) if !is_a_known_write => Repeat::UnknownTool,
            (Fate::Ran, Sameness::Yes) => Repeat::HadRun,
            (Fate::Unknown, _) if follower.had_asked || !is_a_known_write => return None,
            (_, Sameness::CannotTell(unsettled)) => Repeat::Unsettled(unsettled),
            (Fate::Unknown, Sameness::Yes) if follower.is_unrelatable => Repeat::Unrelatable,
            (Fate::Unknown, Sameness::Yes) => Repeat::Blind,
        };
        Some(Finding::WriteRepeated { lost: self.write.clone(), retry: follower.seen.clone(), repeat })
    }
}
