//! The sessions of HTTP+SSE, in which a POST gets 202, and its reply comes on the stream that its URL names.

use std::collections::HashMap;

use mcpfault_engine::ChannelId;
use mcpfault_wire::client::Client;
use parking_lot::Mutex;

/// The open streams, keyed by `session_key` of their endpoints.
#[derive(Default)]
pub struct LegacySessions(Mutex<HashMap<String, Vec<SessionStream>>>);

struct SessionStream {
    endpoint: String,
    channel: ChannelId,
    can_change: bool,
}

/// Whether a POST belongs to such a session.
#[derive(Debug, PartialEq)]
pub enum LegacyMatch {
    No,
    Session {
        name: String,
        channel: ChannelId,
        /// False for a compressed stream that opened before the run: no fault could reach its calls.
        can_change: bool,
    },
    /// The reply will come on a stream that does not pass through this proxy, or on one of several.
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
        let name = session_key(endpoint).to_owned();
        self.0.lock().entry(name.clone()).or_default().push(SessionStream {
            endpoint: endpoint.into(),
            channel,
            can_change,
        });
        LegacySession { sessions: self, name, channel }
    }

    pub fn of(&self, client: &Client) -> LegacyMatch {
        let name = session_key(&client.url);
        // Without a query, the name may be a word that every session's endpoint ends in.
        let is_an_id = client.url.contains('?') || name.contains(|letter: char| letter.is_ascii_digit());
        let sessions = self.0.lock();
        let streams = sessions.get(name).map_or(&[][..], Vec::as_slice);
        if is_an_id && let [stream] = streams {
            return LegacyMatch::Session { name: name.into(), channel: stream.channel, can_change: stream.can_change };
        }
        let mut candidates = streams.iter().filter(|stream| may_be_one_url(&stream.endpoint, &client.url));
        if let Some(stream) = candidates.next() {
            if candidates.next().is_some() {
                return LegacyMatch::Unknown;
            }
            return LegacyMatch::Session {
                name: stream.endpoint.clone(),
                channel: stream.channel,
                can_change: stream.can_change,
            };
        }
        if client.session.is_none() && names_a_session(&client.url) { LegacyMatch::Unknown } else { LegacyMatch::No }
    }
}

impl Drop for LegacySession<'_> {
    fn drop(&mut self) {
        let mut sessions = self.sessions.0.lock();
        let Some(streams) = sessions.get_mut(&self.name) else { return };
        streams.retain(|stream| stream.channel != self.channel);
        if streams.is_empty() {
            sessions.remove(&self.name);
        }
    }
}

/// A gateway may have added to the start of a URL, or taken from it.
fn may_be_one_url(endpoint: &str, url: &str) -> bool {
    let [endpoint, url] = [endpoint, url].map(|url| url.trim_end_matches('/'));
    endpoint.ends_with(url) || url.ends_with(endpoint)
}

/// The part of an endpoint URL that survives any rewriting of its path on the way here.
fn session_key(url: &str) -> &str {
    match url.split_once('?') {
        Some((_, query)) => query,
        None => url.trim_end_matches('/').rsplit('/').next().unwrap_or(url),
    }
}

/// Whether a URL has a session id in its query, spelled as the SDKs' servers spell it.
fn names_a_session(url: &str) -> bool {
    let Some((_, query)) = url.split_once('?') else { return false };
    let mut names = query.split('&').filter_map(|parameter| Some(parameter.split_once('=')?.0));
    names.any(|name| name.eq_ignore_ascii_case("sessionid") || name.eq_ignore_ascii_case("session_id"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_goes_with_a_stream_only_if_no_other_could_be_its_own() {
        let sessions = LegacySessions::default();
        let endpoints =
            ["/s/A/messages", "/s/B/messages", "/api/messages?sessionId=4", "/api/m/7f3a", "/shared", "/shared"];
        let _open: Vec<_> =
            (0..).zip(endpoints).map(|(id, endpoint)| sessions.open(endpoint, ChannelId(id), true)).collect();
        let of = |url: &str| {
            sessions.of(&Client::new([127, 0, 0, 1].into(), url.into(), Default::default(), std::sync::Arc::new(())))
        };
        for (url, wanted) in [("/s/A/messages", 0), ("/B/messages", 1), ("/other?sessionId=4", 2), ("/other/7f3a", 3)] {
            assert!(matches!(of(url), LegacyMatch::Session { channel, .. } if channel == ChannelId(wanted)), "{url}");
        }
        assert_eq!([of("/s/C/messages"), of("/shared")], [LegacyMatch::No, LegacyMatch::Unknown]);
    }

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
