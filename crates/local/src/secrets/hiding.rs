//! Finds secrets in a text, however they are spelled there, and puts `***` in their place.

use std::{borrow::Cow, collections::BTreeSet, ops::Range, sync::LazyLock};

use aho_corasick::AhoCorasick;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::bytes::Regex;

use super::{HIDDEN, shapes};

/// So much of a key's random part is enough to find it by, where it has been cut short or wrapped.
const FRAGMENT_CHARS: usize = 12;
const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A key that we were never given, such as one that the agent has read from a file: a well-known service's, or a JWT.
static WELL_KNOWN: LazyLock<Regex> = LazyLock::new(|| {
    let prefixed = format!(r"(?:{})[\w-]*[A-Za-z0-9]{{16}}[\w-]*", shapes::PREFIXES);
    Regex::new(&format!(r"(?-u)\b(?:{prefixed}|eyJ[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]+)")).expect("the pattern is fixed")
});

pub struct Hider(AhoCorasick);

impl Hider {
    pub fn of<'a>(secrets: impl Iterator<Item = &'a str>) -> Hider {
        let patterns: BTreeSet<String> =
            secrets.flat_map(|secret| spellings(secret).chain(fragments(secret))).collect();
        Hider(AhoCorasick::new(patterns).expect("it takes gigabytes of patterns"))
    }

    pub fn hide<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let mut ranges: Vec<Range<usize>> = self.0.find_overlapping_iter(text).map(|found| found.range()).collect();
        let well_known = WELL_KNOWN.find_iter(text).filter(|found| is_key_and_not_identifier(found.as_bytes()));
        ranges.extend(well_known.map(|found| found.range()));
        if ranges.is_empty() {
            return text.into();
        }
        ranges.sort_by_key(|range| range.start);
        let mut hidden = Vec::new();
        let mut done = 0;
        for range in ranges {
            if range.start >= done {
                hidden.extend(&text[done..range.start]);
                hidden.extend(HIDDEN.as_bytes());
            }
            done = done.max(range.end);
        }
        hidden.extend(&text[done..]);
        hidden.into()
    }
}

/// An identifier such as `hf_downloadModelSnapshot` has a key's prefix, but no digit and no random part.
fn is_key_and_not_identifier(word: &[u8]) -> bool {
    word.iter().any(u8::is_ascii_digit) || shapes::runs(&String::from_utf8_lossy(word)).any(shapes::is_random)
}

/// The ways a secret may be spelled: as it is, in JSON, in JSON that is inside JSON, in a URL, and in HTML.
fn spellings(secret: &str) -> impl Iterator<Item = String> {
    let in_json = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let in_a_url = utf8_percent_encode(secret, ESCAPED_IN_URLS).to_string();
    let in_a_page = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    [secret.into(), in_json(secret), in_json(&in_json(secret)), in_a_url, in_a_page].into_iter()
}

/// Short stretches of its random parts, and each long line of one such as a PEM file.
fn fragments(secret: &str) -> impl Iterator<Item = String> {
    let lines = secret.lines().filter(|line| shapes::is_a_token(line));
    let random_runs = shapes::runs(secret).filter(|run| shapes::is_random(run));
    let fragments = random_runs.flat_map(|run| (FRAGMENT_CHARS..=run.len()).map(|end| &run[end - FRAGMENT_CHARS..end]));
    // Digits alone could be part of any number.
    fragments.filter(|fragment| fragment.contains(|c: char| c.is_ascii_alphabetic())).chain(lines).map(String::from)
}
