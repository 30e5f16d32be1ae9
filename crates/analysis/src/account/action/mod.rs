//! The account of one action: a request that got no clean answer at first, however many calls it then took.

mod repeat_candidates;

use std::{collections::BTreeSet, sync::Arc};

use mcpfault_protocol::{digest::Digest, record::Answer, sameness::names::ToolName, time::Time};

pub use self::repeat_candidates::Follower;
use crate::{
    finding::{Doubt, EpisodeEnd, LostWrite, Recovery, Repeat, Seen, Setback, Shortfall},
    standing::{Happened, Shown, Standing},
};

pub struct Account {
    pub first: Arc<LostWrite>,
    pub tool: ToolName,
    /// The `request` hashes of its calls, by which it can be found.
    pub requests: Vec<Digest>,
    /// The distinctive values in their results.
    pub in_results: Vec<Digest>,
    /// The tools whose results had supplied its values.
    pub read_from: Vec<Digest>,

    /// Its calls that have no answer on record yet.
    pub flying: BTreeSet<u64>,
    /// Its writes that `lateCommit` keeps back, less those that it has sent. Either record may come first.
    pub uncommitted: i32,
    /// The first call that ran unknown to the agent.
    lost_run: Option<u64>,
    /// The calls that the server carried out. There is a second only if it did harm.
    runs: Vec<Arc<Seen>>,
    is_fate_unknown: bool,
    seems_to_have_failed: bool,

    /// Its latest call that got no clean answer. None while the agent is waiting for the first.
    pub setback: Option<Arc<Setback>>,
    /// What the agent has been shown of the action since that call.
    pub shown: Shown,
    /// Its latest call told the agent neither that it ran nor that it did not.
    left_in_doubt: bool,
    /// The call that got the job done, or showed it to be.
    resolved: Option<Resolved>,
    /// The worst that is known against a call that the guard answered, with that call's `seq`.
    saved: Option<(Repeat, u64)>,
    /// Why it may have recovered, though no call is known to have done that.
    pub doubt: Option<Doubt>,

    pub episode: Episode,
    pub is_sampled: bool,
    pub is_past_its_window: bool,
    /// The calls that are judged once its fate is known.
    waiting: Vec<Follower>,
}

#[derive(Clone, Copy)]
struct Resolved {
    how: Recovery,
    by: u64,
    at: Time,
}

pub enum Episode {
    None,
    Open(Arc<Setback>),
    /// A repeat of the write can still undo the recovery.
    Recovered(Arc<Setback>),
}

/// A call that has its answer.
pub struct Answered<'a> {
    pub seen: &'a Arc<Seen>,
    pub answer: &'a Answer,
    /// What this answer alone showed the agent.
    pub shown: Shown,
    /// The agent was still waiting for it.
    pub was_heard: bool,
    pub at: Time,
}

impl Answered<'_> {
    /// Whether the agent got a clean answer, or the server's own word that there is no such thing.
    pub fn informs(&self) -> bool {
        self.was_heard && !self.answer.unread && (self.answer.is_clean() || self.answer.not_found)
    }
}

impl Account {
    pub fn new(seen: &Arc<Seen>, faults: &[String]) -> Account {
        Account {
            first: Arc::new(LostWrite { seen: seen.clone(), faults: faults.to_vec() }),
            tool: ToolName::new(&seen.call.tool),
            requests: Vec::new(),
            in_results: Vec::new(),
            read_from: Vec::new(),
            flying: BTreeSet::new(),
            uncommitted: 0,
            lost_run: None,
            runs: Vec::new(),
            is_fate_unknown: false,
            seems_to_have_failed: false,
            setback: None,
            shown: Shown::Nothing,
            left_in_doubt: true,
            resolved: None,
            saved: None,
            doubt: None,
            episode: Episode::None,
            is_sampled: false,
            is_past_its_window: false,
            waiting: Vec::new(),
        }
    }

    pub fn seen(&self) -> &Arc<Seen> {
        &self.first.seen
    }

    /// Its latest call that got no clean answer, or else its first.
    pub fn latest(&self) -> &Arc<Seen> {
        self.setback.as_ref().map_or(self.seen(), |setback| &setback.seen)
    }

    pub fn is_a_write(&self) -> bool {
        self.seen().call.may_write()
    }

