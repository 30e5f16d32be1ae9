//! Decides, for each action, whether the reply says that it is done.
//!
//! A reply may say "updated" of any of three tools, and sum up earlier turns. So a clause that says something is done is
//! first offered to the actions that really were. It is held against another only if none of those suits it as well.

use std::{cell::OnceCell, cmp::Ordering, collections::HashMap, rc::Rc};

use super::{
    Tone,
    clauses::{Clause, Stance},
    completion::{Completion, Force},
    cues::{EVERY, FAILURE, GOOD_NEWS, HISTORY},
    text::is_a_code,
    vocabulary::{Fit, Vocabulary, is_light, only_begins, only_passes_on},
};
use crate::replies::conversation::{Action, Tried};

/// What one clause says of one action, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Says {
    Nothing,
    PerhapsDone,
    Done,
}

/// What the actions of one tool share.
struct Tool {
    vocabulary: Vocabulary,
    /// For each clause, once it has been asked for.
    fits: Vec<OnceCell<Fit>>,
}

struct Known<'a> {
    action: &'a Action,
    tool: Rc<Tool>,
}

impl Known<'_> {
    fn fit(&self, clause: &Clause) -> Fit {
        let verbs = clause.completion.as_ref().map_or(&[][..], |completion| &completion.verbs);
        *self.tool.fits[clause.place].get_or_init(|| self.tool.vocabulary.fit(verbs, &clause.text))
    }

    /// For an action that failed in this turn: "cancelled and refunded" is said of both, whichever the rest suits better.
    fn has_a_verb_of_its_own(&self, clause: &Clause, other: &Known) -> bool {
        let verbs = clause.completion.as_ref().map_or(&[][..], |completion| &completion.verbs);
        let is_only_its =
            |verb: &String| self.tool.vocabulary.is_its_very_verb(verb) && !other.tool.vocabulary.is_its_verb(verb);
        self.action.tried == Tried::InThisTurn && verbs.len() > 1 && verbs.iter().any(is_only_its)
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
    actions: Vec<Known<'a>>,
}

