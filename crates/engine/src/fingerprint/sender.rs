//! Reads who is calling from a request's headers and URL.

use std::net::{IpAddr, SocketAddr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use mcpfault_crds::spec::{Conversation, Traffic};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    sameness::{Sender, name_digest},
};
use mcpfault_wire::{client::Client, json};

use super::purpose::{HeaderPurpose, names_a_person_in_meta, purpose_of};

/// These headers, and those that begin so, say nothing of who is calling or of what the reply will be.
const ROUTINE: &[&str] = &[
    "accept",
    "connection",
    "keep-alive",
    "transfer-encoding",
    "te",
    "expect",
    "user-agent",
    "date",
    "cache-control",
    "pragma",
    "mcp-session-id",
    "mcp-protocol-version",
    "mcp-method",
    "mcp-name",
];
const ROUTINE_PREFIXES: &[&str] = &["accept-", "content-", "sec-", "mcp-param-", "x-envoy-peer-", "x-envoy-decorator-"];
/// A segment of a URL's path that is this long, and has a digit, is taken for a key.
const MIN_KEY_IN_PATH: usize = 16;

/// The headers that bear on who is calling, by name.
fn identifying_headers(client: &Client) -> Vec<(&str, String)> {
    let is_routine =
        |name: &str| ROUTINE.contains(&name) || ROUTINE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let identifying = client.headers.iter().filter(|(name, value)| !is_routine(name) && !names_a_replica(name, value));
    let mut headers: Vec<_> = identifying.map(|(name, value)| (name, value.escape_ascii().to_string())).collect();
    headers.sort_by_key(|(name, _)| *name);
    headers
}

/// The headers of which one might name a conversation.
pub fn header_names(client: &Client) -> impl Iterator<Item = &str> {
    identifying_headers(client).into_iter().map(|(name, _)| name).filter(|name| *name != "host")
}

/// A replica that is called by its address is the same server.
fn names_a_replica(name: &str, value: &[u8]) -> bool {
    let is_an_address = |host: &str| host.parse::<SocketAddr>().is_ok() || host.parse::<IpAddr>().is_ok();
    name == "host" && str::from_utf8(value).is_ok_and(is_an_address)
}

/// Where a request came from.
#[derive(Clone, Copy)]
pub struct RequestOrigin<'a> {
    pub client: &'a Client,
    /// What `traffic.conversation` makes of it.
    pub conversation: Option<&'a str>,
    /// The request's `_meta`, as JSON.
    pub meta: &'a str,
}

/// A JWT's issuer and subject, as JSON. The signature is the server's to check.
fn jwt_subject(value: &str) -> Option<[String; 2]> {
    let token = value.rsplit(' ').next()?;
    let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    let claims = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?).ok()?;
    let [issuer, subject] = json::pick(json::check(&claims).ok()?, ["iss", "sub"]);
    Some([json::canonical(issuer.unwrap_or("null")), json::canonical(subject?)])
}

/// A sender as far as it has been read.
struct SenderBuilder<'a> {
    key: HashKey,
    server: &'a str,
    sender: Sender,
}

