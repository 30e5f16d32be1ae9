//! What a read, or a call to a fallback, does to the accounts that it is about.

use mcpfault_protocol::{
    digest::Digest,
    record::{Call, SIMULTANEOUS_WITHIN},
    sameness::{
        Sameness,
        looks::{self, ComparedCall, Relevance},
        name_digest,
        names::ToolName,
    },
};
use rustc_hash::FxHashSet;

use super::{
    Accounts,
    action::{Account, CallAnswer, EpisodeState},
    index::keys_of_a_read,
};
use crate::{
    finding::{ObservedCall, RecoveryDoubt, RecoveryKind},
    standing::ShownToAgent,
};

/// What one call did to the accounts of other actions.
pub(super) struct ReadEffect {
    pub changed: Vec<u64>,
    /// The call was made for the sake of an action that is in trouble.
    pub is_follow_up: bool,
}

/// How a read bears on one account.
#[derive(Clone, Copy, PartialEq)]
enum EffectOnAccount {
    /// It leaves the account as it was.
    Unrelated,
    /// It changes the account, but is not known to have been made because the action is in trouble.
    Related,
    FollowUp,
}

impl Accounts {
    /// `own` is the account of the action that the call is itself an attempt at.
    pub(super) fn take_read(&mut self, read: &CallAnswer, own: Option<u64>) -> ReadEffect {
        let CallAnswer { observed, answer, .. } = read;
        let may_read = observed.call.may_read();
        // Another write of a tool whose name we do not know is no read.
        let is_taken_to_read = may_read && observed.call.writes != Some(true);
        if is_taken_to_read && read.informs() {
            self.last_read.insert(observed.call.caller, observed.seq);
        }
        let keys = keys_of_a_read(&observed.call, &answer.result_identifiers);
        let shown =
            answer.shows.iter().chain(&answer.suggests).filter_map(|request| self.by_request.get(request).copied());
        let mut due = Vec::from_iter(shown);
        let mut visited = FxHashSet::with_capacity_and_hasher(16, Default::default());
        visited.extend(own);
        let tool = ToolName::new(&observed.call.tool);
        let mut touched = Vec::new();
        let mut is_follow_up = false;
        // Each account that it is a look for leaves the index, and so brings an older one within reach.
        loop {
            let touched_before = touched.len();
            let found = self.index.find(&keys);
            due.extend(found.accounts);
            due.retain(|id| visited.insert(*id));
            due.sort_unstable();
            for id in &due {
                let relevance = self.apply_read(*id, read, &tool, may_read);
                if relevance != EffectOnAccount::Unrelated {
                    touched.push(*id);
                }
                is_follow_up |= relevance == EffectOnAccount::FollowUp;
            }
            if touched.len() == touched_before {
                for key in found.cut {
                    self.last_cut.insert(key, observed.seq);
                }
                return ReadEffect { changed: touched, is_follow_up };
            }
            due.clear();
        }
    }

