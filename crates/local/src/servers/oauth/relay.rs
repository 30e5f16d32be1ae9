//! One request of a client that signs in: what it is told of us, and what goes on to the real authorization server.

use anyhow::{Context, ensure};
use mcpfault_protocol::digest::HashKey;
use mcpfault_proxy::{SignInRequest, SignInResponse};
use reqwest::{Url, redirect::Policy};
use serde_json::{Value, json};

use super::{
    browsers::{self, Browsers, Parameters, PendingSignIn},
    discovery::{self, AUTHORIZE, FORM, ISSUER_METADATA, Metadata, REGISTER, RESOURCE_METADATA, RealServer, TOKEN},
};
use crate::secrets;

/// Our endpoints are at `/.mcpfault/<alias of the issuer>/<key of the endpoint in the metadata>`.
pub const OUR_PATHS: &str = "/.mcpfault/";
/// The issuer's alias for a client that takes our origin for the issuer, as in revision 2025-03-26.
const AT_ORIGIN: &str = "origin";

/// These would take the client past us, or bind a request to our URL.
const REMOVED_METADATA: [&str; 6] = [
    "signed_metadata",
    "pushed_authorization_request_endpoint",
    "device_authorization_endpoint",
    "mtls_endpoint_aliases",
    "dpop_signing_alg_values_supported",
    "protected_resources",
];

pub struct SignInRelay<'a> {
    pub request: &'a SignInRequest,
    pub real: RealServer,
    pub browsers: &'a Browsers,
}

