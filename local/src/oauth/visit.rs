//! One request of a client that signs in: what it is told of us, and what goes on to the real authorization server.

use anyhow::{Context, ensure};
use mcpfault_protocol::digest::HashKey;
use mcpfault_proxy::{SignInRequest, SignInResponse};
use reqwest::{Url, redirect::Policy};
use serde_json::{Value, json};

use super::{
    browsers::{self, Away, Browsers, Parameters},
    discovery::{self, Discovered, Document, ISSUER_METADATA, RESOURCE_METADATA},
};

/// Below it is a name for the issuer, and then the key of an endpoint.
pub const OUR_PATHS: &str = "/.mcpfault/";
/// The name for the issuer where a client takes our origin for it, as in revision 2025-03-26.
const AT_ORIGIN: &str = "origin";

const AUTHORIZE: &str = "authorization_endpoint";
const TOKEN: &str = "token_endpoint";
const REGISTER: &str = "registration_endpoint";
/// These would take the client past us, or bind a request to our URL.
const LEFT_OUT: [&str; 6] = [
    "signed_metadata",
    "pushed_authorization_request_endpoint",
    "device_authorization_endpoint",
    "mtls_endpoint_aliases",
    "dpop_signing_alg_values_supported",
    "protected_resources",
];

pub struct Visit<'a> {
    pub request: &'a SignInRequest,
    pub real: Discovered,
    pub browsers: &'a Browsers,
}

