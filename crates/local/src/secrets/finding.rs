//! Finds the secrets in the places where people put them: variables, headers, commands and URLs.

use std::{borrow::Cow, collections::BTreeSet, path::Path, sync::LazyLock};

use mcpfault_protocol::credentials::{self, SecretHint, hint_in_setting};
use mcpfault_wire::json;
use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};

use super::{
    HIDDEN,
    shapes::{self, regex},
};

/// A shorter value, such as `true` or `8080`, is no key, and hiding it everywhere would ruin a log.
const MIN_CHARS: usize = 6;
/// A value may hold names and values in turn, as in `sh -c 'HEADERS=x-api-key=KEY agent'`.
const MAX_DEPTH: usize = 3;
/// A token that is named for one of these only says where something goes on.
const PAGING_WORDS: [&str; 6] = ["page", "next", "continuation", "sync", "progress", "idempotency"];

/// A name and its value: `NAME=x`, `--flag x`, a header as curl takes it, or a member in JSON.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"(?-u:[\w.-]+=|\B-[\w-]+ +|(?:\w+-[\w-]+|authorization|cookie): *|"[\w.-]+"\s*:\s*)"#;
    regex(&format!(r#"((?i){name}(?:bearer |basic )?)("[^"]*"|'[^']*'|[^\s'"{{-][^\s'"]*)"#))
});
/// Its groups are the scheme, the credentials, the host, the path and the query.
static URL: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"([A-Za-z][A-Za-z0-9+]*://)(?:([^/?\s'"]*)@)?([^/?\s'"]*)([^?\s'"]*)(?:\?([^\s'"]*))?"#));
/// A password with no name that says so: after `-p` or its likes, in curl's `-u NAME:PASSWORD`, or in a DSN of Go's.
static UNNAMED_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#"[^\s'"]+"#;
    regex(&format!(
        r#"(?:^|\s)(?:-p|-[pPak] +['"]?)(?<flag>{value})|(?:^|\s)(?:-u|--user)[ =]['"]?[^\s:]+:(?<user>{value})|:(?<dsn>[^\s:]+)@(?:tcp|unix)\("#
    ))
});
/// A segment of a URL's path such as `mcp`, `sse`, `v2` or `order-desk`. Any other may be a key.
static PLAIN_SEGMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"^([a-z._-]{0,15}|v[0-9]{1,3})$"));

/// Where a value comes from, which says how likely it is to be a key.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueOrigin {
    /// The environment, which has much that is nothing to do with the run.
    Inherited,
    /// A command's argument.
    Argument,
    /// It was set for one server: in its `env`, `envFile`, `headers` or URL.
    Setting,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Secret {
    pub value: String,
    /// It cannot turn up by chance. A password such as `postgres` can, as a server's name.
    pub is_distinctive: bool,
}

#[derive(Clone, Default)]
pub struct Secrets(pub(super) BTreeSet<Secret>);

impl Secrets {
    /// A variable, a header, or a flag's value. The name may be empty.
    pub fn add_named(&mut self, name: &str, value: &str, origin: ValueOrigin) {
        self.add_at_depth(name, value, origin, 0);
    }

    fn add_at_depth(&mut self, name: &str, value: &str, origin: ValueOrigin, depth: usize) {
        let value = value.trim();
        if is_local_path(value) {
            return;
        }
        if depth < MAX_DEPTH {
            self.add_text(value, origin, depth);
        }
        if !value.contains("://") {
            self.add_if_secret(hint_in_setting(name), value, origin);
        }
    }

    pub fn add_command(&mut self, words: &[String]) {
        self.add_unnamed_passwords(&words.join(" "), ValueOrigin::Argument);
        let mut flag = "";
        for word in words {
            match word.split_once('=').filter(|(name, _)| is_a_name(name)) {
                Some((name, value)) => self.add_named(name, value, ValueOrigin::Argument),
                None if word.starts_with('-') => {}
                None => self.add_named(flag, word, ValueOrigin::Argument),
            }
            flag = if word.starts_with('-') && is_a_name(word) { word } else { "" };
        }
    }

    /// JSON from a tool's traffic, in whose texts there may be more JSON.
    pub fn add_data(&mut self, data: &str) {
        for entry in json::entries(data) {
            let Some(text) = json::string(entry.value) else {
                self.add_data(entry.value);
                continue;
            };
            let name = entry.key().unwrap_or_default();
            let is_a_cursor = PAGING_WORDS.iter().any(|word| name.to_lowercase().contains(word));
            if let Ok(inner) = json::check(&text) {
                self.add_data(inner);
            }
            if credentials::is_in_data(&name) && !is_a_cursor && names_a_secret(&name) {
                self.add_if_secret(SecretHint::Secret, &text, ValueOrigin::Setting);
            }
        }
    }

    /// For text that may be a script, JSON, a list of settings, or prose.
    fn add_text(&mut self, text: &str, origin: ValueOrigin, depth: usize) {
        for url in URL.captures_iter(text) {
            self.add_url(&url, origin);
        }
        self.add_unnamed_passwords(text, origin);
        // A semicolon may be part of a password, or end it, as in a connection string.
        let parts = if text.contains(';') { Vec::from_iter(text.split(';')) } else { Vec::new() };
        for named in parts.into_iter().chain([text]).flat_map(|part| NAMED.captures_iter(part)) {
            self.add_at_depth(name_in(&named), named[2].trim_matches(['"', '\'']), origin, depth + 1);
        }
        let words = text.split(|c: char| c.is_whitespace() || "\"'=,;:".contains(c));
        for word in words.filter(|word| shapes::has_a_keys_prefix(word)) {
            self.add(Secret { value: word.into(), is_distinctive: true });
        }
    }

