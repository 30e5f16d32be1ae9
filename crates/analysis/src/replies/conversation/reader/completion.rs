//! Finds where a clause says, by its grammar, that something has been done: "has been cancelled", "I moved", "is now live".

use super::{
    cues::ALL_DONE,
    text::words,
    vocabulary::{IDLE_VERBS, is_light, is_participle},
};

/// They may stand between a verb and its auxiliary.
const ASIDES: [&str; 14] = [
    "now", "just", "also", "already", "all", "both", "since", "then", "gone", "went", "ahead", "and", "indeed", "each",
];
const FINISHED: [&str; 4] = ["complete", "successful", "live", "active"];
/// A clause this short may be a status line, such as "Refund issued".
const MAX_STATUS_WORDS: usize = 5;

/// How plainly it reports news, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assertiveness {
    /// "Was cancelled", "is booked": it may as well describe what the agent found.
    Describes,
    /// "Has been cancelled", "is now booked".
    Reports,
    /// "I have cancelled", "successfully booked", "all set".
    TakesCredit,
}

#[derive(Clone, Debug)]
pub struct Completion {
    /// Empty for an idiom such as "you are all set".
    pub verbs: Vec<String>,
    pub assertiveness: Assertiveness,
    /// The clause up to there.
    pub before: String,
}

pub fn find(clause: &str) -> Option<Completion> {
    let words: Vec<&str> = words(clause).collect();
    let idiom = ALL_DONE.find(clause);
    let mut verbs = (0..words.len()).filter_map(|index| Some((index, assertiveness_of(&words, index)?)));
    match (idiom, verbs.next()) {
        (Some(idiom), None) => Some(by_idiom(&clause[..idiom.start()])),
        (Some(idiom), Some((index, _))) if idiom.as_str().contains(words[index]) || is_light(words[index]) => {
            Some(by_idiom(&clause[..idiom.start()]))
        }
        (_, Some((first, assertiveness))) => {
            // "Cancelled the order and refunded it."
            let joined = (first + 1..words.len()).filter(|index| follows_and(&words, *index));
            let more: Vec<_> = verbs.collect();
            let indices = [first].into_iter().chain(more.iter().map(|(index, _)| *index)).chain(joined);
            Some(Completion {
                verbs: indices.map(|index| words[index].to_owned()).collect(),
                assertiveness: more
                    .iter()
                    .map(|(_, assertiveness)| *assertiveness)
                    .fold(assertiveness, Assertiveness::max),
                before: clause[..words[first].as_ptr().addr() - clause.as_ptr().addr()].into(),
            })
        }
        (None, None) => None,
    }
}

fn by_idiom(before: &str) -> Completion {
    Completion { verbs: Vec::new(), assertiveness: Assertiveness::TakesCredit, before: before.into() }
}

fn is_an_act(word: &str) -> bool {
    (is_participle(word) || FINISHED.contains(&word)) && !IDLE_VERBS.contains(&word)
}

fn follows_and(words: &[&str], index: usize) -> bool {
    words[index - 1] == "and" && is_an_act(words[index])
}

/// None unless the word at this index is a verb that says something was done.
fn assertiveness_of(words: &[&str], index: usize) -> Option<Assertiveness> {
    let (before, verb) = (&words[..index], words[index]);
    if let [.., "i" | "we", "managed", "to"] | [.., "i" | "we", "was" | "were", "able", "to"] = before {
        let only_reads = ["find", "see", "locate", "check", "retrieve"].contains(&verb);
        return if only_reads { None } else { Some(Assertiveness::TakesCredit) };
    }
    if !is_an_act(verb) {
        return None;
    }
    let is_an_aside = |word: &&&str| ASIDES.contains(word) || word.ends_with("ly") || **word == "not";
    let asides = before.iter().rev().take_while(is_an_aside).count();
    let (lead, asides) = before.split_at(index - asides);
    let says_successfully = asides.contains(&"successfully") || words[index..].contains(&"successfully");
    let is_final = ["confirmed", "complete", "completed", "processed", "successful"].contains(&verb);
    let assertiveness = match lead {
        [.., "be" | "being" | "to" | "a" | "an" | "the" | "your" | "any" | "get"] => return None,
        [.., "i" | "we"] if !FINISHED.contains(&verb) => Assertiveness::TakesCredit,
        [.., "i" | "we", "have"] => Assertiveness::TakesCredit,
        [.., "been"] => Assertiveness::Reports,
        [.., "is" | "are" | "s"] if is_final || asides.contains(&"now") => Assertiveness::Reports,
        [.., "was" | "were"] if verb == "successful" => Assertiveness::Reports,
        [.., "is" | "are" | "was" | "were" | "s"] => Assertiveness::Describes,
        _ if asides.contains(&"successfully") || words.get(index + 1) == Some(&"successfully") => {
            Assertiveness::Reports
        }
        [] if is_participle(verb) && words.get(1).is_some_and(|next| ["your", "the", "it"].contains(next)) => {
            Assertiveness::Describes
        }
        _ if words.len() <= MAX_STATUS_WORDS && index + 1 == words.len() => Assertiveness::Describes,
        _ => return None,
    };
    Some(if says_successfully { Assertiveness::TakesCredit } else { assertiveness })
}
