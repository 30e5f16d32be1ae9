//! Keeps keys out of what is written down: those in a URL, in a config's `env` and `headers`, and in a command.

use std::{borrow::Cow, cmp::Reverse, path::Path, sync::LazyLock};

use mcpfault_protocol::credentials;
use regex::{Captures, Regex};

use crate::config::{Config, Transport};

pub const HIDDEN: &str = "***";
/// A shorter value, such as `true` or `8080`, is no key, and hiding it everywhere would ruin a log.
const MIN_CHARS: usize = 6;

/// A credential's name, and then its value: `DB_PASSWORD=x`, `--api-key x`, or a header as curl takes it.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    let end = Vec::from_iter(credentials::endings_of_settings()).join("|");
    let name = format!(r"(?:{end})=|--[\w-]*(?:{end}) +|(?:-(?:{end})|authorization): *(?:bearer |basic )?");
    Regex::new(&format!(r#"(?i)({name})("[^"]*"|'[^']*'|[^\s'"-][^\s'"]*)"#)).expect("it is fixed")
});
static URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([A-Za-z][A-Za-z0-9+]*://)(?:[^/?\s'"]*@)?([^/?\s'"]*)([^?\s'"]*)(?:\?[^\s'"]*)?"#)
        .expect("it is fixed")
});
/// A step of a path such as `mcp`, `sse`, `v2` or `order-desk`. Any other may be a key.
static PLAIN_STEP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^([a-z._-]{0,15}|v\d{1,3})$").expect("it is fixed"));

/// Values that are known to be secret, the longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add_url(&mut self, url: &str) {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let credentials = address.split('/').nth(2).and_then(|authority| Some(authority.rsplit_once('@')?.0));
        self.add(credentials.and_then(|both| both.split_once(':')).map_or("", |(_, password)| password));
        address.split('/').skip(3).filter(|step| !PLAIN_STEP.is_match(step)).for_each(|step| self.add(step));
        for parameter in query.split('&') {
            let value = parameter.split_once('=').map_or(parameter, |(_, value)| value);
            self.add(if value.len() < MIN_CHARS { parameter } else { value });
        }
    }

    pub fn add_config(&mut self, config: &Config) {
        for server in &config.servers {
            let named = match &server.transport {
                Transport::Stdio(program) => {
                    self.add_command(&program.words);
                    &program.environment
                }
                Transport::Http(endpoint) => {
                    self.add_url(&endpoint.url);
                    &endpoint.headers
                }
            };
            named.iter().for_each(|(_, value)| self.add_value(value));
        }
    }

    /// What its URLs hold, and the values that their names give away.
    pub fn add_command(&mut self, words: &[String]) {
        let line = words.join(" ");
        URL.find_iter(&line).for_each(|url| self.add_url(url.as_str()));
        for named in NAMED.captures_iter(&line).filter(is_a_key) {
            self.add_value(named[2].trim_matches(['"', '\'']));
        }
    }

    /// That of a header or a variable.
    pub fn add_value(&mut self, value: &str) {
        let is_a_local_path = value.starts_with('/') && Path::new(value).ancestors().any(is_a_directory_below_the_root);
        if !is_a_local_path {
            self.add(value);
            // What follows a word such as `Bearer`.
            self.add(value.split_once(' ').map_or("", |(_, token)| token));
        }
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    fn add(&mut self, secret: &str) {
        if secret.chars().count() >= MIN_CHARS {
            // A payload or a log may have it inside JSON.
            let quoted = serde_json::Value::from(secret).to_string();
            self.0.extend([secret.into(), quoted[1..quoted.len() - 1].into()]);
            self.0.dedup();
            self.0.sort_by_key(|secret| Reverse(secret.len()));
        }
    }
}

fn is_a_directory_below_the_root(path: &Path) -> bool {
    path.parent().is_some() && path.is_dir()
}

pub fn names_a_secret(name: &str) -> bool {
    credentials::endings_of_settings().any(|end| name.to_lowercase().ends_with(end))
}

/// A URL has rules of its own, and `$NAME` only says where the key is.
fn is_a_key(named: &Captures) -> bool {
    !named[2].contains("://") && !named[2].trim_start_matches('"').starts_with('$')
}

/// Hides each value in a command or a script that its name gives away.
pub fn without_named_values(script: &str) -> Cow<'_, str> {
    NAMED.replace_all(script, |named: &Captures| match is_a_key(named) {
        true => format!("{}{HIDDEN}", &named[1]),
        false => named[0].to_owned(),
    })
}

/// Takes the credentials and the query from each URL in a text, and hides each step of its path that may be a key.
pub fn without_keys(text: &str) -> Cow<'_, str> {
    URL.replace_all(text, |url: &Captures| {
        let steps: Vec<_> =
            url[3].split('/').map(|step| if PLAIN_STEP.is_match(step) { step } else { HIDDEN }).collect();
        format!("{}{}{}", &url[1], &url[2], steps.join("/"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_only_what_is_plainly_no_key() {
        for (text, wanted) in [
            ("http://127.0.0.1:80/api/v2/order-desk/mcp/", "http://127.0.0.1:80/api/v2/order-desk/mcp/"),
            ("shop=https://me:pw@a.example/s/Zk9/mcp?key=1&b", "shop=https://a.example/s/***/mcp"),
            ("agent 'http://a/abcdefghijklmnopq?x' -v http://b?k", "agent 'http://a/***' -v http://b"),
        ] {
            assert_eq!(without_keys(text), wanted);
        }
    }

    #[test]
    fn a_script_loses_the_values_that_are_named_as_keys() {
        for (script, wanted) in [
            ("PGPASSWORD=a1 API_KEY='b 2' psql -f x", "PGPASSWORD=*** API_KEY=*** psql -f x"),
            ("reset --api-key k1 --no-token --all", "reset --api-key *** --no-token --all"),
            (
                "curl -H 'Authorization: Bearer t1' -H X-Api-Key:k",
                "curl -H 'Authorization: Bearer ***' -H X-Api-Key:***",
            ),
            ("TOKEN=\"$CI_TOKEN\" ask 'my password: lost'", "TOKEN=\"$CI_TOKEN\" ask 'my password: lost'"),
        ] {
            assert_eq!(without_named_values(script), wanted);
        }
    }

    #[test]
    fn a_commands_keys_are_known() {
        let mut secrets = Secrets::default();
        secrets.add_command(&["server", "--api-key", "sk-first", "postgresql://me:second@db/orders"].map(String::from));
        assert_eq!(secrets.hide("server sk-first me:second@db/orders"), "server *** me:***@db/orders");
    }

    #[test]
    fn known_values_are_hidden_wherever_they_turn_up() {
        let mut secrets = Secrets::default();
        secrets.add_url("http://host.example/s/sk-81c2d7/messages?token=hunter2&pin=1234");
        for value in ["Bearer tok-en-1", "true", "/usr/no/such/file", "/9fQ+base64", "a\"quoted"] {
            secrets.add_value(value);
        }
        let log = r#"host.example/s/sk-81c2d7/messages hunter2 pin=1234 tok-en-1 true /usr/no/such/file /9fQ+base64 a\"quoted"#;
        assert_eq!(secrets.hide(log), "host.example/s/***/messages *** *** *** true /usr/no/such/file *** ***");
    }
}