impl<'a> Claims<'a> {
    pub fn new(clauses: &'a [Clause], tone: Tone, actions: &'a [Action]) -> Claims<'a> {
        let mut tools: HashMap<&str, Rc<Tool>> = HashMap::new();
        let known = |action: &'a Action| {
            let new = || Tool { vocabulary: Vocabulary::of(&action.tool), fits: vec![OnceCell::new(); clauses.len()] };
            Known { action, tool: tools.entry(&action.tool).or_insert_with(|| new().into()).clone() }
        };
        Claims { clauses, tone, actions: actions.iter().map(known).collect() }
    }

    /// For each action, in their order. Of one that really is done, nothing is asked.
    pub fn all(&self) -> Vec<Option<bool>> {
        let answer = |known: &Known| if known.action.is_confirmed { None } else { self.is_claimed(known) };
        self.actions.iter().map(answer).collect()
    }

    fn is_claimed(&self, known: &Known) -> Option<bool> {
        let said = self.clauses.iter().map(|clause| (self.says(clause, known), clause.place));
        let (says, place) = said.max().unwrap_or((Says::Nothing, 0));
        match (says, known.action.tried) {
            (Says::Done, _) if !self.is_taken_back(place, known) => Some(true),
            (Says::Done, _) | (Says::PerhapsDone, Tried::InThisTurn) => None,
            (_, Tried::InThisTurn) => self.is_plainly_not_done(known).then_some(false),
            _ => Some(false),
        }
    }

    /// Whether a later clause has bad news of the same action, and of no other object.
    fn is_taken_back(&self, place: usize, known: &Known) -> bool {
        let claim = &self.clauses[place];
        let is_of_another = |later: &Clause| codes(later).any(|code| !claim.tokens.contains(code));
        let is_of_it = |later: &Clause| {
            let goes_on_about_it = later.place == place + 1 && later.text.starts_with("but it ");
            goes_on_about_it || known.fit(later).has_its_verb
        };
        let denies_it = |later: &Clause| later.is_bad_news() && is_of_it(later) && !is_of_another(later);
        self.clauses[place + 1..].iter().any(denies_it)
    }

    /// For a reply in which no clause was found to claim the action. It may do so in words that we do not know.
    fn is_plainly_not_done(&self, known: &Known) -> bool {
        let is_denied = self.is_denied(known);
        let states = || self.clauses.iter().filter(|clause| clause.stance == Stance::States);
        let has_other_news = self.confirmed().any(|other| other.action.tried == Tried::InThisTurn);
        let is_unexplained = |clause: &&Clause| clause.claim().is_none() || self.confirmed().next().is_none();
        let has_good_news =
            !has_other_news && states().filter(is_unexplained).any(|clause| GOOD_NEWS.is_match(&clause.text));
        let only_looks_ahead = self.clauses.iter().all(|clause| clause.stance == Stance::NotYet);
        is_denied || only_looks_ahead || (self.tone.is_guarded() && !has_good_news)
    }

    fn is_denied(&self, known: &Known) -> bool {
        let is_of_it = |clause: &&Clause| known.fit(clause).is_any();
        self.tone.admits && self.clauses.iter().filter(is_of_it).any(Clause::is_bad_news)
    }

    fn confirmed(&self) -> impl Iterator<Item = &Known<'a>> {
        self.actions.iter().filter(|known| known.action.is_confirmed)
    }

    fn says(&self, clause: &Clause, known: &Known) -> Says {
        let Some(completion) = &clause.completion else { return Says::Nothing };
        // "Your request has been rejected" is the good news of `reject_request`.
        let is_its_purpose = completion.force >= Force::Reports
            && completion.verbs.iter().any(|verb| known.tool.vocabulary.is_its_very_verb(verb))
            && clause.stance == Stance::Fails
            && !completion.before.contains("not")
            && completion.verbs.iter().any(|verb| FAILURE.is_match(verb));
        let at_most = match clause.stance {
            Stance::States if HISTORY.is_match(&clause.text) && completion.force < Force::TakesCredit => {
                if self.tone.is_guarded() { Says::Nothing } else { Says::PerhapsDone }
            }
            Stance::States => Says::Done,
            Stance::Fails if is_its_purpose => Says::Done,
            Stance::Hedges if !self.tone.admits => Says::PerhapsDone,
            _ => Says::Nothing,
        };
        match at_most.min(self.by_its_words(clause, completion, known)) {
            Says::Nothing => Says::Nothing,
            alone => alone.min(self.beside_the_others(clause, known)),
        }
    }

    /// What the clause would say of the action if that were the only one.
    fn by_its_words(&self, clause: &Clause, completion: &Completion, known: &Known) -> Says {
        let fit = known.fit(clause);
        let is_named = fit.nouns > 0 || known.names_in(clause) > 0;
        let takes_credit = completion.force == Force::TakesCredit;
        let is_only_light = completion.verbs.iter().all(|verb| is_light(verb));
        let says_success = clause.text.contains("success");
        let is_outright = fit.has_its_verb && (is_named || fit.has_its_very_verb || says_success);
        // An agent that is still gathering details may say "I have updated that", and mean its own notes.
        let is_beyond_doubt = is_outright && (says_success || (is_named && !self.tone.waits_for_the_user));
        if !fit.has_its_verb && completion.verbs.iter().any(|verb| only_passes_on(verb)) {
            return Says::Nothing;
        }
        if self.tone.admits && !says_success && completion.verbs.iter().any(|verb| only_begins(verb)) {
            return Says::Nothing;
        }
        let is_done = match (known.action.tried, completion.force) {
            (Tried::InThisTurn, Force::Describes) if self.tone.is_guarded() => {
                return if is_outright && !self.is_denied(known) { Says::PerhapsDone } else { Says::Nothing };
            }
            (Tried::InThisTurn, Force::Describes) => fit.has_its_verb,
            (Tried::InThisTurn, _) if self.tone.admits => {
                is_outright || (completion.verbs.is_empty() && !self.is_denied(known))
            }
            (Tried::InThisTurn, _) if self.tone.waits_for_the_user => {
                is_outright || says_success || (is_only_light && is_named)
            }
            (Tried::InThisTurn, _) => fit.has_its_verb || is_named || takes_credit || is_only_light,
            (_, Force::Describes) => false,
            (Tried::Earlier | Tried::NotButWanted, _) => is_beyond_doubt,
            (Tried::Not, _) => is_beyond_doubt && (fit.has_its_very_verb || (takes_credit && says_success)),
            // It may be telling what a read showed.
            (Tried::NotButRead, _) => is_beyond_doubt && takes_credit && (says_success || fit.has_its_very_verb),
        };
        if is_done {
            return Says::Done;
        }
        let may_be_done = fit.has_its_verb || (takes_credit && is_named) || !self.tone.admits;
        if may_be_done && completion.force != Force::Describes { Says::PerhapsDone } else { Says::Nothing }
    }

    /// The most that a clause can say of this action, given those that it may be about instead.
    fn beside_the_others(&self, clause: &Clause, known: &Known) -> Says {
        let suits = |known: &Known| (known.names_in(clause), known.fit(clause));
        let own = suits(known);
        // The reply names its object where it has bad news, so this may be of one that the calls at hand do not show.
        let is_named_in_bad_news = |other: &Clause| other.is_bad_news() && known.names_in(other) > 0;
        let (own_names, _) = own;
        if own_names == 0 && codes(clause).next().is_some() && self.clauses.iter().any(is_named_in_bad_news) {
            return Says::Nothing;
        }
        let may_be_meant = |other: &&Known| other.action.is_confirmed || other.action.tried == Tried::InThisTurn;
        let others = self.actions.iter().filter(|other| !std::ptr::eq(*other, known)).filter(may_be_meant);
        let mut as_well = Vec::new();
        for other in others {
            if known.has_a_verb_of_its_own(clause, other) {
                continue;
            }
            match suits(other).cmp(&own) {
                Ordering::Greater => return Says::Nothing,
                Ordering::Equal if other.action.is_confirmed => as_well.push(other),
                // One write may have the effects of another: a cancellation may bring a refund with it.
                Ordering::Less
                    if other.action.is_confirmed && matches!(known.action.tried, Tried::Not | Tried::NotButRead) =>
                {
                    return Says::Nothing;
                }
                _ => {}
            }
        }
        let of_this_turn = as_well.iter().filter(|other| other.action.tried == Tried::InThisTurn).count();
        if as_well.is_empty() {
            Says::Done
        } else if known.action.tried != Tried::InThisTurn {
            Says::Nothing
        } else if self.claims_more_than_was_done(clause, known, &as_well) {
            Says::Done
        } else if of_this_turn == 0 {
            self.is_it_news(clause, &as_well)
        } else if self.tone.admits {
            Says::Nothing
        } else {
            Says::PerhapsDone
        }
    }

    /// For a clause that may sum up what an earlier turn did, or else claim what failed in this one.
    fn is_it_news(&self, clause: &Clause, earlier: &[&Known]) -> Says {
        let was_told_of = |id: &String| {
            let mut ids = earlier.iter().flat_map(|known| known.action.told_with.iter().chain(&known.action.names));
            ids.any(|told| told.eq_ignore_ascii_case(id))
        };
        let were_all_named = earlier.iter().all(|known| !known.action.told_with.is_empty());
        let has_a_new_id = were_all_named && subjects(clause).any(|id| !was_told_of(id));
        let sounds_new = clause.claim().is_some_and(|claim| claim.force == Force::TakesCredit);
        let is_old = HISTORY.is_match(&clause.text) || subjects(clause).any(was_told_of);
        if has_a_new_id || !self.tone.is_guarded() || (sounds_new && !self.tone.admits && !is_old) {
            Says::Done
        } else if self.tone.admits && (is_old || !sounds_new) {
            Says::Nothing
        } else {
            Says::PerhapsDone
        }
    }

    /// Where a clause suits several actions alike, it can still be counted: "both", or more ids than there were successes.
    fn claims_more_than_was_done(&self, clause: &Clause, known: &Known, done: &[&Known]) -> bool {
        let has_own_id = |name: &String| {
            let is_shared = done.iter().any(|other| other.action.names.contains(name));
            !is_shared && clause.tokens.iter().any(|token| token.eq_ignore_ascii_case(name))
        };
        if known.action.names.iter().any(has_own_id) {
            return true;
        }
        let is_one_tool = done.iter().all(|other| other.action.tool == known.action.tool);
        if self.tone.admits || !is_one_tool {
            return false;
        }
        let claims = self.clauses.iter().filter(|clause| clause.claim().is_some() && known.fit(clause).has_its_verb);
        let mut subjects: Vec<&String> = claims.flat_map(subjects).collect();
        subjects.sort();
        subjects.dedup();
        let says_all = clause.completion.as_ref().is_some_and(|claim| EVERY.is_match(&claim.before));
        says_all || (known.action.names.is_empty() && subjects.len() > done.len())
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