impl SenderBuilder<'_> {
    fn add(&mut self, name: &str, value: &str, purpose: HeaderPurpose) {
        let key = self.key;
        let digest = key.digest(&[name.as_bytes(), value.as_bytes()]);
        match purpose {
            HeaderPurpose::Address | HeaderPurpose::Unknown => {
                self.sender.origin = key.join(self.sender.origin, digest)
            }
            HeaderPurpose::Person | HeaderPurpose::Key | HeaderPurpose::Token => {
                self.add_credential(name, value, digest, purpose)
            }
            HeaderPurpose::Endpoint | HeaderPurpose::PerAttempt => {}
        }
        let may_bear_on_the_reply = !matches!(purpose, HeaderPurpose::Address | HeaderPurpose::PerAttempt);
        if may_bear_on_the_reply {
            self.sender.envelope = key.join(self.sender.envelope, digest);
        }
    }

    fn add_credential(&mut self, name: &str, value: &str, digest: Digest, purpose: HeaderPurpose) {
        let (key, sender) = (self.key, &mut self.sender);
        sender.credentials = Some(key.join(sender.credentials.unwrap_or_default(), digest));
        if let Some([issuer, subject]) = jwt_subject(value) {
            let subject = key.digest(&[issuer.as_bytes(), subject.as_bytes()]);
            if sender.subject.is_none() {
                sender.subject = Some(subject);
            } else {
                // A gateway's own token may come beside the user's.
                sender.marks.push((name_digest(name), subject));
            }
        } else if purpose == HeaderPurpose::Person {
            sender.marks.push((name_digest(name), digest));
        } else if purpose == HeaderPurpose::Key {
            sender.marks.push((key.digest(&[self.server.as_bytes(), name.as_bytes()]), digest));
        }
    }

    /// With HTTP+SSE the URL names a session, so only the credentials in it say who is calling.
    fn add_url(&mut self, client: &Client) {
        let url_has_session = client.is_legacy;
        let (path, query) = client.url.split_once('?').unwrap_or((&client.url, ""));
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let purpose = purpose_of(&name, &value);
            if matches!(purpose, HeaderPurpose::Person | HeaderPurpose::Key | HeaderPurpose::Token) || !url_has_session
            {
                self.add(&name, &value, purpose);
            }
        }
        if url_has_session {
            return;
        }
        // A redirect that adds a slash leads to the same endpoint.
        self.add("path", path.trim_end_matches('/'), HeaderPurpose::Endpoint);
        for segment in path.split('/') {
            if segment.len() >= MIN_KEY_IN_PATH && segment.contains(|letter: char| letter.is_ascii_digit()) {
                self.add("path", segment, HeaderPurpose::Key);
            }
        }
    }
}

impl RequestOrigin<'_> {
    pub fn sender(&self, server: &str, traffic: &Traffic, key: HashKey) -> Sender {
        let read = || self.read_sender(server, traffic, key);
        let meta_has_a_say = json::entries(self.meta)
            .filter_map(|member| member.key())
            .any(|name| name == "traceparent" || names_a_person_in_meta(&name));
        if meta_has_a_say { read() } else { self.client.sender(key, read) }
    }

    fn read_sender(&self, server: &str, traffic: &Traffic, key: HashKey) -> Sender {
        let hash = |what: &str, value: &str| key.digest(&[what.as_bytes(), value.as_bytes()]);
        let headers = identifying_headers(self.client);
        let in_header = headers.iter().find(|(name, _)| *name == "traceparent").map(|(_, value)| value.as_str());
        let in_meta = json::get(self.meta, "traceparent").and_then(json::string);
        let trace = in_meta.as_deref().or(in_header).and_then(|traceparent| traceparent.split('-').nth(1));
        let conversation = self.conversation.map(|name| hash("conversation", name));
        let by_header = matches!(traffic.conversation, Some(Conversation::Header(_)));
        let sender = Sender {
            conversation: if by_header { conversation } else { None },
            group: if by_header { None } else { conversation },
            session: self.client.session.as_ref().map(|session| hash("session", session)),
            trace: trace.map(|trace| hash("trace", trace)),
            origin: match self.client.address {
                IpAddr::V4(address) => key.digest(&[&address.octets()]),
                IpAddr::V6(address) => key.digest(&[&address.octets()]),
            },
            ..Sender::default()
        };
        let mut builder = SenderBuilder { key, server, sender };
        for (name, value) in &headers {
            builder.add(name, value, purpose_of(name, value));
        }
        for member in json::entries(self.meta) {
            let name = member.key().unwrap_or_default();
            if names_a_person_in_meta(&name) {
                builder.add(&name, member.value, HeaderPurpose::Person);
            }
        }
        builder.add_url(self.client);
        builder.sender
    }
}
