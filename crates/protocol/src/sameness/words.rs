//! The words of a text, as keyed hashes: enough to tell a rewording from another text.

use serde::{Deserialize, Serialize};

use crate::{digest::HashKey, is_default};

/// Of more words than this, those with the smallest hashes stand for all.
const MAX_WORDS: usize = 32;
/// Words that begin alike are one: "refund", "refunded" and "refunds".
const STEM_LETTERS: usize = 5;

/// Words of three letters or more that say nothing of what a text is about. Shorter ones never count.
const FILLERS: &[&str] = &[
    "the", "and", "for", "with", "what", "how", "are", "was", "has", "have", "been", "you", "your", "our", "can",
    "does", "about", "from", "this", "that", "please", "der", "die", "das", "und", "für", "mit", "ist", "wie", "ein",
    "eine", "les", "des", "une", "est", "pour", "avec", "dans", "que", "los", "las", "del", "una", "para", "con",
    "por",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WordHashes {
    /// The hash of each word's stem, in ascending order.
    stems: Vec<u32>,
    /// The hashes of the words that have a digit in them, or a capital in mid-sentence.
    #[serde(skip_serializing_if = "is_default")]
    names: Vec<u32>,
}

impl WordHashes {
    /// Only this much of a text is read.
    pub const MAX_TEXT_BYTES: usize = 4096;

    pub fn of(text: &str, key: HashKey) -> WordHashes {
        let text = &text[..text.floor_char_boundary(WordHashes::MAX_TEXT_BYTES)];
        let hash = |word: &str| key.digest(&[word.as_bytes()]).0 as u32;
        let mut words = WordHashes::default();
        for sentence in text.split(['.', '!', '?', ':', '\n']) {
            let in_sentence = sentence.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
            for (position, written) in in_sentence.enumerate() {
                let word = &written.to_lowercase();
                if word.contains(is_written_without_spaces) {
                    words.stems.extend(letter_pairs(word).filter(|pair| !pair.chars().all(is_hiragana)).map(hash));
                } else if word.contains(|letter: char| letter.is_ascii_digit()) {
                    words.stems.push(hash(word));
                    words.names.push(hash(word));
                } else if word.chars().count() >= 3 && !FILLERS.contains(&word.as_str()) {
                    let end = word.char_indices().nth(STEM_LETTERS).map_or(word.len(), |(at, _)| at);
                    words.stems.push(hash(&word[..end]));
                    if position > 0 && written.starts_with(char::is_uppercase) {
                        words.names.push(hash(&word[..end]));
                    }
                }
            }
        }
        for hashes in [&mut words.stems, &mut words.names] {
            hashes.sort_unstable();
            hashes.dedup();
            hashes.truncate(MAX_WORDS);
        }
        words
    }

    /// No word with a smaller hash than this has been left out.
    fn complete_up_to(&self) -> u32 {
        self.stems.get(MAX_WORDS - 1).copied().unwrap_or(u32::MAX)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stems.is_empty()
    }

    /// False if either text has no words, or so many that some may have been left out.
    pub(super) fn has_same_stems(&self, other: &WordHashes) -> bool {
        !self.is_empty() && self.stems.len() < MAX_WORDS && self.stems == other.stems
    }

    fn has_a_name_not_in(&self, other: &WordHashes) -> bool {
        self.names.iter().any(|name| !other.names.contains(name) && !other.stems.contains(name))
    }
}

/// Thai, Japanese and Chinese.
pub(super) fn is_written_without_spaces(letter: char) -> bool {
    matches!(letter, '\u{0e00}'..='\u{0e7f}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

/// Japanese writes its endings and particles in hiragana, so those say little of what a text is about.
fn is_hiragana(letter: char) -> bool {
    matches!(letter, '\u{3040}'..='\u{309f}')
}

fn letter_pairs(run: &str) -> impl Iterator<Item = &str> {
    let ends = run.char_indices().map(|(at, _)| at).chain([run.len()]).skip(2);
    run.char_indices().zip(ends).map(|((start, _), end)| &run[start..end])
}

/// How many words some pairs of texts share.
#[derive(Default)]
pub(super) struct WordOverlap {
    shared: usize,
    /// How many words could have been shared, which is those of the shorter text of each pair.
    possible: usize,
    /// Each text has a name that the other lacks, as in "order 1234" and "order 1235", or "rain in Lyon"
    /// and "rain in Turin".
    names_conflict: bool,
}

impl WordOverlap {
    pub fn add(&mut self, first: &WordHashes, second: &WordHashes) {
        let limit = first.complete_up_to().min(second.complete_up_to());
        let comparable = |words: &WordHashes| words.stems.iter().filter(|stem| **stem <= limit).count();
        self.shared += first.stems.iter().filter(|stem| second.stems.contains(stem)).count();
        self.possible += comparable(first).min(comparable(second));
        self.names_conflict |= first.has_a_name_not_in(second) && second.has_a_name_not_in(first);
    }

    pub fn is_most(&self) -> bool {
        self.shared * 2 > self.possible && !self.names_conflict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewording_mostly_overlaps_and_another_text_does_not() {
        let long = |from: u32| {
            (from..from + 150)
                .map(|n| format!("{}x ", char::from_u32(0xac00 + n).unwrap().to_string().repeat(2)))
                .collect::<String>()
        };
        for (first, second, overlaps) in [
            ("rotate the signing key", "How to rotate signing keys?", true),
            ("what is the weather in Lyon", "what is the weather in Turin", false),
            ("invoice 1041 overdue reminder", "invoice 1042 overdue reminder", false),
            ("invoice overdue reminder", "reminder: invoice 1042 is overdue", true),
            ("Öffnungszeiten der Apotheke", "Apotheke Öffnungszeiten heute", true),
            ("返品の送料について", "返品の送料はいくら", true),
            ("返品の送料について", "会員登録の方法", false),
            ("current weather forecast Lyon", "current weather forecast Turin", false),
            ("ok", "no", false),
            (&long(0), &long(20), true),
            (&long(0), &long(130), false),
        ] {
            let key = HashKey::from_seed(3);
            let mut overlap = WordOverlap::default();
            overlap.add(&WordHashes::of(first, key), &WordHashes::of(second, key));
            assert_eq!(overlap.is_most(), overlaps, "{first} / {second}");
        }
    }
}
