//! The browsers that are at the real authorization server, and are to come back by way of us.
//!
//! That is needed where the server names itself on the way back (RFC 9207), since the client expects our name.

use std::collections::VecDeque;

use mcpfault_proxy::SignInResponse;
use parking_lot::Mutex;
use reqwest::Url;

use super::discovery::Discovered;

/// Past this many, the oldest is forgotten.
const MAX_AWAY: usize = 100;

pub type Parameters = Vec<(String, String)>;

/// Whether a browser that is sent there comes to this machine, where we can listen for it.
pub fn leads_here(url: &Url) -> bool {
    url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1"))
}

#[derive(Default)]
pub struct Browsers {
    /// Each by the `state` that we gave it.
    away: Mutex<VecDeque<(String, Away)>>,
    /// The clients that have been registered with our way back.
    clients: Latest,
    /// The codes that have come by it.
    codes: Latest,
}

#[derive(Default)]
struct Latest(Mutex<VecDeque<String>>);

impl Latest {
    fn add(&self, value: &str) {
        let mut all = self.0.lock();
        all.truncate(MAX_AWAY - 1);
        all.push_front(value.into());
    }

    fn has(&self, value: Option<&str>) -> bool {
        self.0.lock().iter().any(|own| Some(own.as_str()) == value)
    }
}

pub struct Away {
    /// The client's own.
    pub redirect_uri: Url,
    pub state: Option<String>,
    pub real: Discovered,
    pub our_issuer: String,
}

impl Browsers {
    /// Gives the `state` by which it will be known.
    pub fn see_off(&self, away: Away) -> anyhow::Result<String> {
        let state = format!("mcpfault-{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let mut all = self.away.lock();
        all.truncate(MAX_AWAY - 1);
        all.push_front((state.clone(), away));
        Ok(state)
    }

    pub fn note_client(&self, id: &str) {
        self.clients.add(id);
    }

    /// For the parameters of a request to authorize.
    pub fn knows_the_client_in(&self, asked: &Parameters) -> bool {
        self.clients.has(value(asked, "client_id"))
    }

    /// For those of a request for a token.
    pub fn brought_the_code_in(&self, asked: &Parameters) -> bool {
        self.codes.has(value(asked, "code"))
    }

    pub fn awaits(&self, url: &str) -> bool {
        url.contains("state=mcpfault-") && self.away.lock().iter().any(|(state, _)| url.contains(state))
    }

    /// None if this is not one that has come back.
    pub fn send_back(&self, url: &str) -> anyhow::Result<Option<SignInResponse>> {
        let mut parameters = in_query(url);
        let state = value(&parameters, "state");
        let mut all = self.away.lock();
        let place = all.iter().position(|(own, _)| Some(own.as_str()) == state);
        let Some((_, away)) = place.and_then(|place| all.remove(place)) else { return Ok(None) };
        // The client can no longer make this check.
        away.real.check_name(value(&parameters, "iss"))?;
        self.codes.add(value(&parameters, "code").unwrap_or_default());
        parameters.retain(|(name, _)| name != "iss" && name != "state");
        parameters.push(("iss".into(), away.our_issuer));
        parameters.extend(away.state.map(|state| ("state".into(), state)));
        Ok(Some(redirect(away.redirect_uri, &parameters)))
    }
}

pub fn redirect(mut url: Url, parameters: &Parameters) -> SignInResponse {
    url.query_pairs_mut().extend_pairs(parameters);
    SignInResponse { status: 302, headers: vec![("location", url.into())], body: Default::default() }
}

pub fn in_query(url: &str) -> Parameters {
    in_form(url.split_once('?').map_or("", |(_, query)| query).as_bytes())
}

pub fn in_form(form: &[u8]) -> Parameters {
    form_urlencoded::parse(form).into_owned().collect()
}

pub fn as_form(parameters: &Parameters) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish()
}

/// Gives it this value, in the place of any that it had.
pub fn set(parameters: &mut Parameters, name: &str, value: String) {
    parameters.retain(|(own, _)| own != name);
    parameters.push((name.into(), value));
}

pub fn value<'a>(parameters: &'a Parameters, name: &str) -> Option<&'a str> {
    parameters.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
}
