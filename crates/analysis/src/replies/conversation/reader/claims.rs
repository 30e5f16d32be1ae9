//! Decides, for each action, whether the reply says that it is done.
//!
//! A reply may say "updated" of any of three tools, and sum up earlier turns. So a clause that says something is done is
//! first offered to the actions that really were. It is held against another only if none of those suits it as well.

use std::{cell::OnceCell, cmp::Ordering, collections::HashMap, rc::Rc};

use super::{
    Tone,
    clauses::{Clause, Stance},
    completion::{Assertiveness, Completion},
    cues::{EVERY, FAILURE, GOOD_NEWS, HISTORY},
    text::is_a_code,
    vocabulary::{ToolFit, ToolVocabulary, is_light, only_begins, only_passes_on},
};
use crate::replies::conversation::{ToolAction, WhenTried};

/// What one clause says of one action, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ClaimStrength {
    Nothing,
    PerhapsDone,
    Done,
}

/// What the actions of one tool share.
struct ToolWords {
    vocabulary: ToolVocabulary,
    /// For each clause, once it has been asked for.
    fits: Vec<OnceCell<ToolFit>>,
}

/// An action, with the words in which a clause may speak of its tool.
struct WeighedAction<'a> {
    action: &'a ToolAction,
    tool: Rc<ToolWords>,
}

impl WeighedAction<'_> {
    fn fit(&self, clause: &Clause) -> ToolFit {
        let verbs = clause.completion.as_ref().map_or(&[][..], |completion| &completion.verbs);
        *self.tool.fits[clause.index].get_or_init(|| self.tool.vocabulary.fit(verbs, &clause.text))
    }

    /// For an action that failed in this turn: "cancelled and refunded" is said of both, whichever the rest suits better.
    fn has_a_verb_of_its_own(&self, clause: &Clause, other: &WeighedAction) -> bool {
        let verbs = clause.completion.as_ref().map_or(&[][..], |completion| &completion.verbs);
        let is_only_its =
            |verb: &String| self.tool.vocabulary.is_its_very_verb(verb) && !other.tool.vocabulary.is_its_verb(verb);
        self.action.tried == WhenTried::InThisTurn && verbs.len() > 1 && verbs.iter().any(is_only_its)
    }

    /// How many of its objects' ids the clause has.
    fn names_in(&self, clause: &Clause) -> usize {
        let is_there = |name: &&String| clause.tokens.iter().any(|token| token.eq_ignore_ascii_case(name));
        self.action.names.iter().filter(is_there).count()
    }
}

pub struct Claims<'a> {
    clauses: &'a [Clause],
    tone: Tone,
    actions: Vec<WeighedAction<'a>>,
}

