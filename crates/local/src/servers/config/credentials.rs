//! The secrets in a config. An agent may print any part of it, so those of servers that are not in use count too.

use super::{
    endpoint::{HEADER_KEYS, HEADER_VARIABLES_KEY, TOKEN_VARIABLE_KEY},
    json::Json,
    program::ENVIRONMENT_KEYS,
    transport::ServerTransport,
};
use crate::secrets::{Secrets, ValueOrigin, names_a_secret};

const WORDS: [&str; 2] = ["command", "args"];
/// Their values are the names of variables.
const INDIRECT: [&str; 2] = [TOKEN_VARIABLE_KEY, HEADER_VARIABLES_KEY];

/// Adds the secrets as they are written in the file.
pub fn add_written(document: &Json, secrets: &mut Secrets) {
    document.visit(|keys, value| {
        let Some((key, above)) = keys.split_last() else { return };
        if keys.iter().any(|key| INDIRECT.contains(&key.as_str())) {
            return;
        }
        let parent = above.last().map_or("", String::as_str);
        let is_a_setting = ENVIRONMENT_KEYS.contains(&parent) || HEADER_KEYS.contains(&parent);
        match value {
            Json::Text(text) if is_a_setting || key.to_lowercase().ends_with("url") || names_a_secret(key) => {
                secrets.add_named(key, text, ValueOrigin::Setting);
            }
            Json::List(items) if WORDS.contains(&key.as_str()) => {
                secrets.add_command(&Vec::from_iter(items.iter().filter_map(Json::text).map(String::from)));
            }
            _ => {}
        }
    });
}

/// Adds the secrets as a server gets them, with their variables filled in.
pub fn add_filled_in(transport: &ServerTransport, secrets: &mut Secrets) {
    let settings = match transport {
        ServerTransport::Stdio(program) => {
            secrets.add_command(&program.words);
            &program.environment
        }
        ServerTransport::Http(endpoint) => {
            secrets.add_named("url", &endpoint.url, ValueOrigin::Setting);
            secrets.add_named("secret", endpoint.client.secret.as_deref().unwrap_or_default(), ValueOrigin::Setting);
            &endpoint.headers
        }
    };
    for (name, value) in settings {
        secrets.add_named(name, value, ValueOrigin::Setting);
    }
}
