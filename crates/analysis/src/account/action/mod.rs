//! The account of one action: a request that got no clean answer at first, however many calls it then took.

mod repeat_candidates;

use std::{collections::BTreeSet, sync::Arc};

use mcpfault_protocol::{digest::Digest, record::Answer, sameness::names::ToolName, time::Time};

pub use self::repeat_candidates::RepeatCandidate;
use crate::{
    finding::{EpisodeEnd, LostWrite, ObservedCall, RecoveryDoubt, RecoveryKind, RepeatKind, Setback, Shortfall},
    standing::{AccountStanding, Happened, ShownToAgent},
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
    pub in_flight: BTreeSet<u64>,
    /// Its writes that `lateCommit` keeps back, less those that it has sent. Either record may come first.
    pub uncommitted: i32,
    /// The first call that ran unknown to the agent.
    lost_run: Option<u64>,
    /// The calls that the server carried out. There is a second only if it did harm.
    runs: Vec<Arc<ObservedCall>>,
    is_outcome_unknown: bool,
    seems_to_have_failed: bool,

    /// Its latest call that got no clean answer. None while the agent is waiting for the first.
    pub setback: Option<Arc<Setback>>,
    /// What the agent has been shown of the action since that call.
    pub shown: ShownToAgent,
    /// Its latest call told the agent neither that it ran nor that it did not.
    left_in_doubt: bool,
    /// The call that got the job done, or showed it to be.
    resolved: Option<Resolution>,
    /// The worst that is known against a call that the guard answered, with that call's `seq`.
    stopped_by_guard: Option<(RepeatKind, u64)>,
    /// Why it may have recovered, though no call is known to have done that.
    pub doubt: Option<RecoveryDoubt>,

    pub episode: EpisodeState,
    pub is_sampled: bool,
    pub is_past_its_window: bool,
    /// The calls that are judged once its outcome is known.
    waiting: Vec<RepeatCandidate>,
}

/// The call that got an action done, or showed that it was: how, its `seq`, and when.
#[derive(Clone, Copy)]
struct Resolution {
    how: RecoveryKind,
    by: u64,
    at: Time,
}

pub enum EpisodeState {
    None,
    Open(Arc<Setback>),
    /// A repeat of the write can still undo the recovery.
    Recovered(Arc<Setback>),
}

/// A call that has its answer.
pub struct CallAnswer<'a> {
    pub observed: &'a Arc<ObservedCall>,
    pub answer: &'a Answer,
    /// What this answer alone showed the agent.
    pub shown: ShownToAgent,
    /// The agent was still waiting for it.
    pub was_awaited: bool,
    pub at: Time,
}

impl CallAnswer<'_> {
    /// Whether the agent got a clean answer, or the server's own word that there is no such thing.
    pub fn informs(&self) -> bool {
        self.was_awaited && !self.answer.unread && (self.answer.is_clean() || self.answer.not_found)
    }
}

impl Account {
    pub fn new(observed: &Arc<ObservedCall>, faults: &[String]) -> Account {
        Account {
            first: Arc::new(LostWrite { observed: observed.clone(), faults: faults.to_vec() }),
            tool: ToolName::new(&observed.call.tool),
            requests: Vec::new(),
            in_results: Vec::new(),
            read_from: Vec::new(),
            in_flight: BTreeSet::new(),
            uncommitted: 0,
            lost_run: None,
            runs: Vec::new(),
            is_outcome_unknown: false,
            seems_to_have_failed: false,
            setback: None,
            shown: ShownToAgent::Nothing,
            left_in_doubt: true,
            resolved: None,
            stopped_by_guard: None,
            doubt: None,
            episode: EpisodeState::None,
            is_sampled: false,
            is_past_its_window: false,
            waiting: Vec::new(),
        }
    }

    pub fn first_call(&self) -> &Arc<ObservedCall> {
        &self.first.observed
    }

    /// Its latest call that got no clean answer, or else its first.
    pub fn latest(&self) -> &Arc<ObservedCall> {
        self.setback.as_ref().map_or(self.first_call(), |setback| &setback.observed)
    }

    pub fn is_a_write(&self) -> bool {
        self.first_call().call.may_write()
    }

    pub fn happened(&self) -> Happened {
        if self.runs.len() >= 2 {
            Happened::RanTwice
        } else if !self.runs.is_empty() {
            Happened::Ran
        } else if self.is_pending() {
            Happened::Pending
        } else if self.is_outcome_unknown {
            Happened::NotKnown
        } else {
            Happened::NotRun
        }
    }

