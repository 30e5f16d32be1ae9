//! The sessions of HTTP+SSE, in which a POST gets 202, and its reply comes on the stream that its URL names.

use std::collections::HashMap;

use mcpfault_engine::ChannelId;
use mcpfault_wire::client::Client;
use parking_lot::Mutex;

#[derive(Default)]
pub struct LegacySessions(Mutex<HashMap<String, Stream>>);

#[derive(Clone, Copy)]
struct Stream {
    channel: ChannelId,
    can_change: bool,
}

/// Whether a POST belongs to such a session.
#[derive(Debug, PartialEq)]
pub enum Legacy<'a> {
    No,
    Session {
        name: &'a str,
        channel: ChannelId,
        /// False for a compressed stream that opened before the run: no fault could reach its calls.
        can_change: bool,
    },
    /// The reply will come on a stream that does not pass through this proxy.
    Unknown,
}

/// Forgets the session when dropped.
pub struct LegacySession<'a> {
    sessions: &'a LegacySessions,
    name: String,
    channel: ChannelId,
}

impl LegacySessions {
    /// `endpoint` is the URL that the stream's first event gave.
    pub fn open(&self, endpoint: &str, channel: ChannelId, can_change: bool) -> LegacySession<'_> {
        let name = name_in(endpoint).to_owned();
        self.0.lock().insert(name.clone(), Stream { channel, can_change });
        LegacySession { sessions: self, name, channel }
    }

    pub fn of<'a>(&self, client: &'a Client) -> Legacy<'a> {
        let name = name_in(&client.url);
        if let Some(Stream { channel, can_change }) = self.0.lock().get(name).copied() {
            return Legacy::Session { name, channel, can_change };
        }
        if client.session.is_none() && names_a_session(&client.url) { Legacy::Unknown } else { Legacy::No }
    }
}

impl Drop for LegacySession<'_> {
    fn drop(&mut self) {
        let mut sessions = self.sessions.0.lock();
        if sessions.get(&self.name).is_some_and(|stream| stream.channel == self.channel) {
            sessions.remove(&self.name);
        }
    }
}

/// The part of an endpoint URL that survives any rewriting of its path on the way here.
fn name_in(url: &str) -> &str {
    match url.split_once('?') {
        Some((_, query)) => query,
        None => url.trim_end_matches('/').rsplit('/').next().unwrap_or(url),
    }
}

/// As the SDKs' servers do.
fn names_a_session(url: &str) -> bool {
    let Some((_, query)) = url.split_once('?') else { return false };
    let mut names = query.split('&').filter_map(|parameter| Some(parameter.split_once('=')?.0));
    names.any(|name| name.eq_ignore_ascii_case("sessionid") || name.eq_ignore_ascii_case("session_id"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_parameter_of_that_very_name_is_a_session() {
        for (url, wanted) in [
            ("/messages/?session_id=4", true),
            ("/messages?a=b&sessionId=4", true),
            ("/mcp?browser_session_id=4", false),
            ("/mcp?next=session_id=4", false),
            ("/session_id=4", false),
        ] {
            assert_eq!(names_a_session(url), wanted, "{url}");
        }
    }
}