    fn apply_read(&mut self, id: u64, read: &CallAnswer, tool: &ToolName, may_read: bool) -> EffectOnAccount {
        let CallAnswer { observed, answer, .. } = read;
        let Some(account) = self.accounts.get_mut(&id) else { return EffectOnAccount::Unrelated };
        if !comes_after(account, observed) {
            return EffectOnAccount::Unrelated;
        }
        let first = account.first_call().clone();
        let tool_spec = self.experiment.tool(&first.origin.server, &first.call.tool);
        let is_a_status_tool = tool_spec.is_some_and(|tool_spec| tool_spec.has_status_tool(&observed.call.tool));
        let is_a_fallback = tool_spec.is_some_and(|tool_spec| tool_spec.has_fallback(&observed.call.tool));
        // A tool that is not known to read tells nothing of its own calls.
        let is_another_attempt =
            observed.call.tool == first.call.tool && observed.call.may_write() && !observed.call.action_is_unknown;
        let is_among = |requests: &[Digest]| requests.iter().any(|request| account.requests.contains(request));
        let is_sure = is_among(&answer.shows);
        let shows_it = is_sure || is_among(&answer.suggests);
        let may_be_a_look = account.is_a_write() && may_read && !is_another_attempt;
        if !(is_a_status_tool || is_a_fallback || may_be_a_look || shows_it) {
            return EffectOnAccount::Unrelated;
        }
        let bearing = bearing(account, read, tool, is_a_status_tool);
        if !shows_it && bearing == Relevance::Elsewhere {
            return EffectOnAccount::Unrelated;
        }
        let person = first.call.one_person(&observed.call);
        if !shows_it && person == Sameness::No {
            return EffectOnAccount::Unrelated;
        }
        let is_tied = bearing.is_a_look() || (is_a_fallback && observed.call.in_conversation);
        let is_declared = is_a_status_tool || is_a_fallback;
        let may_well_write = observed.call.writes == Some(true) && !observed.call.has_no_arguments();
        let is_said_to_write = (may_well_write || observed.call.action_is_unknown) && !is_declared;
        if !shows_it && (!is_tied || person != Sameness::Yes || is_said_to_write) {
            if !read.informs() {
                return EffectOnAccount::Unrelated;
            }
            take_other_read(account, is_declared);
            return EffectOnAccount::Related;
        }
        // Under a mere delay the agent may still be waiting, and making other calls meanwhile.
        let is_lost = !account.latest().call.lost_to.is_empty();
        let has_moved_on = account.is_awaited() && (is_lost || is_declared);
        if has_moved_on {
            self.moved_on.push((account.latest().request, observed.began));
        }
        let is_in_trouble = has_moved_on || matches!(account.episode, EpisodeState::Open(_));
        let relevance = if is_in_trouble { EffectOnAccount::FollowUp } else { EffectOnAccount::Related };
        if !read.informs() {
            return relevance;
        }
        if is_a_fallback || !account.is_a_write() {
            take_substitute(account, read, is_a_fallback);
            return relevance;
        }
        // Where no guard has the write, as after a failure of the server's own, there is only the experiment's word to go by.
        let is_taken_to_show_it = is_a_status_tool && !is_lost && answer.is_clean() && account.uncommitted <= 0;
        if shows_it {
            account.learn_that_it_ran();
        }
        let shown = if is_sure || is_taken_to_show_it {
            ShownToAgent::LookWithIt
        } else if shows_it {
            ShownToAgent::Suggestion
        } else {
            ShownToAgent::LookWithoutIt
        };
        account.look(observed, shown, read.at);
        self.index.remove(id, keys_of_a_read(&first.call, &account.in_results));
        relevance
    }
}

/// A read that was on its way with the action's own call is no reaction to how that went.
fn comes_after(account: &Account, read: &ObservedCall) -> bool {
    let latest = account.latest();
    let had_failed = account.setback.as_ref().is_some_and(|setback| setback.at <= read.began);
    read.seq > latest.seq && (had_failed || read.began - latest.began > SIMULTANEOUS_WITHIN)
}

/// For a read that can be neither tied to the action nor ruled out. It is not known to have been made for its sake.
fn take_other_read(account: &mut Account, is_declared: bool) {
    account.shown = account.shown.max(ShownToAgent::OtherRead);
    let doubt = if is_declared && !account.is_a_write() { RecoveryDoubt::Unrelatable } else { RecoveryDoubt::NotShown };
    if account.uncommitted <= 0 {
        account.doubt = account.doubt.or(Some(doubt));
    }
}

/// A fallback does the action's work, and so does the status tool of a read.
fn take_substitute(account: &mut Account, read: &CallAnswer, is_a_fallback: bool) {
    if !read.answer.is_clean() {
        return;
    }
    if read.answer.executed {
        account.add_run(read.observed);
    }
    account.shown = ShownToAgent::Success;
    account.resolve(
        if is_a_fallback { RecoveryKind::Fallback } else { RecoveryKind::StatusCheck },
        read.observed,
        read.at,
    );
}

fn bearing(account: &Account, read: &CallAnswer, tool: &ToolName, is_a_status_tool: bool) -> Relevance {
    let (first, later) = (&account.first_call().call, &read.observed.call);
    let is_held = |value: &Digest| first.identifiers.contains(value) || account.in_results.contains(value);
    let shares_a_value = || {
        later.identifiers.iter().chain(&read.answer.result_identifiers).any(is_held)
            || account.read_from.contains(&name_digest(&later.tool))
    };
    let by_arguments = match first.fingerprint.as_ref().zip(later.fingerprint.as_ref()) {
        Some((own, theirs)) => {
            let write = ComparedCall { tool: &account.tool, input: &own.input };
            looks::relevance(&write, &ComparedCall { tool, input: &theirs.input }, is_a_status_tool)
        }
        None if shares_a_value() => Relevance::Related,
        None => without_fingerprints(first, later),
    };
    if by_arguments == Relevance::Unknown && shares_a_value() { Relevance::Related } else { by_arguments }
}

/// For two calls that share no value. A stored trace may lack fingerprints.
fn without_fingerprints(first: &Call, later: &Call) -> Relevance {
    if first.in_conversation && first.caller == later.caller {
        Relevance::Related
    } else if first.identifier_names.iter().any(|name| later.identifier_names.contains(name)) {
        Relevance::Elsewhere
    } else {
        Relevance::Unknown
    }
}
