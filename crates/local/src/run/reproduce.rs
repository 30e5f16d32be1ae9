//! The command line that repeats a run.

use std::path::Path;

use crate::secrets::{HIDDEN, hide_in_quote, names_a_secret, without_keys, without_named_values};

/// This process's command line. `--seed` is added if a seed is given and the command has none.
pub fn this_command(seed: Option<u64>) -> String {
    let mut words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let own_words = count_own_words(&words);
    let has_a_seed = words[..own_words].iter().any(|word| word.starts_with("--seed"));
    if !has_a_seed && let Some(seed) = seed {
        words.splice(own_words..own_words, ["--seed".into(), seed.to_string()]);
    }
    command(&words)
}

/// The words before `--` are mcpfault's, and the rest are the agent's command.
fn count_own_words(words: &[String]) -> usize {
    words.iter().take_while(|word| *word != "--").count()
}

/// `mcpfault` with these arguments, for a shell, and without what may be a key.
pub fn command(words: &[String]) -> String {
    let mut shown = vec!["mcpfault".to_owned()];
    let mut follows_a_secret_flag = false;
    let own_words = count_own_words(words);
    for (index, word) in words.iter().enumerate() {
        let safe = if follows_a_secret_flag && !word.starts_with('-') {
            HIDDEN.into()
        } else if let Some(name) = name_of_assigned_secret(word) {
            format!("{name}={HIDDEN}")
        } else if Path::new(word).exists() {
            // A file's name may well have a word in it that is also some variable's value.
            word.clone()
        } else if index < own_words {
            // Any part of a server's URL may be a key. In the agent's command, a URL may be its very task.
            script(&without_keys(word))
        } else {
            script(word)
        };
        shown.push(quoted(&safe));
        follows_a_secret_flag = word.starts_with("--") && !word.contains('=') && names_a_secret(word);
    }
    shown.join(" ")
}

/// The name in a word such as `API_KEY=x`. A URL does not count, since only parts of it are hidden.
fn name_of_assigned_secret(word: &str) -> Option<&str> {
    let (name, value) = word.split_once('=')?;
    let is_a_secret = names_a_secret(name) && !name.contains('/') && !value.contains("://");
    is_a_secret.then_some(name)
}

/// A command that has a shell run this, without what may be a key.
pub fn shell(text: &str) -> String {
    format!("sh -c {}", quoted(&script(text)))
}

/// A shell's script, without what may be a key.
pub fn script(text: &str) -> String {
    hide_in_quote(&without_named_values(text)).into()
}

/// Quotes a word for a shell, if it needs that.
pub fn quoted(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_it_back_and_it_holds_no_key() {
        crate::secrets::learn_setting("TOKEN", "from-the-config");
        crate::secrets::learn_setting("PASSWORD", "reproduce");
        for (words, wanted) in [
            (
                &["--upstream", "http://a/mcp?key=1", "--", "sh", "-c", "it's $X"][..],
                r"--upstream http://a/mcp -- sh -c 'it'\''s $X'",
            ),
            (&["--upstream=monkey=http://a/K1/mcp"], "'--upstream=monkey=http://a/***/mcp'"),
            (
                &["--", "env", "API_KEY=1", "a", "--token", "2", "--seed", "3"],
                "-- env 'API_KEY=***' a --token '***' --seed 3",
            ),
            (
                &["-f", "src/run/reproduce.rs", "--", "sh", "-c", "a --token 2"],
                "-f src/run/reproduce.rs -- sh -c 'a --token ***'",
            ),
            (&["--", "agent", "http://a/orders?page=2"], "-- agent 'http://a/orders?page=2'"),
            (&["--", "agent", "from-the-config"], "-- agent '***'"),
        ] {
            let words: Vec<_> = words.iter().map(|word| word.to_string()).collect();
            assert_eq!(command(&words), format!("mcpfault {wanted}"));
        }
    }
}
