//! Counts the `o200k_base` tokens of a text. The libraries that do this take 37 MB or more in every pod, and this takes 4.

use std::{cmp::Reverse, collections::BinaryHeap, hash::BuildHasher, sync::LazyLock};

use hashbrown::HashTable;
use regex::Regex;
use rustc_hash::FxBuildHasher;

/// Each token after its length, in the order of their ranks.
static TOKENS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tokens"));
static PATTERN: &str = include_str!(concat!(env!("OUT_DIR"), "/pattern"));
/// A longer word is merged in parts, to bound the memory that it takes. Each cut may add a token.
const MAX_WORD_BYTES: usize = u16::MAX as usize;

pub static VOCABULARY: LazyLock<TokenVocabulary> = LazyLock::new(TokenVocabulary::load);

pub struct TokenVocabulary {
    /// Where each token is in `TOKENS`, which serves as its rank.
    ranks: HashTable<u32>,
    word: Regex,
}

/// A part of a word that is being merged. Parts are indexed by the byte at which they begin.
#[derive(Clone, Copy)]
struct WordPart {
    /// Where the part before it begins.
    previous: usize,
    end: usize,
}

/// The `end` of a part that has been joined to the one before it.
const JOINED: usize = 0;

impl TokenVocabulary {
    fn load() -> TokenVocabulary {
        let (mut ranks, mut rank) = (HashTable::with_capacity(200_000), 0);
        while (rank as usize) < TOKENS.len() {
            ranks.insert_unique(FxBuildHasher.hash_one(token(rank)), rank, |rank| FxBuildHasher.hash_one(token(*rank)));
            rank += 1 + token(rank).len() as u32;
        }
        // `first_word` stands in for the look-ahead.
        let word = Regex::new(&format!("^(?:{})", PATTERN.replace(r"\s+(?!\S)|", "")));
        TokenVocabulary { ranks, word: word.expect("the pattern is fixed, and tested") }
    }

    pub fn count(&self, mut text: &str) -> usize {
        let mut tokens = 0;
        while let Some(word) = self.first_word(text) {
            let count = |part| if self.rank(part).is_some() { 1 } else { self.merge(part) };
            tokens += word.as_bytes().chunks(MAX_WORD_BYTES).map(count).sum::<usize>();
            text = &text[word.len()..];
        }
        tokens
    }

    fn rank(&self, bytes: &[u8]) -> Option<u32> {
        self.ranks.find(FxBuildHasher.hash_one(bytes), |rank| token(*rank) == bytes).copied()
    }

    /// Of several spaces, the last belongs to the word that follows.
    fn first_word<'a>(&self, text: &'a str) -> Option<&'a str> {
        let word = self.word.find(text)?.as_str();
        let is_a_space = |last: char| last.is_whitespace() && !matches!(last, '\r' | '\n');
        let has_more_text = word.len() < text.len();
        match word.strip_suffix(is_a_space) {
            Some(shorter) if !shorter.is_empty() && has_more_text => Some(shorter),
            _ => Some(word),
        }
    }

    /// Joins neighbouring parts, those that make the token of lowest rank first, and says how many are left.
    fn merge(&self, word: &[u8]) -> usize {
        let mut parts: Vec<WordPart> =
            (0..word.len()).map(|at| WordPart { previous: at.wrapping_sub(1), end: at + 1 }).collect();
        let pair_at = |parts: &[WordPart], start: usize| {
            let first = parts.get(start)?;
            let second = parts.get(first.end)?;
            Some(Reverse((self.rank(&word[start..second.end])?, start, second.end)))
        };
        let mut pairs: BinaryHeap<_> = (0..word.len()).filter_map(|start| pair_at(&parts, start)).collect();
        let mut left = word.len();
        while let Some(Reverse((_, start, end))) = pairs.pop() {
            let WordPart { previous, end: middle } = parts[start];
            let is_stale = middle == JOINED || parts.get(middle).is_none_or(|second| second.end != end);
            if is_stale {
                continue;
            }
            parts[start].end = end;
            parts[middle].end = JOINED;
            left -= 1;
            if let Some(next) = parts.get_mut(end) {
                next.previous = start;
            }
            pairs.extend(pair_at(&parts, previous));
            pairs.extend(pair_at(&parts, start));
        }
        left
    }
}

fn token(rank: u32) -> &'static [u8] {
    &TOKENS[rank as usize + 1..][..TOKENS[rank as usize].into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_those_of_tiktoken() {
        let pieces: Vec<_> = concat!(
            " | |  |\n|\r\n|\t|\u{a0}|\u{3000}|a|aaaaaaa|Z|The|REFUND|'s|'LL|don't|1|20261225|{\"|\":|},|/|\\|...|é|e\u{301}|ǅ|",
            "予約|ご|払い戻し|Привет|مرحبا|नमस्ते|😀|👩‍👩‍👧|<|endoftext|>|\0|xq7Zk|_|½"
        )
        .split('|')
        .collect();
        let (tiktoken, mut rng) = (tiktoken_rs::o200k_base_singleton(), fastrand::Rng::with_seed(4));
        let random = (0..3000).map(|_| (0..rng.usize(..20)).map(|_| pieces[rng.usize(..pieces.len())]).collect());
        for text in random.chain([include_str!("../../../../README.md").to_owned(), "ab".repeat(1500), " ".repeat(999)])
        {
            assert_eq!(VOCABULARY.count(&text), tiktoken.encode_ordinary(&text).len(), "{text:?}");
        }
    }
}
