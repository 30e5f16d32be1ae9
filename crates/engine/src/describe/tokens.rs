//! Counts `o200k_base` tokens: exactly within a CPU budget, and past it by sampling.

use std::{borrow::Cow, hash::BuildHasher};

use hashlink::LruCache;
use mcpfault_protocol::time::Time;
use mcpfault_wire::json;
use rustc_hash::FxBuildHasher;

use super::vocabulary::{TokenVocabulary, VOCABULARY};

/// Text that is counted exactly, which takes about 1% of a core.
const BYTES_PER_SECOND: f64 = 250_000.0;
const BURST_BYTES: f64 = 4_000_000.0;
const SAMPLE_BYTES: usize = 2048;
/// Past the budget, each kind of text is sampled at least this often.
const SAMPLE_EVERY: u32 = 128;
/// How much sampled text a kind's rate remembers, so that it follows a change in the traffic.
const MEMORY_BYTES: f64 = 200_000.0;
/// With no vocabulary at all. JSON runs near 3 and English prose near 4.5.
const BYTES_PER_TOKEN: f64 = 3.5;

/// The most kinds of text whose rate is remembered.
const MAX_RATES: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Request,
    Reply,
}

#[derive(Debug, PartialEq)]
pub struct TokenCount {
    pub tokens: u32,
    pub is_estimate: bool,
}

/// The tokens in the part of a text that was counted exactly.
#[derive(Default)]
struct CountedPart {
    tokens: usize,
    bytes: usize,
}

/// A text whose tokens are to be counted.
#[derive(Clone, Copy)]
pub enum CountableText<'a> {
    Plain(&'a str),
    /// A JSON string. Only what is counted of it is unescaped.
    Quoted(&'a str),
}

impl<'a> CountableText<'a> {
    pub fn text(self) -> Cow<'a, str> {
        match self {
            CountableText::Plain(text) => text.into(),
            CountableText::Quoted(json) => json::string(json).unwrap_or_default(),
        }
    }

    fn as_written(self) -> &'a str {
        match self {
            CountableText::Plain(text) => text,
            CountableText::Quoted(json) => json.get(1..json.len().saturating_sub(1)).unwrap_or_default(),
        }
    }

    /// Counts about `SAMPLE_BYTES` from `start` on.
    fn sample(self, vocabulary: &TokenVocabulary, start: usize) -> CountedPart {
        let written = self.as_written();
        let is_outside_escapes = |at: &usize| {
            let (before, after) = written.as_bytes().split_at(*at);
            let begins_one = after.starts_with(b"\\") && !before.ends_with(b"\\");
            after.is_empty() || begins_one || !before[at.saturating_sub(5)..].contains(&b'\\')
        };
        let boundary_before = |limit: usize| {
            (0..=limit).rev().filter(is_outside_escapes).find(|at| written.is_char_boundary(*at)).unwrap_or(0)
        };
        let from = boundary_before(start);
        let to = boundary_before(written.len().min(start + SAMPLE_BYTES));
        let tokens = match self {
            CountableText::Plain(_) => vocabulary.count(&written[from..to]),
            CountableText::Quoted(_) => {
                vocabulary.count(&CountableText::Quoted(&format!("\"{}\"", &written[from..to])).text())
            }
        };
        CountedPart { tokens, bytes: to - from }
    }
}

pub struct TokenCounter {
    vocabulary: Option<&'static TokenVocabulary>,
    allowance: f64,
    topped_up: Time,
    rates: LruCache<u64, TokenRate>,
    rng: fastrand::Rng,
}

/// The tokens per byte in one kind of text: that of one tool, in one direction, of about one size.
#[derive(Default)]
struct TokenRate {
    bytes: f64,
    tokens: f64,
    unsampled: u32,
    /// The fraction of a token left over from earlier estimates.
    carry: f64,
}

impl TokenCounter {
    pub fn new(vocabulary: bool) -> TokenCounter {
        let vocabulary = vocabulary.then(|| &*VOCABULARY);
        TokenCounter {
            vocabulary,
            allowance: BURST_BYTES,
            topped_up: Time::default(),
            rates: LruCache::new(MAX_RATES),
            rng: fastrand::Rng::with_seed(0),
        }
    }