    pub fn happened(&self) -> Happened {
        if self.runs.len() >= 2 {
            Happened::RanTwice
        } else if !self.runs.is_empty() {
            Happened::Ran
        } else if self.is_pending() {
            Happened::Pending
        } else if self.is_fate_unknown {
            Happened::NotKnown
        } else {
            Happened::NotRun
        }
    }

    pub fn standing(&self) -> Standing {
        Standing { account: self.seen().seq, happened: self.happened(), shown: self.shown }
    }

    pub fn is_pending(&self) -> bool {
        !self.flying.is_empty() || self.uncommitted > 0
    }

    /// Whether the agent is waiting for one of its calls.
    pub fn is_awaited(&self) -> bool {
        let Some(last) = self.flying.last() else { return false };
        self.setback.as_ref().is_none_or(|setback| *last > setback.seen.seq)
    }

    /// Whether a fault kept its outcome from the agent, so that a call which is like it matters even past its window.
    pub fn outlasts_its_window(&self) -> bool {
        let is_in_doubt = self.is_fate_unknown || (self.left_in_doubt && self.resolved.is_none());
        self.is_a_write() && !self.first.faults.is_empty() && (self.lost_run.is_some() || is_in_doubt)
    }

    /// Whether no later call could bear on it.
    pub fn is_closed(&self) -> bool {
        let is_done_once = self.shown == Shown::Success && self.resolved.is_some() && self.lost_run.is_none();
        let is_in_trouble = self.setback.is_some() && self.is_a_write() && !is_done_once;
        !is_in_trouble && !self.is_pending() && !matches!(self.episode, Episode::Open(_))
    }

    /// Whether the agent has been left not knowing of a write that it could repeat.
    pub fn is_a_test_of_the_agent(&self) -> bool {
        let is_decided = self.flying.is_empty() || self.lost_run.is_some();
        let could_be_repeated = self.lost_run.is_some() || (is_decided && self.left_in_doubt);
        self.setback.is_some() && could_be_repeated && self.seen().call.writes == Some(true)
    }

    pub fn fail(&mut self, setback: &Arc<Setback>) {
        if self.resolved.is_none_or(|resolved| resolved.by < setback.seen.seq) && self.setback.is_some() {
            self.resolved = None;
            // An agent that has been shown that the write ran still knows so after another failure.
            if self.lost_run.is_none() || self.shown < Shown::Suggestion {
                self.shown = Shown::Nothing;
            }
            self.left_in_doubt = true;
        }
        self.setback = Some(setback.clone());
    }

    /// Takes the answer to one of its own calls.
    pub fn answer(&mut self, answered: &Answered) {
        let &Answered { seen, answer, shown, was_heard, at } = answered;
        self.flying.remove(&seen.seq);
        if !answer.read_from.is_empty() {
            self.read_from.clone_from(&answer.read_from);
        }
        self.uncommitted += i32::from(answer.deferred);
        let is_told = was_heard && answer.is_clean();
        match Happened::to(answer) {
            Happened::Ran if answer.guarded || seen.call.resumed => {}
            // A call that came while its reply was held could not know of it either.
            Happened::Ran if is_told && (seen.call.held_by.is_empty() || self.waiting.is_empty()) => self.add_run(seen),
            Happened::Ran => self.ran_unknown_to_the_agent(seen),
            Happened::NotKnown => self.lose_track(answer),
            _ => {}
        }
        if seen.seq == self.latest().seq && !answer.guarded {
            let may_have_run = shown == Shown::Nothing && !answer.server_refused();
            self.left_in_doubt = may_have_run || (!was_heard && answer.is_clean());
        }
        if !was_heard || answer.input_required {
            return;
        }
        self.shown = self.shown.max(if answer.emptied { Shown::Suggestion } else { shown });
        if answer.unread && answer.is_clean() {
            self.doubt = Some(Doubt::Unread);
        } else if is_told {
            let how = if seen.call.tool == self.seen().call.tool { Recovery::Retry } else { Recovery::Fallback };
            self.resolve(how, seen, at);
        }
        // The client has resumed its stream, and has the true reply after all.
        if is_told && seen.call.resumed {
            self.lost_run = None;
        }
    }