impl Visit<'_> {
    pub async fn answer(&self) -> anyhow::Result<Option<SignInResponse>> {
        let path = self.request.url.split('?').next().unwrap_or_default();
        if path.starts_with(RESOURCE_METADATA) {
            return self.real.resource_metadata.clone().map(|metadata| self.resource_metadata(metadata)).transpose();
        }
        if let Some(rest) = path.strip_prefix(ISSUER_METADATA) {
            let name = rest.strip_prefix(OUR_PATHS).or(rest.is_empty().then_some(AT_ORIGIN));
            return Ok(name.map(|name| self.issuer_metadata(name)));
        }
        let Some((name, key)) = path.strip_prefix(OUR_PATHS).and_then(|rest| rest.split_once('/')) else {
            return Ok(None);
        };
        ensure!(
            name == AT_ORIGIN || name == self.name_of_issuer(),
            "the client is signed in to another server's issuer"
        );
        Ok(match (key, &self.request.body) {
            (AUTHORIZE, None) => Some(self.authorize(name)?),
            (TOKEN, Some(form)) => Some(self.token(form).await?),
            (REGISTER, Some(client)) => Some(self.register(client).await?),
            _ => None,
        })
    }

    fn origin(&self) -> String {
        format!("http://{}", self.request.proxy)
    }

    /// It differs for each real issuer, so that a client never sends one of them its secret for another.
    fn name_of_issuer(&self) -> String {
        format!("{:?}", HashKey::from_seed(0).digest(&[self.real.issuer.as_bytes()]))
    }

    fn issuer(&self, name: &str) -> String {
        if name == AT_ORIGIN { format!("{}/", self.origin()) } else { format!("{}{OUR_PATHS}{name}", self.origin()) }
    }

    fn resource_metadata(&self, mut metadata: Document) -> anyhow::Result<SignInResponse> {
        let resource: Url = self.real.resource.parse()?;
        metadata.insert("resource".into(), format!("{}{}", self.origin(), resource.path()).into());
        metadata.insert("authorization_servers".into(), json!([self.issuer(&self.name_of_issuer())]));
        Ok(document(metadata))
    }

    fn issuer_metadata(&self, name: &str) -> SignInResponse {
        let mut metadata = self.real.issuer_metadata.clone();
        metadata.insert("issuer".into(), self.issuer(name).into());
        for (key, endpoint) in
            metadata.iter_mut().filter(|(key, _)| [AUTHORIZE, TOKEN, REGISTER].contains(&key.as_str()))
        {
            *endpoint = format!("{}{OUR_PATHS}{name}/{key}", self.origin()).into();
        }
        document(metadata)
    }

    fn authorize(&self, name: &str) -> anyhow::Result<SignInResponse> {
        let asked = browsers::in_query(&self.request.url);
        let mut parameters = self.for_the_real_server(&asked);
        if self.real.sends_its_name() {
            let away = Away {
                redirect_uri: browsers::value(&asked, "redirect_uri").context("there is no redirect_uri")?.parse()?,
                state: browsers::value(&asked, "state").map(String::from),
                real_issuer: self.real.issuer.clone(),
                our_issuer: self.issuer(name),
            };
            parameters.retain(|(name, _)| name != "state");
            parameters.push(("state".into(), self.browsers.see_off(away)?));
        }
        Ok(browsers::redirect(self.real.endpoint(AUTHORIZE)?, &parameters))
    }

    async fn token(&self, form: &[u8]) -> anyhow::Result<SignInResponse> {
        let parameters = self.for_the_real_server(&browsers::in_form(form));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        self.post(TOKEN, "application/x-www-form-urlencoded", form).await
    }

    /// Registers our way back beside each of the client's, and does not show the client that.
    async fn register(&self, client: &[u8]) -> anyhow::Result<SignInResponse> {
        let mut client: Document = serde_json::from_slice(client).context("the registration is not JSON")?;
        let own = client.get("redirect_uris").cloned();
        if let Some(Value::Array(uris)) = client.get_mut("redirect_uris").filter(|_| self.real.sends_its_name()) {
            let ours: Vec<_> = uris.iter().filter_map(Value::as_str).map(|uri| self.way_back(uri).into()).collect();
            uris.extend(ours);
        }
        let mut response = self.post(REGISTER, "application/json", Value::from(client).to_string()).await?;
        if let Ok(mut registered) = serde_json::from_slice::<Document>(&response.body)
            && let Some((uris, own)) = registered.get_mut("redirect_uris").zip(own)
        {
            *uris = own;
            response.body = Value::from(registered).to_string().into();
        }
        Ok(response)
    }

    fn for_the_real_server(&self, parameters: &Parameters) -> Parameters {
        let is_ours = |url: &str| url.parse().is_ok_and(|url: Url| url.origin().ascii_serialization() == self.origin());
        let change = |(name, value): &(String, String)| match name.as_str() {
            "resource" if is_ours(value) => (name.clone(), self.real.resource.clone()),
            "redirect_uri" if self.real.sends_its_name() => (name.clone(), self.way_back(value)),
            _ => (name.clone(), value.clone()),
        };
        parameters.iter().map(change).collect()
    }

    /// Where it can, it differs from the client's only in its port. A server must allow that on loopback (RFC 8252), so a
    /// client that is registered already can sign in too.
    fn way_back(&self, clients: &str) -> String {
        let with_our_port = || {
            let mut url: Url = clients.parse().ok()?;
            let is_here = url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1"));
            url.set_port(self.origin().parse::<Url>().ok()?.port()).ok()?;
            is_here.then(|| url.into())
        };
        with_our_port().unwrap_or_else(|| format!("{}{OUR_PATHS}callback", self.origin()))
    }

    async fn post(&self, key: &str, content_type: &str, body: String) -> anyhow::Result<SignInResponse> {
        let url = self.real.endpoint(key)?;
        let mut request = discovery::client(&url, Policy::none())?.post(url).body(body);
        request = request.header("content-type", content_type).header("accept", "application/json");
        if let Some(credentials) = &self.request.authorization {
            request = request.header("authorization", credentials);
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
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

fn document(mut metadata: Document) -> SignInResponse {
    metadata.retain(|key, _| !LEFT_OUT.contains(&key.as_str()));
    let headers = vec![("content-type", "application/json".into())];
    SignInResponse { status: 200, headers, body: Value::from(metadata).to_string().into() }
}
