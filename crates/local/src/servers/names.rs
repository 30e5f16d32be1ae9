//! The names of servers.

use anyhow::ensure;

/// As for a target in a cluster.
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

/// For the server in this place, if nothing else names it.
pub fn default_name(index: usize) -> String {
    if index == 0 { "server".into() } else { format!("server-{}", index + 1) }
}

/// As part of the name of an environment variable.
pub fn variable_name(name: &str) -> String {
    name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
