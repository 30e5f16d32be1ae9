//! Tells from its name what a header, a URL's parameter or a member of `_meta` says about who is calling.

use mcpfault_protocol::{
    credentials::{self, Credential},
    sameness::names,
};

const PEOPLE: &[&str] = &[
    "user",
    "username",
    "account",
    "tenant",
    "customer",
    "org",
    "organization",
    "organisation",
    "workspace",
    "principal",
    "email",
    "member",
    "subject",
    "sub",
    "actor",
    "by",
];
/// What may follow such a word in a name, as in `x-tenant-id`.
const NAMING: &[&str] = &["id", "name", "email", "slug", "uuid", "number", "login"];
const ADDRESSES: &[&str] = &["forwarded", "ip", "via", "address"];
/// Words in the names of headers that change from one attempt to the next.
const PER_ATTEMPT: &[&str] = &[
    "request",
    "idempotency",
    "correlation",
    "trace",
    "traceparent",
    "tracestate",
    "traceid",
    "spanid",
    "span",
    "b3",
    "baggage",
    "datadog",
    "retry",
    "attempt",
    "time",
    "timestamp",
    "timeout",
    "date",
    "nonce",
    "signature",
    "dpop",
    "ray",
    "call",
    "invocation",
    "transaction",
    "newrelic",
    "deadline",
];

/// What a header, or a parameter in the URL, is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeaderPurpose {
    /// The name of a user, account or tenant. Another value is another person.
    Person,
    /// An API key. Another value is another person, but only on the same server, since a person has a key for each.
    Key,
    /// It may be refreshed, so another value proves nothing.
    Token,
    Address,
    PerAttempt,
    /// The URL's host or path.
    Endpoint,
    /// It may name a tenant in words that we do not know, or be noise. Another value proves nothing either way.
    Unknown,
}

pub fn purpose_of(name: &str, value: &str) -> HeaderPurpose {
    if name == "host" {
        return HeaderPurpose::Endpoint;
    }
    let words = names::words(name);
    let has = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let is = |list: &[&str], word: &String| list.contains(&word.as_str());
    let names_a_person = match &words[..] {
        // Header names come in lower case, so `TenantId` is one word.
        [.., last] if PEOPLE.contains(&last.strip_suffix("id").unwrap_or(last)) => true,
        [.., before, last] => is(PEOPLE, before) && is(NAMING, last),
        _ => false,
    };
    let scheme = value.split_once(' ').map(|(scheme, _)| scheme.to_lowercase());
    let has_a_fixed_secret =
        name == "authorization" && scheme.is_some_and(|scheme| scheme == "basic" || scheme.ends_with("key"));
    let ends_in_a_key = words.last().and_then(|last| credentials::named_by(last)) == Some(Credential::Fixed);
    let is_a_key = ends_in_a_key && !has(PER_ATTEMPT) && !has(&["session"]);
    if names_a_person {
        HeaderPurpose::Person
    } else if has_a_fixed_secret || is_a_key {
        HeaderPurpose::Key
    } else if words.iter().any(|word| credentials::named_by(word) == Some(Credential::Renewable)) {
        HeaderPurpose::Token
    } else if has(ADDRESSES) {
        HeaderPurpose::Address
    } else if has(PER_ATTEMPT) {
        HeaderPurpose::PerAttempt
    } else {
        HeaderPurpose::Unknown
    }
}

/// Whether a header is named for a user, an account or a tenant.
pub fn names_a_person(header: &str) -> bool {
    names::words(header).iter().any(|word| PEOPLE.contains(&word.strip_suffix("id").unwrap_or(word)))
}

/// Hosts put much in `_meta` that changes with each call, so only what names a person counts.
pub fn names_a_person_in_meta(name: &str) -> bool {
    let is_the_protocols = name == "progressToken" || name.starts_with("io.modelcontextprotocol/");
    !is_the_protocols && purpose_of(name, "") == HeaderPurpose::Person
}