    fn add_unnamed_passwords(&mut self, text: &str, origin: ValueOrigin) {
        for found in UNNAMED_PASSWORD.captures_iter(text) {
            let value = |name| found.name(name).map(|value| value.as_str().trim_end_matches(';'));
            // `-p` is as often a port, a path or a prompt.
            let after_a_flag = value("flag").filter(|value| shapes::is_like_a_password(value) && !is_local_path(value));
            if let Some(password) = after_a_flag.or(value("user")).or(value("dsn")) {
                self.add_if_secret(SecretHint::Secret, password, origin);
            }
        }
    }

    fn add_url(&mut self, url: &Captures, origin: ValueOrigin) {
        let part = |number| url.get(number).map_or("", |part| part.as_str());
        let origin = if origin == ValueOrigin::Argument { ValueOrigin::Setting } else { origin };
        let mut add = |hint, encoded: &str| {
            self.add_if_secret(hint, encoded, origin);
            self.add_if_secret(hint, &percent_decode_str(encoded).decode_utf8_lossy(), origin);
        };
        let (credentials, path, query) = (part(2), part(4), part(5));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        add(if password.is_empty() { SecretHint::MayBeSecret } else { SecretHint::Nothing }, user);
        add(SecretHint::Secret, password);
        for segment in path.split('/') {
            add(SecretHint::Nothing, segment);
        }
        for parameter in query.split('&') {
            let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
            let hint = hint_in_setting(name);
            let is_short = hint == SecretHint::Secret && value.len() < MIN_CHARS;
            add(hint, if is_short { parameter } else { value });
        }
    }

    fn add_if_secret(&mut self, hint: SecretHint, value: &str, origin: ValueOrigin) {
        let is_a_key = match hint {
            _ if is_a_reference(value) => false,
            SecretHint::Secret => true,
            SecretHint::MayBeSecret => !shapes::is_plain(value),
            SecretHint::Identifier => false,
            SecretHint::Nothing => {
                shapes::is_a_token(value) || (shapes::is_hexadecimal(value) && origin != ValueOrigin::Inherited)
            }
        };
        if is_a_key || shapes::has_a_keys_prefix(value) {
            self.add(Secret { value: value.into(), is_distinctive: !shapes::is_common(value) });
        } else if origin == ValueOrigin::Setting && hint == SecretHint::Nothing && !shapes::is_ordinary(value) {
            self.add(Secret { value: value.into(), is_distinctive: false });
        }
        if let Some((scheme, token)) = value.split_once(' ')
            && ["bearer", "basic", "token"].contains(&scheme.to_lowercase().as_str())
            && !token.contains(' ')
        {
            self.add_if_secret(SecretHint::Secret, token, origin);
        }
    }

    fn add(&mut self, secret: Secret) {
        if secret.value.chars().count() >= MIN_CHARS {
            self.0.insert(secret);
        }
    }
}

fn is_a_name(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// The name in a match of [`NAMED`], without its separator or any `Bearer` after it.
fn name_in<'a>(named: &'a Captures) -> &'a str {
    named[1].split([' ', ':', '=']).next().unwrap_or_default()
}

/// `$NAME` only says where the key is.
fn is_a_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| regex(r#"^"?(\$[A-Z_][A-Z0-9_]*"?$|\$[{(]|\{env:|\{file:)"#));
    REFERENCE.is_match(value)
}

fn is_local_path(value: &str) -> bool {
    let path = Path::new(value);
    let is_a_directory_below_the_root = |path: &Path| path.parent().is_some() && path.is_dir();
    value.contains('/') && !value.contains(' ') && path.ancestors().any(is_a_directory_below_the_root)
}

/// Whether the value of this flag or variable is never to be shown in a command, however short it is.
pub fn names_a_secret(name: &str) -> bool {
    hint_in_setting(name) == SecretHint::Secret
}

/// Hides each value in a script that its name gives away, and each URL's password, however short.
pub fn without_named_values(script: &str) -> String {
    let without_passwords = URL.replace_all(script, |url: &Captures| {
        match url.get(2).and_then(|credentials| credentials.as_str().split_once(':')) {
            Some((_, password)) if !is_a_reference(password) => {
                url[0].replacen(&format!(":{password}@"), &format!(":{HIDDEN}@"), 1)
            }
            _ => url[0].into(),
        }
    });
    without_values_at_depth(&without_passwords, 0).into()
}

fn without_values_at_depth(text: &str, depth: usize) -> Cow<'_, str> {
    if depth == MAX_DEPTH {
        return text.into();
    }
    NAMED.replace_all(text, |named: &Captures| {
        let is_a_key = names_a_secret(name_in(named)) && !named[2].contains("://") && !is_a_reference(&named[2]);
        let value = if is_a_key { HIDDEN.into() } else { without_values_at_depth(&named[2], depth + 1) };
        format!("{}{value}", &named[1])
    })
}

/// Removes the credentials and the query from each URL in a text, and hides each segment of its path that may be a key.
pub fn without_keys(text: &str) -> Cow<'_, str> {
    URL.replace_all(text, |url: &Captures| {
        let segments: Vec<_> =
            url[4].split('/').map(|segment| if PLAIN_SEGMENT.is_match(segment) { segment } else { HIDDEN }).collect();
        format!("{}{}{}", &url[1], &url[3], segments.join("/"))
    })
}
