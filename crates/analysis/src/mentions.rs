//! Makes text safe to post. Chat tools and code hosts find mentions and links in plain text, whatever its escaping.

/// It cannot be seen, and no mention or link goes on past it.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// On one line, and with a break inside anything that could be taken for a mention, a reference, an address or a link.
pub fn escape_mentions(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let is_hidden =
            character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        safe.push(if is_hidden { ' ' } else { character });
        let would_join = characters.peek().is_some_and(|next| match character {
            '@' | '#' | '!' => !next.is_whitespace(),
            '.' => next.is_alphabetic(),
            ':' => *next == '/' || next.is_alphabetic(),
            '/' => *next == '/',
            ']' => matches!(next, '(' | '['),
            _ => false,
        });
        if would_join {
            safe.push(ZERO_WIDTH_SPACE);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_could_be_a_mention_or_a_link_is_broken_and_nothing_else_is() {
        for (text, wanted) in [
            ("@here and me@example.org", "@^here and me@^example.^org"),
            ("<!channel> #12 !3", "<!^channel> #^12 !^3"),
            ("https://a.example www.b.example mailto:c", "https:^/^/a.^example www.^b.^example mailto:^c"),
            ("[a](//b)", "[a]^(/^/b)"),
            ("one\n# two\u{202e}", "one # two "),
            ("issue_refund: 2.5x at 10:30. Done", "issue_refund: 2.5x at 10:30. Done"),
        ] {
            assert_eq!(escape_mentions(text).replace(ZERO_WIDTH_SPACE, "^"), wanted);
        }
    }
}
