//! An HTTP server's entry.

use anyhow::{Context, bail};
use reqwest::Url;

use super::{
    entry::EntryReader,
    json::{Json, Object},
    variables::{MissingValue, TextKind},
};
use crate::servers::oauth::ClientSettings;

/// `httpUrl` is Gemini CLI's, and `serverUrl` is Windsurf's. The first key that an entry has counts.
pub const URL_KEYS: [&str; 3] = ["httpUrl", "url", "serverUrl"];
/// `http_headers` is Codex's.
pub const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
/// Under these two, Codex names the variable that holds a header's value.
pub const HEADER_VARIABLES_KEY: &str = "env_http_headers";
pub const TOKEN_VARIABLE_KEY: &str = "bearer_token_env_var";
/// `auth` is Cursor's.
const OAUTH_KEYS: [&str; 2] = ["oauth", "auth"];

#[derive(Clone, Debug, PartialEq)]
pub struct HttpEndpoint {
    /// The keys that hold a URL.
    pub url_keys: Vec<&'static str>,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub client: ClientSettings,
}

impl HttpEndpoint {
    pub(super) fn read(entry: &mut EntryReader) -> anyhow::Result<HttpEndpoint> {
        let url_keys = entry.present(&URL_KEYS);
        let key = url_keys.first().context("url: is required")?;
        let url = entry.text(key)?.unwrap_or_default();
        match Url::parse(&url).as_ref().map(Url::scheme) {
            Ok("http" | "https") => {}
            Ok("ws" | "wss") => bail!("{key}: is a WebSocket's"),
            _ => bail!("{key}: must start with http:// or https://, and a host"),
        }
        Ok(HttpEndpoint { url_keys, url, headers: headers(entry)?, client: client(entry)? })
    }

    /// The members of an entry that has this URL in the place of its own.
    pub(super) fn at(&self, url: &str) -> Object {
        self.url_keys.iter().map(|key| (key.to_string(), Json::Text(url.into()))).collect()
    }
}

fn headers(entry: &mut EntryReader) -> anyhow::Result<Vec<(String, String)>> {
    let mut headers = Vec::new();
    for key in HEADER_KEYS {
        headers.extend(entry.pairs(key)?);
    }
    for (header, variable) in entry.pairs(HEADER_VARIABLES_KEY)? {
        if let Some(value) = entry.variables.get(&variable) {
            headers.push((header, value.into()));
        }
    }
    if let Some(variable) = entry.text(TOKEN_VARIABLE_KEY)? {
        match entry.variables.get(&variable) {
            Some(token) => headers.push(("authorization".into(), format!("Bearer {token}"))),
            None => entry
                .missing
                .push(MissingValue { variable, warning: format!("{TOKEN_VARIABLE_KEY}: that variable is not set") }),
        }
    }
    Ok(headers)
}

fn client(entry: &mut EntryReader) -> anyhow::Result<ClientSettings> {
    let mut client = ClientSettings::default();
    for key in OAUTH_KEYS {
        let Some(Json::Object(settings)) = entry.get(key).cloned() else { continue };
        for (name, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
            let mut text = |value| entry.fill_in(&format!("{key}.{}", name.escape_debug()), value, TextKind::Other);
            match (name.to_lowercase().replace('_', "").as_str(), value) {
                ("clientid", _) => client.id = Some(text(value)?),
                ("clientsecret", _) => client.secret = Some(text(value)?),
                ("redirecturi", _) => client.redirect_uri = Some(text(value)?),
                ("callbackport", _) => {
                    client.redirect_uri = Some(format!("http://localhost:{}/callback", text(value)?))
                }
                ("scope" | "scopes", Json::List(scopes)) => {
                    client.scope = Some(Vec::from_iter(scopes.iter().filter_map(Json::text)).join(" "));
                }
                ("scope" | "scopes", _) => client.scope = Some(text(value)?),
                _ => {}
            }
        }
    }
    Ok(client)
}