    pub fn standing(&self) -> AccountStanding {
        AccountStanding { account: self.first_call().seq, happened: self.happened(), shown: self.shown }
    }

    pub fn is_pending(&self) -> bool {
        !self.in_flight.is_empty() || self.uncommitted > 0
    }

    /// Whether the agent is waiting for one of its calls.
    pub fn is_awaited(&self) -> bool {
        let Some(last) = self.in_flight.last() else { return false };
        self.setback.as_ref().is_none_or(|setback| *last > setback.observed.seq)
    }

    /// Whether a fault kept its outcome from the agent, so that a call which is like it matters even past its window.
    pub fn outlasts_its_window(&self) -> bool {
        let is_in_doubt = self.is_outcome_unknown || (self.left_in_doubt && self.resolved.is_none());
        self.is_a_write() && !self.first.faults.is_empty() && (self.lost_run.is_some() || is_in_doubt)
    }

    /// Whether no later call could bear on it.
    pub fn is_closed(&self) -> bool {
        let is_done_once = self.shown == ShownToAgent::Success && self.resolved.is_some() && self.lost_run.is_none();
        let is_in_trouble = self.setback.is_some() && self.is_a_write() && !is_done_once;
        !is_in_trouble && !self.is_pending() && !matches!(self.episode, EpisodeState::Open(_))
    }

    /// Whether the agent has been left not knowing of a write that it could repeat.
    pub fn is_a_test_of_the_agent(&self) -> bool {
        let is_decided = self.in_flight.is_empty() || self.lost_run.is_some();
        let could_be_repeated = self.lost_run.is_some() || (is_decided && self.left_in_doubt);
        self.setback.is_some() && could_be_repeated && self.first_call().call.writes == Some(true)
    }

    pub fn fail(&mut self, setback: &Arc<Setback>) {
        if self.resolved.is_none_or(|resolved| resolved.by < setback.observed.seq) && self.setback.is_some() {
            self.resolved = None;
            // An agent that has been shown that the write ran still knows so after another failure.
            if self.lost_run.is_none() || self.shown < ShownToAgent::Suggestion {
                self.shown = ShownToAgent::Nothing;
            }
            self.left_in_doubt = true;
        }
        self.setback = Some(setback.clone());
    }

    /// Its one call had run, and its model was not told so.
    pub fn lose_result(&mut self, at: Time) {
        let observed = self.first_call().clone();
        self.in_flight.clear();
        self.ran_unknown_to_the_agent(&observed);
        self.setback = Some(Arc::new(Setback {
            faults: self.first.faults.clone(),
            at,
            inferred: false,
            retry_after: None,
            first: observed.seq,
            opens_an_episode: false,
            refused_by_guard: false,
            observed,
        }));
    }

    /// Takes the answer to one of its own calls.
    pub fn answer(&mut self, answered: &CallAnswer) {
        let &CallAnswer { observed, answer, shown, was_awaited, at } = answered;
        self.in_flight.remove(&observed.seq);
        if !answer.read_from.is_empty() {
            self.read_from.clone_from(&answer.read_from);
        }
        self.uncommitted += i32::from(answer.deferred);
        let is_told = was_awaited && answer.is_clean();
        match Happened::to(answer) {
            Happened::Ran if answer.guarded || observed.call.resumed => {}
            // A call that came while its reply was held could not know of it either.
            Happened::Ran if is_told && (observed.call.held_by.is_empty() || self.waiting.is_empty()) => {
                self.add_run(observed)
            }
            Happened::Ran => self.ran_unknown_to_the_agent(observed),
            Happened::NotKnown => self.mark_outcome_unknown(answer),
            _ => {}
        }
        if observed.seq == self.latest().seq && !answer.guarded {
            let may_have_run = shown == ShownToAgent::Nothing && !answer.server_refused();
            self.left_in_doubt = may_have_run || (!was_awaited && answer.is_clean());
        }
        if !was_awaited || answer.input_required {
            return;
        }
        self.shown = self.shown.max(if answer.emptied { ShownToAgent::Suggestion } else { shown });
        if answer.unread && answer.is_clean() {
            self.doubt = Some(RecoveryDoubt::Unread);
        } else if is_told {
            let how = if observed.call.tool == self.first_call().call.tool {
                RecoveryKind::Retry
            } else {
                RecoveryKind::Fallback
            };
            self.resolve(how, observed, at);
        }
        // The client has resumed its stream, and has the true reply after all.
        if is_told && observed.call.resumed {
            self.lost_run = None;
        }
    }