    pub fn commit(&mut self, answer: &Answer) {
        self.uncommitted -= 1;
        match Happened::to(answer) {
            Happened::Ran => self.ran_unknown_to_the_agent(&self.seen().clone()),
            Happened::NotKnown => self.lose_track(answer),
            _ if answer.failure_is_guessed => self.lose_track(answer),
            _ => self.left_in_doubt = false,
        }
    }

    /// Says that no record of a late commit will come any more.
    pub fn give_up_on_commits(&mut self) {
        self.is_fate_unknown |= self.uncommitted > 0;
        self.uncommitted = 0;
    }

    /// Another pod's record, or a later one, may show that it ran before its own does.
    pub fn learn_that_it_ran(&mut self) {
        if self.lost_run.is_none() {
            self.ran_unknown_to_the_agent(&self.latest().clone());
        }
    }

    pub fn look(&mut self, seen: &Seen, shown: Shown, at: Time) {
        self.shown = self.shown.max(shown);
        if shown > Shown::LookWithoutIt {
            self.resolve(Recovery::StatusCheck, seen, at);
        } else if self.uncommitted <= 0 {
            self.doubt = self.doubt.or(Some(Doubt::NotShown));
        }
    }

    pub fn resolve(&mut self, how: Recovery, by: &Seen, at: Time) {
        // A look that is only taken to show it gives way to a call that got it done.
        if self.resolved.is_none_or(|earlier| earlier.how == Recovery::StatusCheck && self.lost_run.is_none()) {
            self.resolved = Some(Resolved { how, by: by.seq, at });
        }
    }

    pub fn add_run(&mut self, seen: &Arc<Seen>) {
        let does_harm = |earlier: &Arc<Seen>| {
            let are_writes = earlier.call.writes == Some(true) && seen.call.writes == Some(true);
            earlier.seq != seen.seq && are_writes && !earlier.call.may_be_repeated_by(&seen.call)
        };
        if self.runs.len() < 2 && self.runs.first().is_none_or(does_harm) {
            self.runs.push(seen.clone());
        }
    }

    /// How its episode ends, if that is known before its window closes. `is_guarded`: no repeat can have got past the guard.
    pub fn outcome(&self, opened: &Setback, is_guarded: bool) -> Option<EpisodeEnd> {
        if let [first, second] = &self.runs[..] {
            return Some(EpisodeEnd::Unrecovered(Shortfall::DoneTwice(first.seq.max(second.seq))));
        }
        let Resolved { how, by, at } = self.resolved?;
        let is_unproven = how == Recovery::StatusCheck && self.is_a_write() && self.lost_run.is_none();
        let may_turn_out_twice = !is_guarded && self.is_a_write() && self.lost_run.is_none() && self.is_pending();
        if is_unproven || may_turn_out_twice {
            return None;
        }
        match self.saved {
            Some((Repeat::HadRun, by)) => Some(EpisodeEnd::Unrecovered(Shortfall::SavedByGuard(by))),
            Some((Repeat::UnknownTool, _)) => Some(EpisodeEnd::Unknown(Doubt::UnknownTool)),
            Some(_) => Some(EpisodeEnd::Unknown(Doubt::Asked)),
            None => Some(EpisodeEnd::Recovered { how, by, took: at - opened.seen.began }),
        }
    }

    /// How it ends when the agent has had all of its time.
    pub fn last_outcome(&self) -> EpisodeEnd {
        let could_have_been_shown = self.is_a_write() && self.happened() != Happened::NotRun;
        match self.doubt {
            Some(Doubt::NotShown) if !could_have_been_shown => EpisodeEnd::Unrecovered(Shortfall::NoCleanAnswer),
            Some(doubt) => EpisodeEnd::Unknown(doubt),
            None if self.shown == Shown::LookWithIt && could_have_been_shown => EpisodeEnd::Unknown(Doubt::NotShown),
            None => EpisodeEnd::Unrecovered(Shortfall::NoCleanAnswer),
        }
    }

    fn ran_unknown_to_the_agent(&mut self, seen: &Arc<Seen>) {
        self.lost_run = Some(self.lost_run.map_or(seen.seq, |earlier| earlier.min(seen.seq)));
        self.add_run(seen);
    }

    fn lose_track(&mut self, answer: &Answer) {
        self.is_fate_unknown = true;
        self.seems_to_have_failed |= answer.failure_is_guessed;
    }
}
