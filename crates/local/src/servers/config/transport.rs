//! Tells what kind of server an entry describes.

use anyhow::bail;

use super::{
    endpoint::{HttpEndpoint, URL_KEYS},
    entry::EntryReader,
    json::Json,
    program::{COMMAND_KEYS, StdioProgram},
};

/// `transport` is LangChain's, and `transportType` is in Cline's older entries.
const TYPE_KEYS: [&str; 3] = ["type", "transport", "transportType"];
const STDIO_TYPES: [&str; 2] = ["stdio", "local"];
const HTTP_TYPES: [&str; 6] = ["http", "sse", "streamable-http", "streamable_http", "streamableHttp", "remote"];
/// Zed's older entries, and some of Cline's, have the server in an object under one of these.
const NESTING_KEYS: [&str; 2] = ["command", "transport"];

#[derive(Clone, Debug, PartialEq)]
pub enum ServerTransport {
    Stdio(StdioProgram),
    Http(HttpEndpoint),
}

impl ServerTransport {
    /// An error says why we cannot lead the server through the proxy.
    pub(super) fn read(entry: &mut EntryReader) -> anyhow::Result<ServerTransport> {
        let type_key = entry.present(&TYPE_KEYS).first().copied().unwrap_or("type");
        let has_a_command = !entry.present(&COMMAND_KEYS).is_empty();
        let url_key = entry.present(&URL_KEYS).first().copied();
        let is_stdio = match entry.text(type_key)?.as_deref() {
            Some(kind) if STDIO_TYPES.contains(&kind) => true,
            Some(kind) if HTTP_TYPES.contains(&kind) => false,
            Some(_) => bail!("{type_key}: is not stdio, http or sse"),
            None => {
                if has_a_command && let Some(key) = url_key {
                    bail!("type: is required, since there is both a command and a {key}");
                }
                if !has_a_command && url_key.is_none() {
                    bail!("command: is missing, and so is url, as for a server that only its host can start");
                }
                has_a_command
            }
        };
        Ok(if is_stdio {
            ServerTransport::Stdio(StdioProgram::read(entry)?)
        } else {
            ServerTransport::Http(HttpEndpoint::read(entry)?)
        })
    }
}

pub fn looks_like_a_server(entry: &Json) -> bool {
    let mut keys = ["command", "enabled"].iter().chain(&URL_KEYS).chain(&TYPE_KEYS);
    keys.any(|key| entry.get(key).is_some())
}

/// Tells a server from a section, since a server may have a section's name, such as `mcp`.
pub fn is_plainly_a_server(entry: &Json) -> bool {
    ["command"].iter().chain(&URL_KEYS).any(|key| entry.get(key).and_then(Json::text).is_some())
}

pub fn is_disabled(entry: &Json) -> bool {
    let is = |key, flag: bool| entry.get(key) == Some(&Json::Other(flag.into()));
    is("disabled", true) || is("enabled", false)
}

/// The key of the object that describes the server, if that is not the entry itself.
pub fn nesting_key(entry: &Json) -> Option<&'static str> {
    NESTING_KEYS.into_iter().find(|key| matches!(entry.get(key), Some(Json::Object(_))))
}
