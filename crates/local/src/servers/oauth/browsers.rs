//! The browsers that are at the real authorization server, and are to come back by way of us.
//!
//! That is needed where the server names itself on the way back (RFC 9207), since the client expects our name.

use std::collections::VecDeque;

use mcpfault_proxy::SignInResponse;
use parking_lot::Mutex;
use reqwest::Url;

use super::discovery::RealServer;

/// Past this many, the oldest is forgotten.
const MAX_REMEMBERED: usize = 100;

pub type Parameters = Vec<(String, String)>;

/// Whether a browser that is sent there comes to this machine, where we can listen for it.
pub fn is_loopback(url: &Url) -> bool {
    url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1"))
}

#[derive(Default)]
pub struct Browsers {
    /// The sign-ins whose browsers have not come back yet, each under the `state` that we gave it.
    pending: Mutex<VecDeque<(String, PendingSignIn)>>,
    /// The ids of the clients that have been registered with our redirect URI.
    clients: RecentValues,
    /// The authorization codes that have come back by our redirect URI.
    codes: RecentValues,
}

#[derive(Default)]
struct RecentValues(Mutex<VecDeque<String>>);

impl RecentValues {
    fn add(&self, value: &str) {
        let mut all = self.0.lock();
        all.truncate(MAX_REMEMBERED - 1);
        all.push_front(value.into());
    }

    fn has(&self, value: Option<&str>) -> bool {
        self.0.lock().iter().any(|own| Some(own.as_str()) == value)
    }
}

pub struct PendingSignIn {
    /// The redirect URI and the `state` that the client asked for.
    pub redirect_uri: Url,
    pub state: Option<String>,
    pub real: RealServer,
    pub our_issuer: String,
}

impl Browsers {
    /// Remembers a sign-in, and gives the `state` that its browser will come back with.
    pub fn add_pending(&self, pending: PendingSignIn) -> anyhow::Result<String> {
        let state = format!("mcpfault-{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let mut all = self.pending.lock();
        all.truncate(MAX_REMEMBERED - 1);
        all.push_front((state.clone(), pending));
        Ok(state)
    }

    pub fn remember_client(&self, id: &str) {
        self.clients.add(id);
    }

    /// Whether a request to authorize is from a client that has been registered with our redirect URI.
    pub fn is_registered_client(&self, asked: &Parameters) -> bool {
        self.clients.has(value(asked, "client_id"))
    }

    /// Whether a request for a token has a code that came back by our redirect URI.
    pub fn is_relayed_code(&self, asked: &Parameters) -> bool {
        self.codes.has(value(asked, "code"))
    }

    pub fn awaits(&self, url: &str) -> bool {
        url.contains("state=mcpfault-") && self.pending.lock().iter().any(|(state, _)| url.contains(state))
    }

    /// Sends a returning browser on to its client. None if the URL belongs to no pending sign-in.
    pub fn redirect_to_client(&self, url: &str) -> anyhow::Result<Option<SignInResponse>> {
        let mut parameters = parse_query(url);
        let state = value(&parameters, "state");
        let mut all = self.pending.lock();
        let index = all.iter().position(|(own, _)| Some(own.as_str()) == state);
        let Some((_, pending)) = index.and_then(|index| all.remove(index)) else { return Ok(None) };
        // The client can no longer make this check.
        pending.real.check_iss(value(&parameters, "iss"))?;
        self.codes.add(value(&parameters, "code").unwrap_or_default());
        parameters.retain(|(name, _)| name != "iss" && name != "state");
        parameters.push(("iss".into(), pending.our_issuer));
        if let Some(state) = pending.state {
            parameters.push(("state".into(), state));
        }
        Ok(Some(redirect(pending.redirect_uri, &parameters)))
    }
}

pub fn redirect(mut url: Url, parameters: &Parameters) -> SignInResponse {
    url.query_pairs_mut().extend_pairs(parameters);
    SignInResponse { status: 302, headers: vec![("location", url.into())], body: Default::default() }
}

pub fn parse_query(url: &str) -> Parameters {
    parse_form(url.split_once('?').map_or("", |(_, query)| query).as_bytes())
}

pub fn parse_form(form: &[u8]) -> Parameters {
    form_urlencoded::parse(form).into_owned().collect()
}

pub fn as_form(parameters: &Parameters) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish()
}

/// Sets a parameter, replacing any value that it had.
pub fn set(parameters: &mut Parameters, name: &str, value: String) {
    parameters.retain(|(own, _)| own != name);
    parameters.push((name.into(), value));
}

pub fn value<'a>(parameters: &'a Parameters, name: &str) -> Option<&'a str> {
    parameters.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
}
