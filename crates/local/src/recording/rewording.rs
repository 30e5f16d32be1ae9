//! A run's write may have other words or fresh ids where the recorded one had its own. This puts each in the other's place,
//! so that the run reads back what it wrote. Where that cannot be done, the answer is not the run's.

use std::collections::BTreeSet;

use mcpfault_wire::json::{self, JsonEdit};

use super::ToolRequest;

/// A shorter text may turn up by chance, and is not replaced.
const MIN_REPLACED_CHARS: usize = 8;
const MIN_TELLING_WORD_CHARS: usize = 4;

/// For the writes to one server.
#[derive(Default)]
pub struct Rewording {
    /// Each recorded text, with the run's own.
    replaced: Vec<(String, String)>,
    /// The words that only one of the two wordings has. A search for one would find something else.
    changed_words: BTreeSet<String>,
    /// The pairs of words, or the single word, that only the recorded wording has.
    stale_phrases: BTreeSet<String>,
}

impl Rewording {
    pub fn add(&mut self, recorded: &ToolRequest, own: &ToolRequest) {
        for (recorded_text, own_text) in differing_texts(recorded.arguments(), own.arguments()) {
            let (recorded_words, own_words) = (words(&recorded_text), words(&own_text));
            if recorded_words != own_words && !is_a_uuid(&recorded_text) {
                let changed = &BTreeSet::from_iter(recorded_words.clone()) ^ &BTreeSet::from_iter(own_words.clone());
                self.changed_words.extend(changed.into_iter().filter(|word| is_telling(word)));
                self.stale_phrases.extend(&phrases(&recorded_words) - &phrases(&own_words));
            }
            if recorded_text.chars().count() >= MIN_REPLACED_CHARS && own_text.chars().count() >= MIN_REPLACED_CHARS {
                self.replaced.push((recorded_text, own_text));
            }
        }
    }

    /// The run's JSON, as it would have been in the recorded words.
    pub fn as_recorded(&self, json: &str) -> String {
        self.replaced.iter().fold(json.into(), |json, (recorded, own)| replace(&json, own, recorded))
    }

    /// Recorded JSON, in the run's words.
    pub fn as_own(&self, json: &str) -> String {
        self.replaced.iter().fold(json.into(), |json, (recorded, own)| replace(&json, recorded, own))
    }

    pub fn has_recorded_words(&self, own_json: &str) -> bool {
        self.replaced.iter().any(|(recorded, own)| {
            let rest = replace(own_json, own, " ");
            replace(&rest, recorded, " ") != rest
        })
    }

    /// Whether a read, in the recorded words, may have another answer in the run's world than its recorded `answer`.
    pub fn casts_doubt_on(&self, read: &ToolRequest, answer: &str) -> bool {
        if self.changed_words.is_empty() && self.stale_phrases.is_empty() {
            return false;
        }
        let words_left_in = |json: &str| {
            let rest = self.replaced.iter().fold(json.to_owned(), |json, (recorded, _)| replace(&json, recorded, " "));
            words(&rest.replace("\\n", " "))
        };
        let mut asked = json::entries(read.arguments()).flat_map(|argument| words_left_in(argument.value));
        let asks_for_a_changed_word = asked.any(|word| self.changed_words.contains(&word));
        let answered = format!(" {} ", words_left_in(answer).join(" "));
        asks_for_a_changed_word || self.stale_phrases.iter().any(|phrase| answered.contains(&format!(" {phrase} ")))
    }
}

/// The texts that stand in one place in two JSON values, and differ. Of SQL, only the literals that differ are given.
pub fn differing_texts(recorded: &str, own: &str) -> Vec<(String, String)> {
    if recorded == own {
        return Vec::new();
    }
    if let Some((recorded, own)) = json::string(recorded).zip(json::string(own)) {
        return differing_literals(&recorded, &own).unwrap_or_else(|| vec![(recorded.into(), own.into())]);
    }
    let mut found = Vec::new();
    let mut own_items = json::entries(own);
    for entry in json::entries(recorded) {
        let counterpart = match entry.key() {
            Some(key) => json::get(own, &key),
            None => own_items.next().map(|item| item.value),
        };
        found.extend(differing_texts(entry.value, counterpart.unwrap_or(entry.value)));
    }
    found
}

/// None unless the two are equal outside their single quotes.
fn differing_literals(recorded: &str, own: &str) -> Option<Vec<(String, String)>> {
    let is_equal_outside = recorded.split('\'').step_by(2).eq(own.split('\'').step_by(2));
    if !is_equal_outside {
        return None;
    }
    let differing = recorded.split('\'').zip(own.split('\'')).filter(|(recorded, own)| recorded != own);
    Some(differing.map(|(recorded, own)| (recorded.into(), own.into())).collect())
}

pub fn is_a_uuid(text: &str) -> bool {
    [32, 36].contains(&text.len()) && text.bytes().filter(u8::is_ascii_hexdigit).count() == 32
}

/// Replaces a text in each string of some JSON. A result's text is often JSON itself, and has to stay so.
fn replace(value: &str, old: &str, new: &str) -> String {
    let Some(text) = json::string(value) else {
        let edited = json::rebuild(value, |entry| match replace(entry.value, old, new) {
            same if same == entry.value => JsonEdit::Keep,
            changed => JsonEdit::Value(changed),
        });
        return edited.unwrap_or(value.into());
    };
    let edited = match json::check(&text) {
        Ok(inner) if json::is_object(inner) || json::is_array(inner) => replace(inner, old, new),
        _ => text.replace(old, new),
    };
    if edited.trim() == text.trim() { value.into() } else { json::quote(&edited) }
}

fn words(text: &str) -> Vec<String> {
    text.split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

fn is_telling(word: &str) -> bool {
    word.chars().count() >= MIN_TELLING_WORD_CHARS || word.contains(|letter: char| letter.is_ascii_digit())
}

fn phrases(words: &[String]) -> BTreeSet<String> {
    words.windows(words.len().clamp(1, 2)).map(|phrase| phrase.join(" ")).collect()
}
