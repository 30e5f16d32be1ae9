//! What credentials are called. Whatever hides one, or tells callers apart by one, reads this one list.

use crate::sameness::names;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    /// It stays the same for a person, as an API key or a password does.
    Fixed,
    /// It may be refreshed, so another value is no sign of another person.
    Renewable,
}

/// Where a word names a credential.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NameScope {
    Anywhere,
    /// In headers, flags and variables. In a tool's data, a `key` is as likely a ticket's.
    Settings,
    /// In headers only. Elsewhere its value is a path or a choice.
    Headers,
}

/// What the name of a flag, a variable or a header says of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretHint {
    /// As `DB_PASSWORD` and `--api-key` do.
    Secret,
    /// As `AUTH_MODE` and `TOKEN_FOR_CI` do.
    MayBeSecret,
    /// As `--order-id`, `SSH_KEY_PATH` and `SORT_KEY` do.
    Identifier,
    Nothing,
}

const NAMES: &[(&str, Credential, NameScope)] = &[
    ("password", Credential::Fixed, NameScope::Anywhere),
    ("passwd", Credential::Fixed, NameScope::Anywhere),
    ("passphrase", Credential::Fixed, NameScope::Anywhere),
    ("secret", Credential::Fixed, NameScope::Anywhere),
    ("apikey", Credential::Fixed, NameScope::Anywhere),
    ("privatekey", Credential::Fixed, NameScope::Anywhere),
    ("key", Credential::Fixed, NameScope::Settings),
    ("token", Credential::Renewable, NameScope::Anywhere),
    ("authorization", Credential::Renewable, NameScope::Anywhere),
    ("cookie", Credential::Renewable, NameScope::Anywhere),
    ("credential", Credential::Renewable, NameScope::Anywhere),
    ("credentials", Credential::Renewable, NameScope::Anywhere),
    ("jwt", Credential::Renewable, NameScope::Anywhere),
    ("auth", Credential::Renewable, NameScope::Headers),
    ("assertion", Credential::Renewable, NameScope::Headers),
    ("cert", Credential::Renewable, NameScope::Headers),
    ("identity", Credential::Renewable, NameScope::Headers),
];

/// Short names for a credential. They count only in settings, and only as whole words.
const ABBREVIATIONS: [&str; 4] = ["pass", "pwd", "pat", "pin"];
/// These are called keys, but are no credentials.
const OTHER_KEYS: [&str; 6] = ["sortkey", "partitionkey", "cachekey", "projectkey", "issuekey", "idempotencykey"];
/// A setting whose name ends in one of these points to a thing, and is no secret itself.
const IDENTIFIERS: [&str; 12] =
    ["path", "file", "dir", "id", "ids", "uuid", "sha", "commit", "revision", "ref", "digest", "tag"];

/// The credential that a word stands for, if any. The word is in lower case, and from the name of a header or of a URL's
/// parameter.
pub fn named_by(word: &str) -> Option<Credential> {
    NAMES.iter().find(|(name, ..)| *name == word).map(|(_, credential, _)| *credential)
}

/// Whether a header's name has a credential's name in it, even as part of another word.
pub fn may_be_in_header(name: &str) -> bool {
    NAMES.iter().any(|(word, ..)| name.contains(word))
}

/// Whether a member of a tool's arguments or result is named for a credential.
pub fn is_in_data(member: &str) -> bool {
    let joined = names::words(member).concat();
    NAMES.iter().any(|(word, _, scope)| *scope == NameScope::Anywhere && joined.contains(word))
}

pub fn hint_in_setting(name: &str) -> SecretHint {
    let words = names::words(name);
    let joined = words.concat();
    let last = words.last().map_or("", String::as_str);
    let ends_in_a_credential =
        NAMES.iter().any(|(word, _, scope)| *scope != NameScope::Headers && joined.ends_with(word));
    let is_a_credential = |word: &String| named_by(word).is_some() || ABBREVIATIONS.contains(&word.as_str());
    if IDENTIFIERS.contains(&last) || OTHER_KEYS.iter().any(|key| joined.ends_with(key)) {
        SecretHint::Identifier
    } else if ends_in_a_credential || ABBREVIATIONS.contains(&last) {
        SecretHint::Secret
    } else if words.iter().any(is_a_credential) {
        SecretHint::MayBeSecret
    } else {
        SecretHint::Nothing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_known_everywhere_and_a_bare_key_not_in_data() {
        assert_eq!(named_by("passwd"), Some(Credential::Fixed));
        assert!(may_be_in_header("x-passwd") && is_in_data("dbPasswd") && is_in_data("api_key"));
        assert_eq!(hint_in_setting("--db-passwd"), SecretHint::Secret);
        assert!(!is_in_data("issue_key") && !is_in_data("author"));
    }
}
