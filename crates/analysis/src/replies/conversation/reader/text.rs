//! One spelling of a reply's words, for the cues to match.

use std::sync::LazyLock;

use regex::Regex;

use super::cues::HARMLESS;

const CONTRACTIONS: [(&str, &str); 20] = [
    ("let's", "let us"),
    ("can't", "can not"),
    ("cannot", "can not"),
    (" cant ", " can not "),
    ("won't", "will not"),
    (" wont ", " will not "),
    ("n't", " not"),
    ("'ve", " have"),
    ("'ll", " will"),
    ("'re", " are"),
    ("'m", " am"),
    ("'d", " would"),
    ("'s been", " has been"),
    ("it's", "it is"),
    ("that's", "that is"),
    ("there's", "there is"),
    (" im ", " i am "),
    (" ive ", " i have "),
    (" ill ", " i will "),
    (" youre ", " you are "),
];

/// In lower case, with contractions spelled out, and without the phrases that only sound negative.
pub fn normalise(text: &str) -> String {
    static NO_APOSTROPHE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(could|would|did|does|do|is|was|were|has|have|are|should)nt\b").expect("a constant")
    });
    let text = text.to_lowercase().replace('’', "'").replace(['*', '`', '#', '"'], "");
    let mut text = format!(" {} ", NO_APOSTROPHE.replace_all(&text, "$1 not").replace('_', " "));
    for (short, long) in CONTRACTIONS {
        if text.contains(short) {
            text = text.replace(short, long);
        }
    }
    HARMLESS.replace_all(&text, "").trim().to_owned()
}

/// A full stop inside a number or a name ends no sentence.
pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(['!', '?', '\n']).flat_map(|part| part.split(". "))
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Like [`words`], but with an id such as `BK-7` or `ann@example.com` in one piece.
pub fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|letter: char| !letter.is_alphanumeric() && !"-_@./+$:".contains(letter));
    let ends = |letter: char| !letter.is_alphanumeric();
    let starts = move |letter: char| ends(letter) && !"$/+".contains(letter);
    pieces.map(move |piece| piece.trim_end_matches(ends).trim_start_matches(starts)).filter(|token| !token.is_empty())
}

/// Whether a token has the looks of an id, and not those of a word, an amount, a date or a time.
pub fn is_a_code(token: &str) -> bool {
    let letters = token.chars().filter(char::is_ascii_alphabetic).count();
    let capitals = token.chars().filter(char::is_ascii_uppercase).count();
    let digits = token.chars().filter(char::is_ascii_digit).count();
    if token.starts_with('$') || token.contains(':') {
        return false;
    }
    match (letters, digits) {
        (0, _) => digits >= 4 && digits == token.len(),
        (_, 0) => capitals >= 5 && capitals == token.len(),
        // Not "21st" or "10am".
        _ => capitals > 0 || !token.starts_with(|first: char| first.is_ascii_digit()),
    }
}

/// The tokens of a text that have the looks of ids, in lower case.
pub fn codes_in(text: &str) -> impl Iterator<Item = String> {
    tokens(text).filter(|token| is_a_code(token)).map(str::to_lowercase)
}
