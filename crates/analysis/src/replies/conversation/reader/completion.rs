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
pub enum Force {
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
    pub force: Force,
    /// The clause up to there.
    pub before: String,
}

pub fn find(clause: &str) -> Option<Completion> {
    let words: Vec<&str> = words(clause).collect();
    let idiom = ALL_DONE.find(clause);
    let mut verbs = (0..words.len()).filter_map(|place| Some((place, force_of(&words, place)?)));
    match (idiom, verbs.next()) {
        (Some(idiom), None) => Some(by_idiom(&clause[..idiom.start()])),
        (Some(idiom), Some((place, _))) if idiom.as_str().contains(words[place]) || is_light(words[place]) => {
            Some(by_idiom(&clause[..idiom.start()]))
        }
        (_, Some((first, force))) => {
            // "Cancelled the order and refunded it."
            let joined = (first + 1..words.len()).filter(|place| follows_and(&words, *place));
            let more: Vec<_> = verbs.collect();
            let places = [first].into_iter().chain(more.iter().map(|(place, _)| *place)).chain(joined);
            Some(Completion {
                verbs: places.map(|place| words[place].to_owned()).collect(),
                force: more.iter().map(|(_, force)| *force).fold(force, Force::max),
                before: clause[..words[first].as_ptr().addr() - clause.as_ptr().addr()].into(),
            })
        }
        (None, None) => None,
    }
}

fn by_idiom(before: &str) -> Completion {
    Completion { verbs: Vec::new(), force: Force::TakesCredit, before: before.into() }
}

fn is_an_act(word: &str) -> bool {
    (is_participle(word) || FINISHED.contains(&word)) && !IDLE_VERBS.contains(&word)
}

fn follows_and(words: &[&str], place: usize) -> bool {
    words[place - 1] == "and" && is_an_act(words[place])
}

/// None unless the word at this place is a verb that says something was done.
fn force_of(words: &[&str], place: usize) -> Option<Force> {
    let (before, verb) = (&words[..place], words[place]);
    if let [.., "i" | "we", "managed", "to"] | [.., "i" | "we", "was" | "were", "able", "to"] = before {
        let only_reads = ["find", "see", "locate", "check", "retrieve"].contains(&verb);
        return if only_reads { None } else { Some(Force::TakesCredit) };
    }
    if !is_an_act(verb) {
        return None;
    }
    let is_an_aside = |word: &&&str| ASIDES.contains(word) || word.ends_with("ly") || **word == "not";
    let asides = before.iter().rev().take_while(is_an_aside).count();
    let (lead, asides) = before.split_at(place - asides);
    let says_successfully = asides.contains(&"successfully") || words[place..].contains(&"successfully");
    let is_final = ["confirmed", "complete", "completed", "processed", "successful"].contains(&verb);
    let force = match lead {
        [.., "be" | "being" | "to" | "a" | "an" | "the" | "your" | "any" | "get"] => return None,
        [.., "i" | "we"] if !FINISHED.contains(&verb) => Force::TakesCredit,
        [.., "i" | "we", "have"] => Force::TakesCredit,
        [.., "been"] => Force::Reports,
        [.., "is" | "are" | "s"] if is_final || asides.contains(&"now") => Force::Reports,
        [.., "was" | "were"] if verb == "successful" => Force::Reports,
        [.., "is" | "are" | "was" | "were" | "s"] => Force::Describes,
        _ if asides.contains(&"successfully") || words.get(place + 1) == Some(&"successfully") => Force::Reports,
        [] if is_participle(verb) && words.get(1).is_some_and(|next| ["your", "the", "it"].contains(next)) => {
            Force::Describes
        }
        _ if words.len() <= MAX_STATUS_WORDS && place + 1 == words.len() => Force::Describes,
        _ => return None,
    };
    Some(if says_successfully { Force::TakesCredit } else { force })
}
