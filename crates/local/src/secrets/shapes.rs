//! What a value's looks say of whether it is a key.

use std::sync::LazyLock;

use regex::Regex;

/// How the keys of well-known services begin.
pub const PREFIXES: &str = "sk-|[sr]k_live_|[sr]k_test_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|xai-|gsk_|hf_|ntn_|npm_|AIza|AKIA|ASIA";
/// No shorter run of letters and digits is taken for a random one.
const MIN_RANDOM_CHARS: usize = 16;
/// Random letters and digits change between capitals, small letters and digits every two or three characters.
const MAX_CHARS_PER_PIECE: f32 = 3.3;

static PREFIXED: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"^(?:{PREFIXES})([!-~]{{6,}})$")));
static PIECE: LazyLock<Regex> = LazyLock::new(|| regex("[A-Z]?[a-z]+|[A-Z]+|[0-9]+"));
static TOKEN: LazyLock<Regex> = LazyLock::new(|| regex("^[A-Za-z0-9_+/=.~-]+$"));
static HEXADECIMAL: LazyLock<Regex> = LazyLock::new(|| regex("^[0-9a-fA-F-]{32,}$"));
/// A word, a number, or a code such as `v2`.
static PLAIN_RUN: LazyLock<Regex> =
    LazyLock::new(|| regex("^([A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[0-9]{1,9}|[a-zA-Z0-9]{1,4})$"));
static VERSIONED_WORD: LazyLock<Regex> = LazyLock::new(|| regex("^[A-Z]?[a-z]{2,12}[0-9]{1,4}([a-z]{1,3}[0-9]?)?$"));
/// What our own files are made of: names, numbers, and parts of hashes.
static COMMON: LazyLock<Regex> =
    LazyLock::new(|| regex("^([A-Za-z]{1,19}|[a-z_. -]{1,19}|[0-9.:-]{1,19}|[0-9a-f]{1,11})$"));

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

/// Whether a value is made of plain words and numbers, such as `production`, `us-east-1` or `Hello there`.
pub fn is_plain(value: &str) -> bool {
    let has_an_odd_sign = value.contains(|c: char| c.is_ascii_punctuation() && !"-_./,:@'".contains(c));
    !has_an_odd_sign && runs(value).all(|run| PLAIN_RUN.is_match(run))
}

/// Like [`is_plain`], but also true of `python3.11`, `utf8mb4` and `Acme (EU)`. A weak password may look like that too.
pub fn is_ordinary(value: &str) -> bool {
    let has_an_odd_sign = value.contains(|c: char| c.is_ascii_punctuation() && !"-_./,:@'()*".contains(c));
    !has_an_odd_sign && runs(value).all(|run| PLAIN_RUN.is_match(run) || VERSIONED_WORD.is_match(run))
}

/// Whether it may turn up by chance in a tool's name, or in the very structure of a file.
pub fn is_common(value: &str) -> bool {
    COMMON.is_match(value) && !is_random(value)
}

/// Whether a word starts as a well-known service's key does. A name such as `sk-agent-v2` does not count.
pub fn has_a_keys_prefix(word: &str) -> bool {
    let Some(parts) = PREFIXED.captures(word) else { return false };
    let rest = &parts[1];
    let is_a_word = word.chars().all(|c| c.is_ascii_alphabetic() || c == '_') && is_plain(word);
    !is_a_word && (!is_plain(rest) || rest.contains(|c: char| c.is_ascii_uppercase()))
}

/// It has letters and digits, and is no word with a version.
pub fn is_like_a_password(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit()) && word.contains(char::is_alphabetic) && !is_ordinary(word)
}

/// One word with a random part, as most keys are.
pub fn is_a_token(word: &str) -> bool {
    TOKEN.is_match(word) && !is_hexadecimal(word) && runs(word).any(is_random)
}

/// A UUID or a hash. Keys look like that, and so do ids and commits.
pub fn is_hexadecimal(word: &str) -> bool {
    HEXADECIMAL.is_match(word)
}

/// Whether a run of letters and digits looks random.
pub fn is_random(run: &str) -> bool {
    run.len() >= MIN_RANDOM_CHARS && run.len() as f32 / PIECE.find_iter(run).count() as f32 <= MAX_CHARS_PER_PIECE
}

/// Its runs of ASCII letters and digits.
pub fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}