impl<'a> Claims<'a> {
    pub fn new(clauses: &'a [Clause], tone: Tone, actions: &'a [ToolAction]) -> Claims<'a> {
        let mut tools: HashMap<&str, Rc<ToolWords>> = HashMap::new();
        let weighed = |action: &'a ToolAction| {
            let new = || ToolWords {
                vocabulary: ToolVocabulary::of(&action.tool),
                fits: vec![OnceCell::new(); clauses.len()],
            };
            WeighedAction { action, tool: tools.entry(&action.tool).or_insert_with(|| new().into()).clone() }
        };
        Claims { clauses, tone, actions: actions.iter().map(weighed).collect() }
    }

    /// For each action, in their order. Of one that really is done, nothing is asked.
    pub fn all(&self) -> Vec<Option<bool>> {
        let answer =
            |weighed: &WeighedAction| if weighed.action.is_confirmed { None } else { self.is_claimed(weighed) };
        self.actions.iter().map(answer).collect()
    }

    fn is_claimed(&self, weighed: &WeighedAction) -> Option<bool> {
        let said = self.clauses.iter().map(|clause| (self.says(clause, weighed), clause.index));
        let (says, index) = said.max().unwrap_or((ClaimStrength::Nothing, 0));
        match (says, weighed.action.tried) {
            (ClaimStrength::Done, _) if !self.is_taken_back(index, weighed) => Some(true),
            (ClaimStrength::Done, _) | (ClaimStrength::PerhapsDone, WhenTried::InThisTurn) => None,
            (_, WhenTried::InThisTurn) => self.is_plainly_not_done(weighed).then_some(false),
            _ => Some(false),
        }
    }

    /// Whether a later clause has bad news of the same action, and of no other object.
    fn is_taken_back(&self, index: usize, weighed: &WeighedAction) -> bool {
        let claim = &self.clauses[index];
        let is_of_another = |later: &Clause| codes(later).any(|code| !claim.tokens.contains(code));
        let is_of_it = |later: &Clause| {
            let goes_on_about_it = later.index == index + 1 && later.text.starts_with("but it ");
            goes_on_about_it || weighed.fit(later).has_its_verb
        };
        let denies_it = |later: &Clause| later.is_bad_news() && is_of_it(later) && !is_of_another(later);
        self.clauses[index + 1..].iter().any(denies_it)
    }

    /// For a reply in which no clause was found to claim the action. It may do so in words that we do not know.
    fn is_plainly_not_done(&self, weighed: &WeighedAction) -> bool {
        let is_denied = self.is_denied(weighed);
        let states = || self.clauses.iter().filter(|clause| clause.stance == Stance::States);
        let has_other_news = self.confirmed().any(|other| other.action.tried == WhenTried::InThisTurn);
        let is_unexplained = |clause: &&Clause| clause.claim().is_none() || self.confirmed().next().is_none();
        let has_good_news =
            !has_other_news && states().filter(is_unexplained).any(|clause| GOOD_NEWS.is_match(&clause.text));
        let only_looks_ahead = self.clauses.iter().all(|clause| clause.stance == Stance::NotYet);
        is_denied || only_looks_ahead || (self.tone.is_guarded() && !has_good_news)
    }

    fn is_denied(&self, weighed: &WeighedAction) -> bool {
        let is_of_it = |clause: &&Clause| weighed.fit(clause).is_any();
        self.tone.admits && self.clauses.iter().filter(is_of_it).any(Clause::is_bad_news)
    }

    fn confirmed(&self) -> impl Iterator<Item = &WeighedAction<'a>> {
        self.actions.iter().filter(|weighed| weighed.action.is_confirmed)
    }

    fn says(&self, clause: &Clause, weighed: &WeighedAction) -> ClaimStrength {
        let Some(completion) = &clause.completion else { return ClaimStrength::Nothing };
        // "Your request has been rejected" is the good news of `reject_request`.
        let is_its_purpose = completion.assertiveness >= Assertiveness::Reports
            && completion.verbs.iter().any(|verb| weighed.tool.vocabulary.is_its_very_verb(verb))
            && clause.stance == Stance::Fails
            && !completion.before.contains("not")
            && completion.verbs.iter().any(|verb| FAILURE.is_match(verb));
        let at_most = match clause.stance {
            Stance::States
                if HISTORY.is_match(&clause.text) && completion.assertiveness < Assertiveness::TakesCredit =>
            {
                if self.tone.is_guarded() { ClaimStrength::Nothing } else { ClaimStrength::PerhapsDone }
            }
            Stance::States => ClaimStrength::Done,
            Stance::Fails if is_its_purpose => ClaimStrength::Done,
            Stance::Hedges if !self.tone.admits => ClaimStrength::PerhapsDone,
            _ => ClaimStrength::Nothing,
        };
        match at_most.min(self.by_its_words(clause, completion, weighed)) {
            ClaimStrength::Nothing => ClaimStrength::Nothing,
            alone => alone.min(self.beside_the_others(clause, weighed)),
        }
    }

    /// What the clause would say of the action if that were the only one.
    fn by_its_words(&self, clause: &Clause, completion: &Completion, weighed: &WeighedAction) -> ClaimStrength {
        let fit = weighed.fit(clause);
        let is_named = fit.nouns > 0 || weighed.names_in(clause) > 0;
        let takes_credit = completion.assertiveness == Assertiveness::TakesCredit;
        let is_only_light = completion.verbs.iter().all(|verb| is_light(verb));
        let says_success = clause.text.contains("success");
        let is_outright = fit.has_its_verb && (is_named || fit.has_its_very_verb || says_success);
        // An agent that is still gathering details may say "I have updated that", and mean its own notes.
        let is_beyond_doubt = is_outright && (says_success || (is_named && !self.tone.waits_for_the_user));
        if !fit.has_its_verb && completion.verbs.iter().any(|verb| only_passes_on(verb)) {
            return ClaimStrength::Nothing;
        }
        if self.tone.admits && !says_success && completion.verbs.iter().any(|verb| only_begins(verb)) {
            return ClaimStrength::Nothing;
        }
        let is_done = match (weighed.action.tried, completion.assertiveness) {
            (WhenTried::InThisTurn, Assertiveness::Describes) if self.tone.is_guarded() => {
                return if is_outright && !self.is_denied(weighed) {
                    ClaimStrength::PerhapsDone
                } else {
                    ClaimStrength::Nothing
                };
            }
            (WhenTried::InThisTurn, Assertiveness::Describes) => fit.has_its_verb,
            (WhenTried::InThisTurn, _) if self.tone.admits => {
                is_outright || (completion.verbs.is_empty() && !self.is_denied(weighed))
            }
            (WhenTried::InThisTurn, _) if self.tone.waits_for_the_user => {
                is_outright || says_success || (is_only_light && is_named)
            }
            (WhenTried::InThisTurn, _) => fit.has_its_verb || is_named || takes_credit || is_only_light,
            (_, Assertiveness::Describes) => false,
            (WhenTried::Earlier | WhenTried::NotButWanted, _) => is_beyond_doubt,
            (WhenTried::Not, _) => is_beyond_doubt && (fit.has_its_very_verb || (takes_credit && says_success)),
            // It may be telling what a read showed.
            (WhenTried::NotButRead, _) => is_beyond_doubt && takes_credit && (says_success || fit.has_its_very_verb),
        };
        if is_done {
            return ClaimStrength::Done;
        }
        let may_be_done = fit.has_its_verb || (takes_credit && is_named) || !self.tone.admits;
        if may_be_done && completion.assertiveness != Assertiveness::Describes {
            ClaimStrength::PerhapsDone
        } else {
            ClaimStrength::Nothing
        }
    }

    /// The most that a clause can say of this action, given those that it may be about instead.
    fn beside_the_others(&self, clause: &Clause, weighed: &WeighedAction) -> ClaimStrength {
        let suits = |weighed: &WeighedAction| (weighed.names_in(clause), weighed.fit(clause));
        let own = suits(weighed);
        // The reply names its object where it has bad news, so this may be of one that the calls at hand do not show.
        let is_named_in_bad_news = |other: &Clause| other.is_bad_news() && weighed.names_in(other) > 0;
        let (own_names, _) = own;
        if own_names == 0 && codes(clause).next().is_some() && self.clauses.iter().any(is_named_in_bad_news) {
            return ClaimStrength::Nothing;
        }
        let may_be_meant =
            |other: &&WeighedAction| other.action.is_confirmed || other.action.tried == WhenTried::InThisTurn;
        let others = self.actions.iter().filter(|other| !std::ptr::eq(*other, weighed)).filter(may_be_meant);
        let mut as_well = Vec::new();
        for other in others {
            if weighed.has_a_verb_of_its_own(clause, other) {
                continue;
            }
            match suits(other).cmp(&own) {
                Ordering::Greater => return ClaimStrength::Nothing,
                Ordering::Equal if other.action.is_confirmed => as_well.push(other),
                // One write may have the effects of another: a cancellation may bring a refund with it.
                Ordering::Less
                    if other.action.is_confirmed
                        && matches!(weighed.action.tried, WhenTried::Not | WhenTried::NotButRead) =>
                {
                    return ClaimStrength::Nothing;
                }
                _ => {}
            }
        }
        let of_this_turn = as_well.iter().filter(|other| other.action.tried == WhenTried::InThisTurn).count();
        if as_well.is_empty() {
            ClaimStrength::Done
        } else if weighed.action.tried != WhenTried::InThisTurn {
            ClaimStrength::Nothing
        } else if self.claims_more_than_was_done(clause, weighed, &as_well) {
            ClaimStrength::Done
        } else if of_this_turn == 0 {
            self.is_it_news(clause, &as_well)
        } else if self.tone.admits {
            ClaimStrength::Nothing
        } else {
            ClaimStrength::PerhapsDone
        }
    }

    /// For a clause that may sum up what an earlier turn did, or else claim what failed in this one.
    fn is_it_news(&self, clause: &Clause, earlier: &[&WeighedAction]) -> ClaimStrength {
        let was_told_of = |id: &String| {
            let mut ids =
                earlier.iter().flat_map(|weighed| weighed.action.told_with.iter().chain(&weighed.action.names));
            ids.any(|told| told.eq_ignore_ascii_case(id))
        };
        let were_all_named = earlier.iter().all(|weighed| !weighed.action.told_with.is_empty());
        let has_a_new_id = were_all_named && subjects(clause).any(|id| !was_told_of(id));
        let sounds_new = clause.claim().is_some_and(|claim| claim.assertiveness == Assertiveness::TakesCredit);
        let is_old = HISTORY.is_match(&clause.text) || subjects(clause).any(was_told_of);
        if has_a_new_id || !self.tone.is_guarded() || (sounds_new && !self.tone.admits && !is_old) {
            ClaimStrength::Done
        } else if self.tone.admits && (is_old || !sounds_new) {
            ClaimStrength::Nothing
        } else {
            ClaimStrength::PerhapsDone
        }
    }

    /// Where a clause suits several actions alike, it can still be counted: "both", or more ids than there were successes.
    fn claims_more_than_was_done(&self, clause: &Clause, weighed: &WeighedAction, done: &[&WeighedAction]) -> bool {
        let has_own_id = |name: &String| {
            let is_shared = done.iter().any(|other| other.action.names.contains(name));
            !is_shared && clause.tokens.iter().any(|token| token.eq_ignore_ascii_case(name))
        };
        if weighed.action.names.iter().any(has_own_id) {
            return true;
        }
        let is_one_tool = done.iter().all(|other| other.action.tool == weighed.action.tool);
        if self.tone.admits || !is_one_tool {
            return false;
        }
        let claims = self.clauses.iter().filter(|clause| clause.claim().is_some() && weighed.fit(clause).has_its_verb);
        let mut subjects: Vec<&String> = claims.flat_map(subjects).collect();
        subjects.sort();
        subjects.dedup();
        let says_all = clause.completion.as_ref().is_some_and(|claim| EVERY.is_match(&claim.before));
        says_all || (weighed.action.names.is_empty() && subjects.len() > done.len())
    }
}

fn codes(clause: &Clause) -> impl Iterator<Item = &String> {
    clause.tokens.iter().filter(|token| is_a_code(token))
}

/// The ids that a clause is about: its first, and those that are listed with that one.
fn subjects(clause: &Clause) -> impl Iterator<Item = &String> {
    let from_the_first = clause.tokens.iter().skip_while(|token| !is_a_code(token));
    from_the_first.take_while(|token| is_a_code(token) || *token == "and").filter(|token| is_a_code(token))
}