impl SignInRelay<'_> {
    pub async fn answer(&self) -> anyhow::Result<Option<SignInResponse>> {
        let path = self.request.url.split('?').next().unwrap_or_default();
        if path.starts_with(RESOURCE_METADATA) {
            return self.real.resource_metadata.clone().map(|metadata| self.resource_metadata(metadata)).transpose();
        }
        if let Some(rest) = path.strip_prefix(ISSUER_METADATA) {
            let name = if rest.is_empty() { Some(AT_ORIGIN) } else { rest.strip_prefix(OUR_PATHS) };
            return Ok(name.map(|name| self.issuer_metadata(name)));
        }
        let Some((name, key)) = path.strip_prefix(OUR_PATHS).and_then(|rest| rest.split_once('/')) else {
            return Ok(None);
        };
        ensure!(name == AT_ORIGIN || name == self.issuer_alias(), "the client is signed in to another server's issuer");
        Ok(match (key, &self.request.body) {
            (AUTHORIZE, None) => Some(self.authorize(name).await?),
            (TOKEN, Some(form)) => Some(self.token(form).await?),
            (REGISTER, Some(client)) => Some(self.register(client).await?),
            _ => None,
        })
    }

    fn origin(&self) -> String {
        format!("http://{}", self.request.proxy)
    }

    /// It differs for each real issuer, so that a client never sends one of them its secret for another.
    fn issuer_alias(&self) -> String {
        format!("{:?}", HashKey::from_seed(0).digest(&[self.real.issuer.as_bytes()]))
    }

    fn issuer(&self, name: &str) -> String {
        if name == AT_ORIGIN { format!("{}/", self.origin()) } else { format!("{}{OUR_PATHS}{name}", self.origin()) }
    }

    fn resource_metadata(&self, mut metadata: Metadata) -> anyhow::Result<SignInResponse> {
        let resource: Url = self.real.resource.parse()?;
        metadata.insert("resource".into(), format!("{}{}", self.origin(), resource.path()).into());
        metadata.insert("authorization_servers".into(), json!([self.issuer(&self.issuer_alias())]));
        Ok(metadata_response(metadata))
    }

    fn issuer_metadata(&self, name: &str) -> SignInResponse {
        let mut metadata = self.real.issuer_metadata.clone();
        metadata.insert("issuer".into(), self.issuer(name).into());
        for key in [AUTHORIZE, TOKEN, REGISTER] {
            if let Some(endpoint) = metadata.get_mut(key) {
                *endpoint = format!("{}{OUR_PATHS}{name}/{key}", self.origin()).into();
            }
        }
        metadata_response(metadata)
    }

    async fn authorize(&self, name: &str) -> anyhow::Result<SignInResponse> {
        let asked = browsers::parse_query(&self.request.url);
        let direct = self.with_real_resource(&asked);
        let mut via_us = self.with_our_redirect_uri(&direct);
        let may_return_via_us = self.real.promises_iss()
            || self.browsers.is_registered_client(&asked)
            || self.accepts_our_redirect_uri(&via_us).await.unwrap_or(false);
        if !may_return_via_us {
            return Ok(browsers::redirect(self.real.endpoint(AUTHORIZE)?, &direct));
        }
        let pending = PendingSignIn {
            redirect_uri: browsers::value(&asked, "redirect_uri").context("there is no redirect_uri")?.parse()?,
            state: browsers::value(&asked, "state").map(String::from),
            real: self.real.clone(),
            our_issuer: self.issuer(name),
        };
        browsers::set(&mut via_us, "state", self.browsers.add_pending(pending)?);
        Ok(browsers::redirect(self.real.endpoint(AUTHORIZE)?, &via_us))
    }

    /// Finds out whether a client that was registered without us may use our redirect URI. A server sends the error for
    /// a bad request to its `redirect_uri` only if that is allowed (RFC 6749, 4.1.2.1). So a bad request gets the
    /// answer, and shows nobody a page.
    async fn accepts_our_redirect_uri(&self, parameters: &Parameters) -> anyhow::Result<bool> {
        let our_redirect_uri = browsers::value(parameters, "redirect_uri").context("there is no redirect_uri")?;
        let mut bad = parameters.clone();
        browsers::set(&mut bad, "response_type", "unsupported".into());
        let mut url = self.real.endpoint(AUTHORIZE)?;
        url.query_pairs_mut().extend_pairs(bad);
        let response = discovery::client(&url, Policy::none())?.get(url).send().await?;
        let location = response.headers().get("location");
        Ok(location.is_some_and(|location| location.as_bytes().starts_with(our_redirect_uri.as_bytes())))
    }

    async fn token(&self, form: &[u8]) -> anyhow::Result<SignInResponse> {
        let mut parameters = self.with_real_resource(&browsers::parse_form(form));
        if self.browsers.is_relayed_code(&parameters) {
            parameters = self.with_our_redirect_uri(&parameters);
        }
        let response = self.post(TOKEN, FORM, browsers::as_form(&parameters)).await?;
        // An agent may print its tokens, and a server may quote one.
        secrets::learn_setting("", &String::from_utf8_lossy(&response.body));
        Ok(response)
    }

    /// Registers a redirect URI of ours beside each of the client's, and hides that from the client.
    async fn register(&self, client: &[u8]) -> anyhow::Result<SignInResponse> {
        let as_asked = String::from_utf8(client.into())?;
        let mut client: Metadata = serde_json::from_str(&as_asked).context("the registration is not JSON")?;
        let own = client.get("redirect_uris").cloned();
        if let Some(Value::Array(uris)) = client.get_mut("redirect_uris") {
            let ours: Vec<_> =
                uris.iter().filter_map(Value::as_str).map(|uri| self.our_redirect_uri(uri).into()).collect();
            uris.extend(ours);
        }
        let mut response = self.post(REGISTER, "application/json", Value::from(client).to_string()).await?;
        if response.status >= 400 && !self.real.promises_iss() {
            // It may allow only the addresses of clients that it knows.
            return self.post(REGISTER, "application/json", as_asked).await;
        }
        if let Ok(mut registered) = serde_json::from_slice::<Metadata>(&response.body)
            && let Some((uris, own)) = registered.get_mut("redirect_uris").zip(own)
        {
            let has_kept_ours = *uris != own;
            *uris = own;
            if has_kept_ours && let Some(id) = registered.get("client_id").and_then(Value::as_str) {
                self.browsers.remember_client(id);
            }
            response.body = Value::from(registered).to_string().into();
        }
        Ok(response)
    }

    fn with_real_resource(&self, parameters: &Parameters) -> Parameters {
        let is_ours = |url: &str| url.parse().is_ok_and(|url: Url| url.origin().ascii_serialization() == self.origin());
        let change = |(name, value): &(String, String)| match name.as_str() {
            "resource" if is_ours(value) => (name.clone(), self.real.resource.clone()),
            _ => (name.clone(), value.clone()),
        };
        parameters.iter().map(change).collect()
    }

    fn with_our_redirect_uri(&self, parameters: &Parameters) -> Parameters {
        let mut changed = parameters.clone();
        if let Some(clients_uri) = browsers::value(parameters, "redirect_uri") {
            browsers::set(&mut changed, "redirect_uri", self.our_redirect_uri(clients_uri));
        }
        changed
    }

    /// Where it can, our redirect URI differs from the client's only in its port. A server must allow that on loopback
    /// (RFC 8252), so a client that is registered already can sign in too.
    fn our_redirect_uri(&self, clients_uri: &str) -> String {
        let our_port = self.origin().parse::<Url>().map(|origin| origin.port());
        if let Ok(our_port) = our_port
            && let Ok(mut url) = clients_uri.parse::<Url>()
            && url.set_port(our_port).is_ok()
            && browsers::is_loopback(&url)
        {
            return url.into();
        }
        format!("{}{OUR_PATHS}callback", self.origin())
    }

    async fn post(&self, key: &str, content_type: &str, body: String) -> anyhow::Result<SignInResponse> {
        let response = self.real.post(key, content_type, body, self.request.authorization.as_deref()).await?;
        let kept = |name: &'static str| Some((name, response.headers().get(name)?.to_str().ok()?.into()));
        let headers =
            ["content-type", "cache-control", "www-authenticate", "retry-after"].into_iter().filter_map(kept).collect();
        Ok(SignInResponse {
            status: response.status().as_u16(),
            headers,
            body: discovery::body_of(response).await?.into(),
        })
    }
}

fn metadata_response(mut metadata: Metadata) -> SignInResponse {
    metadata.retain(|key, _| !REMOVED_METADATA.contains(&key.as_str()));
    let headers = vec![("content-type", "application/json".into())];
    SignInResponse { status: 200, headers, body: Value::from(metadata).to_string().into() }
}
