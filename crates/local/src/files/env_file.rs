//! A `.env` file, as VS Code reads it: values are literal, so a `$` in a key stays. Dotenv libraries would fill that in.

use std::path::Path;

use anyhow::{Context, ensure};

use crate::files::saved;

const MAX_BYTES: u64 = 1 << 20;
const QUOTES: [char; 3] = ['"', '\'', '`'];

pub struct EnvFile {
    pub variables: Vec<(String, String)>,
    /// The whole file, in which a shell or a library may find other values, such as one over several lines.
    pub text: String,
}

pub fn read(path: &Path) -> anyhow::Result<EnvFile> {
    let file = path.metadata().with_context(|| path.display().to_string())?;
    // A password manager may have put a pipe there, and would ask its user for each read.
    ensure!(file.is_file() && file.len() <= MAX_BYTES, "{} is not a file of at most 1 MiB", path.display());
    let text = saved::read(path, |text| Ok(text.to_owned()))?;
    Ok(EnvFile { variables: text.split(['\r', '\n']).filter_map(variable).collect(), text })
}

/// None for a line that sets nothing.
fn variable(line: &str) -> Option<(String, String)> {
    let line = line.trim();
    let line = line.strip_prefix("export ").unwrap_or(line);
    let line = &line[..outside_quotes(line, &['#']).unwrap_or(line.len())];
    let separator = outside_quotes(line, &['=', ':'])?;
    let name = line[..separator].trim();
    if name.is_empty() {
        return None;
    }
    Some((name.into(), unquoted(line[separator + 1..].trim())))
}

/// The index of the first `wanted` character that is not in quotes.
fn outside_quotes(line: &str, wanted: &[char]) -> Option<usize> {
    let mut open = None;
    for (index, character) in line.char_indices() {
        match open {
            Some(quote) if character == quote && !line[..index].ends_with('\\') => open = None,
            None if QUOTES.contains(&character) => open = Some(character),
            None if wanted.contains(&character) => return Some(index),
            _ => {}
        }
    }
    None
}

fn unquoted(value: &str) -> String {
    let inside = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
    match inside('"') {
        Some(text) => text.replace("\\n", "\n").replace("\\r", "\r"),
        None => QUOTES.into_iter().find_map(inside).unwrap_or(value).into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_literal() {
        for (line, wanted) in [
            ("A=ab$cd${E}", Some("ab$cd${E}")),
            (" export A = hello world # why", Some("hello world")),
            ("A: it's=so", Some("it's=so")),
            (r#"A="one # two\nthree""#, Some("one # two\nthree")),
            (r"A='C:\new'", Some(r"C:\new")),
            ("A=", Some("")),
            ("# A=1", None),
            ("A", None),
        ] {
            assert_eq!(super::variable(line), wanted.map(|value| ("A".into(), value.into())), "{line}");
        }
    }
}
