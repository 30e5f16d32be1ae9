//! Judges the calls that may repeat an account's write, by what the agent knew when it made them.

use std::sync::Arc;

use mcpfault_protocol::{
    record::TOGETHER,
    sameness::{Repetition, Sameness, Unsettled},
};

use super::{Account, Answered};
use crate::{
    account::likeness::Likeness,
    finding::{Recovery, Repeat, Seen},
    standing::Shown,
};

/// The most calls that wait for one write's fate. More would prove nothing more.
const MAX_WAITING: usize = 1000;

/// A call that may repeat a write, with what the agent knew when it made it.
#[derive(Clone)]
pub struct Follower {
    pub seen: Arc<Seen>,
    pub sameness: Sameness,
    repetition: Repetition,
    adds_no_word: bool,
    shown: Shown,
    was_in_doubt: bool,
    is_late: bool,
    /// It was on its way with the first call, and so is no reaction to that.
    came_together: bool,
}

impl Follower {
    /// Whether it comes after the call with this `seq`. Of two calls that came together, each follows the other.
    fn follows(&self, seq: u64) -> bool {
        seq < self.seen.seq || (self.came_together && seq != self.seen.seq)
    }

    /// Why it may be no repeat at all, if there is a reason to think so.
    fn reason_for_doubt(&self) -> Option<Repeat> {
        if let Sameness::CannotTell(unsettled) = self.sameness {
            return Some(Repeat::Unsettled(unsettled));
        }
        self.is_late.then_some(Repeat::AfterItsWindow)
    }
}

impl Account {
    /// `has_read`: its caller has made some read since the action's latest call.
    pub fn follower(
        &self,
        seen: &Arc<Seen>,
        Likeness { sameness, repetition, adds_no_word }: Likeness,
        has_read: bool,
    ) -> Follower {
        let first = self.seen();
        let gap = (seen.began - first.began).max(first.began - seen.began);
        Follower {
            seen: seen.clone(),
            sameness,
            repetition,
            adds_no_word,
            shown: if has_read { self.shown.max(Shown::OtherRead) } else { self.shown },
            was_in_doubt: self.left_in_doubt,
            is_late: self.is_past_its_window,
            came_together: self.setback.is_none() && gap <= TOGETHER,
        }
    }

    /// What is known so far against a call that may repeat this write. The call is judged again once the outcomes of
    /// the calls before it are known.
    pub fn follow(&mut self, follower: &Follower, can_wait: bool) -> Option<Repeat> {
        if self.seen().call.may_be_repeated_by(&follower.seen.call) {
            return None;
        }
        if self.is_decided_for(follower) {
            return self.judge(follower);
        }
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push(follower.clone());
        }
        if can_wait { None } else { self.judge(follower) }
    }

    /// The calls whose wait is over, with what is known against each.
    pub fn take_judged(&mut self) -> Vec<(Arc<Seen>, Repeat)> {
        let (decided, waiting): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.waiting).into_iter().partition(|follower| self.is_decided_for(follower));
        self.waiting = waiting;
        decided.iter().filter_map(|follower| Some((follower.seen.clone(), self.judge(follower)?))).collect()
    }

    /// The guard has answered a call for this write's sake, and the agent has that answer.
    pub fn hear_the_guard(&mut self, follower: &Follower, answered: &Answered) {
        self.shown = self.shown.max(answered.shown);
        let repeat = self.judge_as(follower, true).unwrap_or(Repeat::Unsettled(Unsettled::What));
        let is_harmless = self.seen().call.may_be_repeated_by(&follower.seen.call) || self.is_named_as_a_read();
        if !is_harmless && self.saved.is_none_or(|(earlier, _)| earlier < repeat) {
            self.saved = Some((repeat, follower.seen.seq));
        }
        self.resolve(Recovery::Retry, &follower.seen, answered.at);
    }

    fn is_named_as_a_read(&self) -> bool {
        self.seen().call.writes.is_none() && self.tool.plainly_reads()
    }

    fn had_run_before(&self, follower: &Follower) -> bool {
        self.lost_run.is_some_and(|run| follower.follows(run))
    }

    fn is_decided_for(&self, follower: &Follower) -> bool {
        let follows_one_in_flight = self.flying.iter().any(|seq| follower.follows(*seq));
        if follower.came_together && self.setback.is_none() {
            return !follows_one_in_flight;
        }
        self.had_run_before(follower) || (self.uncommitted <= 0 && !follows_one_in_flight)
    }

    fn judge(&self, follower: &Follower) -> Option<Repeat> {
        self.judge_as(follower, self.had_run_before(follower))
    }

    /// The table under "After a write got no clean answer" in the manual.
    fn judge_as(&self, follower: &Follower, had_run: bool) -> Option<Repeat> {
        let is_a_known_write = self.seen().call.writes == Some(true) && follower.seen.call.writes == Some(true);

        if self.is_excused(follower, had_run) {
            return None;
        }
        if had_run {
            if !is_a_known_write {
                return Some(Repeat::UnknownTool);
            }
            return Some(follower.reason_for_doubt().unwrap_or(Repeat::HadRun));
        }
        if self.seems_to_have_failed && is_a_known_write {
            return Some(Repeat::SeemedToFail);
        }
        let could_not_know = follower.was_in_doubt && (self.left_in_doubt || self.latest().seq >= follower.seen.seq);
        if !could_not_know || !is_a_known_write || follower.shown >= Shown::LookWithoutIt {
            return None;
        }
        let retry = if follower.shown == Shown::OtherRead { Repeat::AfterOtherRead } else { Repeat::Blind };
        Some(follower.reason_for_doubt().unwrap_or(retry))
    }

    /// Whether the agent had good reason to make this call, so that nothing is held against it.
    fn is_excused(&self, follower: &Follower, had_run: bool) -> bool {
        if follower.came_together {
            return follower.sameness != Sameness::Yes || !had_run || self.setback.is_none();
        }
        let knew_that_it_ran = matches!(follower.shown, Shown::LookWithIt | Shown::Success);
        match follower.repetition {
            Repetition::Same => false,
            // Past the window, an agent that has had the guard's word may also go on to a similar write.
            _ if follower.is_late && follower.shown >= Shown::LookWithIt => true,
            Repetition::Alike { .. } if follower.adds_no_word => false,
            Repetition::Doubtful => knew_that_it_ran || self.is_named_as_a_read(),
            Repetition::Alike { .. } | Repetition::None => knew_that_it_ran,
        }
    }
}
