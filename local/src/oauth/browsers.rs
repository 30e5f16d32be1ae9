//! The browsers that are at the real authorization server, and are to come back by way of us.
//!
//! That is needed where the server names itself on the way back (RFC 9207), since the client expects our name.

use std::collections::VecDeque;

use anyhow::ensure;
use mcpfault_proxy::SignInResponse;
use parking_lot::Mutex;
use reqwest::Url;

/// Past this many, the oldest is forgotten.
const MAX_AWAY: usize = 100;

pub type Parameters = Vec<(String, String)>;

/// Each by the `state` that we gave it.
#[derive(Default)]
pub struct Browsers(Mutex<VecDeque<(String, Away)>>);

pub struct Away {
    /// The client's own.
    pub redirect_uri: Url,
    pub state: Option<String>,
    pub real_issuer: String,
    pub our_issuer: String,
}

impl Browsers {
    /// Gives the `state` by which it will be known.
    pub fn see_off(&self, away: Away) -> anyhow::Result<String> {
        let state = format!("mcpfault-{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let mut all = self.0.lock();
        all.truncate(MAX_AWAY - 1);
        all.push_front((state.clone(), away));
        Ok(state)
    }

    pub fn awaits(&self, url: &str) -> bool {
        url.contains("state=mcpfault-") && self.0.lock().iter().any(|(state, _)| url.contains(state))
    }

    /// None if this is not one that has come back.
    pub fn send_back(&self, url: &str) -> anyhow::Result<Option<SignInResponse>> {
        let mut parameters = in_query(url);
        let state = value(&parameters, "state");
        let mut all = self.0.lock();
        let place = all.iter().position(|(own, _)| Some(own.as_str()) == state);
        let Some((_, away)) = place.and_then(|place| all.remove(place)) else { return Ok(None) };
        // The client's own defence against a mix-up of servers, which it can no longer make.
        ensure!(value(&parameters, "iss") == Some(&away.real_issuer), "the browser came back from another issuer");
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

pub fn value<'a>(parameters: &'a Parameters, name: &str) -> Option<&'a str> {
    parameters.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
}
