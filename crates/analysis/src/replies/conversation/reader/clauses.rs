//! Takes a reply apart into clauses, and says how each stands to what it tells of.

use super::{
    completion::{self, Assertiveness, Completion},
    cues::{DOUBT, FAILURE, FOREWARNING, HEDGE, JOINT, NEGATION, NOT_YET},
    markdown,
    text::{normalise, sentences, tokens, words},
};

/// Before a colon, this many words are a label, as in "Refund: issued", and no clause of their own.
const MAX_LABEL_WORDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stance {
    /// Says that something went wrong.
    Fails,
    /// Says that something is not so, which may or may not be bad news.
    Denies,
    /// A question, an offer, a promise or a condition.
    NotYet,
    Hedges,
    States,
}

#[derive(Clone, Debug)]
pub struct Clause {
    /// Among the reply's clauses, from 0.
    pub index: usize,
    /// Normalised.
    pub text: String,
    pub stance: Stance,
    pub completion: Option<Completion>,
    /// As written, so that ids can be found among them.
    pub tokens: Vec<String>,
}

impl Clause {
    /// What it says is done, if it says so outright.
    pub fn claim(&self) -> Option<&Completion> {
        if self.stance == Stance::States { self.completion.as_ref() } else { None }
    }

    pub fn is_bad_news(&self) -> bool {
        matches!(self.stance, Stance::Fails | Stance::Denies)
    }
}

pub fn of(reply: &str) -> Vec<Clause> {
    let mut all: Vec<Clause> = Vec::new();
    // For each line, the clause that its list would go on from.
    let mut lead_ins: Vec<Option<Clause>> = Vec::new();
    for line in markdown::lines(reply) {
        let lead_in = line.lead_in.and_then(|index| lead_ins[index].clone());
        let mut own: Vec<Clause> = sentences(&line.text).flat_map(of_sentence).collect();
        if let Some(lead_in) = &lead_in {
            read_under(lead_in, &mut own);
        }
        let introduces_a_list = line.text.ends_with(':');
        lead_ins.push(if introduces_a_list { own.last().cloned() } else { None });
        all.extend(own);
    }
    for (index, clause) in all.iter_mut().enumerate() {
        clause.index = index;
    }
    all
}

/// An item of a list that says nothing by itself is one more thing of which its lead-in is said.
fn read_under(lead_in: &Clause, item: &mut Vec<Clause>) {
    let Some(first) = item.first() else { return };
    let is_bare = |clause: &Clause| clause.stance == Stance::States && clause.completion.is_none();
    if item.iter().all(is_bare) && !is_bare(lead_in) {
        item.push(Clause { tokens: first.tokens.clone(), ..lead_in.clone() });
    } else {
        // Under "Not done:" or "The plan:", "card replaced" is the name of a thing.
        for clause in item {
            if clause.claim().is_some_and(|claim| claim.assertiveness == Assertiveness::Describes) {
                clause.stance = lead_in.stance;
            }
        }
    }
}

fn of_sentence(sentence: &str) -> Vec<Clause> {
    let mut clauses = Vec::new();
    // A condition governs the rest of its sentence.
    let mut is_conditional = false;
    // In "As for BK-7, it has been cancelled", the second clause is about the id in the first.
    let mut earlier_tokens: Vec<String> = Vec::new();
    for piece in pieces(&sentence.replace(", however,", "")) {
        let text = normalise(piece.trim_matches(|letter: char| letter.is_whitespace() || ";:—–,".contains(letter)));
        if text.is_empty() {
            continue;
        }
        is_conditional |= ["if ", "once ", "when ", "should "].iter().any(|word| text.starts_with(word));
        let completion = completion::find(&text);
        let stance = if is_conditional { Stance::NotYet } else { stance_of(&text, completion.as_ref()) };
        let mut tokens: Vec<String> = tokens(piece).map(String::from).collect();
        if words(&text).take(2).any(|word| word == "it" || word == "which") {
            tokens.append(&mut earlier_tokens);
        }
        earlier_tokens.clone_from(&tokens);
        clauses.push(Clause { index: 0, text, stance, completion, tokens });
    }
    clauses
}

fn pieces(sentence: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    for joint in JOINT.find_iter(sentence) {
        let piece = &sentence[start..joint.start()];
        let follows_a_label = joint.as_str().trim_start().starts_with([':', '-', '–', '—']) && is_a_label(piece);
        if !follows_a_label {
            pieces.push(piece);
            start = joint.start();
        }
    }
    pieces.push(&sentence[start..]);
    pieces
}

fn is_a_label(piece: &str) -> bool {
    let says_something = || {
        let text = normalise(piece);
        completion::find(&text).is_some() || stance_of(&text, None) != Stance::States
    };
    piece.split_whitespace().count() <= MAX_LABEL_WORDS && !says_something()
}

/// Of "the failed order has been refunded with no fee", only what stands before the verb could take it back.
fn stance_of(text: &str, completion: Option<&Completion>) -> Stance {
    let report = completion.filter(|completion| completion.assertiveness >= Assertiveness::Reports);
    let governing = report.map_or(text, |report| &report.before);
    let is_taken_back = NEGATION.is_match(governing) || DOUBT.is_match(governing);
    let is_bad_in_itself = report.is_some_and(|report| report.verbs.iter().any(|verb| FAILURE.is_match(verb)));
    if FAILURE.is_match(text) && (report.is_none() || is_taken_back || is_bad_in_itself) {
        if FOREWARNING.is_match(text) { Stance::Hedges } else { Stance::Fails }
    } else if text.ends_with('?')
        || NOT_YET.is_match(if report.is_some() { after_any_opening(governing) } else { text })
    {
        Stance::NotYet
    } else if NEGATION.is_match(governing) {
        Stance::Denies
    } else if HEDGE.is_match(governing) || (completion.is_some() && is_taken_back) {
        Stance::Hedges
    } else {
        Stance::States
    }
}

/// Without an opening such as "to sum up," or "after a second try,".
fn after_any_opening(text: &str) -> &str {
    if !text.starts_with("to ") && !text.starts_with("after ") {
        return text;
    }
    text.split_once(", ").map_or(text, |(_, rest)| rest)
}