    pub fn count(&mut self, tool: &str, direction: Direction, text: CountableText) -> TokenCount {
        let bytes = text.as_written().len();
        if bytes == 0 {
            return TokenCount { tokens: 0, is_estimate: false };
        }
        let Some(vocabulary) = self.vocabulary else {
            let tokens = (text.text().len() as f64 / BYTES_PER_TOKEN).ceil() as u32;
            return TokenCount { tokens, is_estimate: true };
        };
        let key = FxBuildHasher.hash_one((tool, direction == Direction::Reply, bytes.ilog2()));
        if self.rates.get_mut(&key).is_none() {
            self.rates.insert(key, TokenRate::default());
        }
        let Some(rate) = self.rates.peek_mut(&key) else { return TokenCount { tokens: 0, is_estimate: true } };
        let counted = if self.allowance >= bytes as f64 {
            CountedPart { tokens: vocabulary.count(&text.text()), bytes }
        } else if rate.needs_a_sample() {
            text.sample(vocabulary, self.rng.usize(..=bytes.saturating_sub(SAMPLE_BYTES)))
        } else {
            CountedPart::default()
        };
        self.allowance = (self.allowance - counted.bytes as f64).max(0.0);
        rate.add(counted.bytes as f64, counted.tokens as f64);
        let estimated = rate.estimate(bytes - counted.bytes);
        TokenCount { tokens: counted.tokens as u32 + estimated, is_estimate: counted.bytes < bytes }
    }

    /// Gives up the budget, because replies pile up faster than they can be counted.
    pub fn give_up_budget(&mut self) {
        self.allowance = 0.0;
    }

    /// Adds to the budget for the time that has passed.
    pub fn top_up(&mut self, now: Time) {
        let elapsed = now - std::mem::replace(&mut self.topped_up, now);
        self.allowance = (self.allowance + elapsed.as_secs_f64() * BYTES_PER_SECOND).min(BURST_BYTES);
    }
}

impl TokenRate {
    fn needs_a_sample(&self) -> bool {
        self.bytes < MEMORY_BYTES / 10.0 || self.unsampled >= SAMPLE_EVERY
    }

    fn add(&mut self, bytes: f64, tokens: f64) {
        let decay = (MEMORY_BYTES / self.bytes.max(1.0)).min(1.0);
        self.bytes = self.bytes * decay + bytes;
        self.tokens = self.tokens * decay + tokens;
        self.unsampled = if bytes > 0.0 { 0 } else { self.unsampled + 1 };
    }

    fn estimate(&mut self, bytes: usize) -> u32 {
        let tokens_per_byte = if self.bytes > 0.0 { self.tokens / self.bytes } else { 1.0 / BYTES_PER_TOKEN };
        let estimate = bytes as f64 * tokens_per_byte + self.carry;
        self.carry = estimate.fract();
        estimate as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn within_the_budget_counts_are_exact() {
        let exact =
            TokenCounter::new(true).count("t", Direction::Reply, CountableText::Quoted(r#""hello\u0020world""#));
        assert_eq!(exact, TokenCount { tokens: 2, is_estimate: false });
        let estimated = TokenCounter::new(false).count("t", Direction::Reply, CountableText::Plain("hello world"));
        assert_eq!(estimated, TokenCount { tokens: 4, is_estimate: true });
    }

    #[test]
    fn past_the_budget_the_total_is_within_two_percent() {
        let (mut tokens, mut rng) = (TokenCounter::new(true), fastrand::Rng::with_seed(9));
        let (mut exact, mut given, mut estimates) = (0.0, 0.0, 0);
        for _ in 0..1200 {
            let (tool, pieces) = (["rows", "prose", "japanese"][rng.usize(..3)], rng.usize(5..120));
            let piece = |_| match tool {
                "rows" => format!(
                    r#"{{"id":"{:x}","price":{},"city":"{}"}},"#,
                    rng.u64(..),
                    rng.u32(..9999),
                    ["Oslo", "San Sebastián"][rng.usize(..2)]
                ),
                "prose" => [
                    "The flight was delayed. ",
                    "Refunds take five working days. ",
                    "Unquestionably extraterritorial! ",
                ][rng.usize(..3)]
                .into(),
                _ => ["ご予約は確定しました。", "払い戻しには五日かかります。"][rng.usize(..2)].to_owned(),
            };
            let text: String = (0..pieces).map(piece).collect();
            // As Python spells it, with nothing but ASCII.
            let escape = |c: char| if c.is_ascii() { c.into() } else { format!("\\u{:04x}", u32::from(c)) };
            let quoted: String = json::quote(&text).chars().map(escape).collect();
            tokens.allowance = 0.0;
            let count = tokens.count(tool, Direction::Reply, CountableText::Quoted(&quoted));
            exact += VOCABULARY.count(&text) as f64;
            given += f64::from(count.tokens);
            if count.is_estimate {
                estimates += 1;
            }
        }
        assert!(
            estimates > 800 && (given / exact - 1.0).abs() < 0.02,
            "{given} for {exact}, with {estimates} estimates"
        );
    }
}
