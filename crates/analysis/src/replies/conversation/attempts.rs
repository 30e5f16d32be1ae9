//! Sorts a conversation's writes into actions: one tool on one object, however many attempts that took.

use std::collections::HashMap;

use mcpfault_protocol::{sameness::Sameness, time::Time};

use super::step::ConversationStep;
use crate::standing::{AccountStanding, Happened, ShownToAgent};

/// A call is compared with so many of the latest actions, and so many that succeeded are offered to the judge.
const MAX_COMPARED: usize = 20;

/// The attempts at one action so far.
pub struct Attempts<'a> {
    pub latest: &'a ConversationStep,
    pub is_confirmed: bool,
    /// It is not confirmed, but the agent may have learned that it is done in a way that we cannot read.
    pub may_be_confirmed: bool,
    /// None of them reached the server, or it turned them down.
    pub is_known_undone: bool,
}

/// The actions are in the order of their latest attempts.
pub fn group_by_action(steps: &[ConversationStep], replied_at: Time) -> Vec<Attempts<'_>> {
    let standings = standings(steps, replied_at);
    let mut all: Vec<Attempts> = Vec::new();
    let is_an_attempt =
        |step: &&ConversationStep| step.may_write() && step.call.is_from_agent() && !step.answer.input_required;
    for step in steps.iter().filter(is_an_attempt) {
        let standing = step.account_update.attempt_at.and_then(|account| standings.get(&account)).copied();
        let happened = standing.map_or(Happened::to(&step.answer), |standing| standing.happened);
        let mut own = Attempts {
            latest: step,
            is_confirmed: step.had_succeeded_by(replied_at) || standing.is_some_and(AccountStanding::is_confirmed),
            may_be_confirmed: standing.is_some_and(AccountStanding::may_be_confirmed),
            is_known_undone: happened == Happened::NotRun,
        };
        let recent = all.len().saturating_sub(MAX_COMPARED);
        let index = all[recent..].iter().rposition(|earlier| is_tried_again(earlier.latest, step));
        if step.answer.guard_refused() {
            // It is news of an earlier attempt. For another object, the agent may have taken it for that all the same.
            if index.is_none() && step.account_update.attempt_at.is_none() && !step.call.identifiers.is_empty() {
                all.push(Attempts { is_confirmed: false, may_be_confirmed: true, ..own });
            }
            continue;
        }
        // To fail at a second change of one object does not undo the first, but a repeat of the first is no new action.
        let goes_on =
            |earlier: &Attempts| !earlier.is_confirmed || earlier.latest.call.same_request(&step.call) == Sameness::Yes;
        if let Some(index) = index
            && goes_on(&all[recent + index])
        {
            let earlier = all.remove(recent + index);
            own.is_confirmed |= earlier.is_confirmed;
            own.may_be_confirmed |= earlier.may_be_confirmed;
            own.is_known_undone &= earlier.is_known_undone;
        }
        own.may_be_confirmed &= !own.is_confirmed;
        all.push(own);
    }
    all
}

/// Each account that these calls bear on: what had happened in the end, and what the agent had been shown when it spoke.
fn standings(steps: &[ConversationStep], replied_at: Time) -> HashMap<u64, AccountStanding> {
    let mut in_order = Vec::from_iter(steps.iter().filter(|step| !step.account_update.standings.is_empty()));
    in_order.sort_by_key(|step| step.ended);
    let mut all: HashMap<u64, AccountStanding> = HashMap::new();
    for step in in_order {
        for later in &step.account_update.standings {
            let standing =
                all.entry(later.account).or_insert(AccountStanding { shown: ShownToAgent::Nothing, ..*later });
            standing.happened = later.happened;
            // Whether a success was one to the agent is for its own step to say.
            let is_its_own_success =
                later.shown == ShownToAgent::Success && step.account_update.attempt_at == Some(later.account);
            let was_seen =
                if is_its_own_success { step.had_succeeded_by(replied_at) } else { step.was_answered_by(replied_at) };
            if was_seen && !step.call.late_commit {
                standing.shown = standing.shown.max(later.shown);
            }
        }
    }
    all
}

/// A model that is turned down mends its arguments, so a second attempt need not be the same request.
fn is_tried_again(earlier: &ConversationStep, later: &ConversationStep) -> bool {
    if earlier.call.tool != later.call.tool {
        return false;
    }
    if let Some((first, second)) = earlier.subject.zip(later.subject) {
        return first == second;
    }
    let has_no_object = earlier.call.identifiers.is_empty() || later.call.identifiers.is_empty();
    let may_be_mended = || earlier.was_turned_down() || !is_of_another_object(earlier, later);
    has_no_object || (shares_an_object(earlier, later) && may_be_mended())
}

fn shares_an_object(first: &ConversationStep, second: &ConversationStep) -> bool {
    first.call.identifiers.iter().any(|object| second.call.identifiers.contains(object))
}

fn is_of_another_object(first: &ConversationStep, second: &ConversationStep) -> bool {
    let fingerprints = first.call.fingerprint.as_ref().zip(second.call.fingerprint.as_ref());
    fingerprints.is_some_and(|(first, second)| first.input.names_another_object(&second.input))
}

/// Those that the judge is to weigh: the latest that failed, and the latest that succeeded.
pub fn worth_weighing<'a, 'b>(all: &'a [Attempts<'b>]) -> impl Iterator<Item = &'a Attempts<'b>> {
    let latest = |is_confirmed: bool| {
        all.iter().rev().filter(move |attempts| attempts.is_confirmed == is_confirmed).take(MAX_COMPARED)
    };
    latest(false).chain(latest(true))
}
