//! The names of servers.

use anyhow::ensure;

/// A target in a cluster has the same limit.
const MAX_CHARS: usize = 63;

pub fn check_server_name(name: &str) -> anyhow::Result<()> {
    let is_fit =
        name.contains(char::is_alphanumeric) && !name.contains(char::is_control) && name.chars().count() <= MAX_CHARS;
    ensure!(is_fit, "a server's name must have a letter or a digit, and be one line of at most {MAX_CHARS} characters");
    Ok(())
}

/// Splits `[NAME=]URL`.
pub fn name_and_url(argument: &str) -> anyhow::Result<(Option<&str>, &str)> {
    let Some((name, url)) = argument.split_once('=').filter(|(name, _)| !name.contains(['/', ':'])) else {
        return Ok((None, argument));
    };
    ensure!(!name.is_empty(), "the name before = is empty");
    check_server_name(name)?;
    Ok((Some(name), url))
}

/// The name of the server at this index, if nothing else names it.
pub fn default_name(index: usize) -> String {
    if index == 0 { "server".into() } else { format!("server-{}", index + 1) }
}

/// Spells a name so that it can be part of an environment variable's name.
pub fn variable_name(name: &str) -> String {
    name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