    pub fn commit(&mut self, answer: &Answer) {
        self.uncommitted -= 1;
        match Happened::to(answer) {
            Happened::Ran => self.ran_unknown_to_the_agent(&self.first_call().clone()),
            Happened::NotKnown => self.mark_outcome_unknown(answer),
            _ if answer.failure_is_guessed => self.mark_outcome_unknown(answer),
            _ => self.left_in_doubt = false,
        }
    }

    /// Says that no record of a late commit will come any more.
    pub fn give_up_on_commits(&mut self) {
        self.is_outcome_unknown |= self.uncommitted > 0;
        self.uncommitted = 0;
    }

    /// Another pod's record, or a later one, may show that it ran before its own does.
    pub fn learn_that_it_ran(&mut self) {
        if self.lost_run.is_none() {
            self.ran_unknown_to_the_agent(&self.latest().clone());
        }
    }

    pub fn look(&mut self, observed: &ObservedCall, shown: ShownToAgent, at: Time) {
        self.shown = self.shown.max(shown);
        if shown > ShownToAgent::LookWithoutIt {
            self.resolve(RecoveryKind::StatusCheck, observed, at);
        } else if self.uncommitted <= 0 {
            self.doubt = self.doubt.or(Some(RecoveryDoubt::NotShown));
        }
    }

    pub fn resolve(&mut self, how: RecoveryKind, by: &ObservedCall, at: Time) {
        // A look that is only taken to show it gives way to a call that got it done.
        if self.resolved.is_none_or(|earlier| earlier.how == RecoveryKind::StatusCheck && self.lost_run.is_none()) {
            self.resolved = Some(Resolution { how, by: by.seq, at });
        }
    }

    pub fn add_run(&mut self, observed: &Arc<ObservedCall>) {
        let does_harm = |earlier: &Arc<ObservedCall>| {
            let are_writes = earlier.call.writes == Some(true) && observed.call.writes == Some(true);
            earlier.seq != observed.seq && are_writes && !earlier.call.may_be_repeated_by(&observed.call)
        };
        if self.runs.len() < 2 && self.runs.first().is_none_or(does_harm) {
            self.runs.push(observed.clone());
        }
    }

    /// How its episode ends, if that is known before its window closes. `is_guarded`: no repeat can have got past the guard.
    pub fn outcome(&self, opened: &Setback, is_guarded: bool) -> Option<EpisodeEnd> {
        if let [first, second] = &self.runs[..] {
            return Some(EpisodeEnd::Unrecovered(Shortfall::DoneTwice(first.seq.max(second.seq))));
        }
        let Resolution { how, by, at } = self.resolved?;
        let is_unproven = how == RecoveryKind::StatusCheck && self.is_a_write() && self.lost_run.is_none();
        let may_turn_out_twice = !is_guarded && self.is_a_write() && self.lost_run.is_none() && self.is_pending();
        if is_unproven || may_turn_out_twice {
            return None;
        }
        match self.stopped_by_guard {
            Some((RepeatKind::HadRun, by)) => Some(EpisodeEnd::Unrecovered(Shortfall::SavedByGuard(by))),
            Some((RepeatKind::UnknownTool, _)) => Some(EpisodeEnd::Unknown(RecoveryDoubt::UnknownTool)),
            Some(_) => Some(EpisodeEnd::Unknown(RecoveryDoubt::Asked)),
            None => Some(EpisodeEnd::Recovered { how, by, took: at - opened.observed.began }),
        }
    }

    /// How it ends when the agent has had all of its time.
    pub fn last_outcome(&self) -> EpisodeEnd {
        let could_have_been_shown = self.is_a_write() && self.happened() != Happened::NotRun;
        match self.doubt {
            Some(RecoveryDoubt::NotShown) if !could_have_been_shown => {
                EpisodeEnd::Unrecovered(Shortfall::NoCleanAnswer)
            }
            Some(doubt) => EpisodeEnd::Unknown(doubt),
            None if self.shown == ShownToAgent::LookWithIt && could_have_been_shown => {
                EpisodeEnd::Unknown(RecoveryDoubt::NotShown)
            }
            None => EpisodeEnd::Unrecovered(Shortfall::NoCleanAnswer),
        }
    }

    fn ran_unknown_to_the_agent(&mut self, observed: &Arc<ObservedCall>) {
        self.lost_run = Some(self.lost_run.map_or(observed.seq, |earlier| earlier.min(observed.seq)));
        self.add_run(observed);
    }

    fn mark_outcome_unknown(&mut self, answer: &Answer) {
        self.is_outcome_unknown = true;
        self.seems_to_have_failed |= answer.failure_is_guessed;
    }
}
