//! Finds the server's authorization server as a client would, with the checks that a client makes.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, ensure};
use regex::Regex;
use reqwest::{Client, Url, redirect::Policy};
use serde_json::{Map, Value};

pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
pub const ISSUER_METADATA: &str = "/.well-known/oauth-authorization-server";
const OPENID_METADATA: &str = "/.well-known/openid-configuration";
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 1 << 20;

const ANY_TENANT: &str = "{tenantid}";
/// Split at its slashes, a URL has `https:`, an empty part and the host before its path.
const PATH_STARTS_AT: usize = 3;

pub const AUTHORIZE: &str = "authorization_endpoint";
pub const TOKEN: &str = "token_endpoint";
pub const REGISTER: &str = "registration_endpoint";
pub const FORM: &str = "application/x-www-form-urlencoded";

pub static METADATA_URL_IN_CHALLENGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"resource_metadata="?([^"\s,]+)"?"#).expect("the pattern is fixed"));

pub type Metadata = Map<String, Value>;

/// What the real servers say of themselves.
#[derive(Clone)]
pub struct RealServer {
    /// None for a server of revision 2025-03-26, which is its own issuer.
    pub resource_metadata: Option<Metadata>,
    /// The audience that tokens must have.
    pub resource: String,
    pub issuer: String,
    pub issuer_metadata: Metadata,
}

impl RealServer {
    /// None if the server does not use OAuth. `metadata_url`: where its last refusal said to look.
    pub async fn of(server: &Url, metadata_url: Option<Url>) -> anyhow::Result<Option<RealServer>> {
        let candidates = [well_known_url(server, RESOURCE_METADATA), server.join(RESOURCE_METADATA)?];
        let resource_metadata = first_document(metadata_url.into_iter().chain(candidates)).await?;
        let (resource, issuer) = match &resource_metadata {
            Some(metadata) => {
                let resource = text(metadata, "resource")?;
                // Otherwise a server could have tokens made out to another, and the client could no longer tell.
                ensure!(covers(&resource.parse()?, server), "the server's metadata is for another resource");
                let issuer = metadata.get("authorization_servers").and_then(|servers| servers[0].as_str());
                (resource.into(), issuer.context("the server's metadata names no authorization server")?.into())
            }
            None => (server.join(server.path())?.to_string(), server.origin().ascii_serialization()),
        };
        let url: Url = issuer.parse()?;
        let appended = url.join(&format!("{}{OPENID_METADATA}", url.path().trim_end_matches('/')))?;
        let candidates = [well_known_url(&url, ISSUER_METADATA), well_known_url(&url, OPENID_METADATA), appended];
        let Some(issuer_metadata) = first_document(candidates).await? else {
            ensure!(resource_metadata.is_none(), "the authorization server has no metadata");
            return Ok(None);
        };
        let own_name = text(&issuer_metadata, "issuer")?.to_owned();
        let is_itself = issuer_matches(own_name.trim_end_matches('/'), issuer.trim_end_matches('/'));
        ensure!(is_itself || resource_metadata.is_none(), "the authorization server's metadata is for another issuer");
        Ok(Some(RealServer { resource_metadata, resource, issuer: own_name, issuer_metadata }))
    }

    pub fn endpoint(&self, key: &str) -> anyhow::Result<Url> {
        Ok(text(&self.issuer_metadata, key)?.parse()?)
    }

    /// Whether the authorization server says that it names itself when it sends the browser back (RFC 9207). Some do so
    /// without saying it.
    pub fn promises_iss(&self) -> bool {
        self.issuer_metadata.get("authorization_response_iss_parameter_supported") == Some(&Value::Bool(true))
    }

    /// A client's defence against a mix-up of servers. `iss` is what the browser has come back with.
    pub fn check_iss(&self, iss: Option<&str>) -> anyhow::Result<()> {
        let is_right = iss.map_or(!self.promises_iss(), |iss| issuer_matches(&self.issuer, iss));
        ensure!(is_right, "the browser came back from another issuer");
        Ok(())
    }

    /// Sends a body to one of its endpoints.
    pub async fn post(
        &self,
        key: &str,
        content_type: &str,
        body: String,
        authorization: Option<&str>,
    ) -> anyhow::Result<reqwest::Response> {
        let url = self.endpoint(key)?;
        let mut request = client(&url, Policy::none())?.post(url).body(body);
        request = request.header("content-type", content_type).header("accept", "application/json");
        if let Some(credentials) = authorization {
            request = request.header("authorization", credentials);
        }
        Ok(request.send().await.map_err(reqwest::Error::without_url)?)
    }
}

/// Where a server's refusal says that its metadata is.
pub fn metadata_url_in(challenge: &str) -> Option<Url> {
    METADATA_URL_IN_CHALLENGE.captures(challenge)?[1].parse().ok()
}

/// Whether the name in an issuer's metadata matches `issuer`. In Entra's metadata for many tenants, one segment of the
/// path stands for any tenant.
fn issuer_matches(own_name: &str, issuer: &str) -> bool {
    let (own_steps, steps) = (Vec::from_iter(own_name.split('/')), Vec::from_iter(issuer.split('/')));
    let is_the_same =
        |index: usize| own_steps[index] == steps[index] || (index >= PATH_STARTS_AT && own_steps[index] == ANY_TENANT);
    own_steps.len() == steps.len() && (0..steps.len()).all(is_the_same)
}

/// The client ignores `HTTP_PROXY` and its likes, as our proxy does.
pub fn client(url: &Url, redirects: Policy) -> reqwest::Result<Client> {
    let builder = Client::builder().no_proxy().timeout(TIMEOUT).redirect(redirects);
    if url.scheme() == "http" {
        return builder.tls_certs_only([]).build();
    }
    builder.build()
}

pub async fn body_of(mut response: reqwest::Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_BODY_BYTES, "an answer is larger than 1 MiB");
    }
    Ok(body)
}

async fn first_document(candidates: impl IntoIterator<Item = Url>) -> anyhow::Result<Option<Metadata>> {
    for url in candidates {
        let request = client(&url, Policy::default())?.get(url).header("accept", "application/json");
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let is_json = response.headers().get("content-type").is_none_or(|kind| kind != "text/event-stream");
        if response.status().is_success()
            && is_json
            && let Ok(document) = serde_json::from_slice(&body_of(response).await?)
        {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

/// The URL with a well-known name between its host and its path.
fn well_known_url(url: &Url, well_known: &str) -> Url {
    let mut index = url.clone();
    index.set_path(&format!("{well_known}{}", url.path().trim_end_matches('/')));
    index.set_query(None);
    index
}

/// Whether the server is at the resource's origin, and at or below its path.
fn covers(resource: &Url, server: &Url) -> bool {
    let directory = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    resource.origin() == server.origin() && directory(server).starts_with(&directory(resource))
}

fn text<'a>(document: &'a Metadata, key: &str) -> anyhow::Result<&'a str> {
    document.get(key).and_then(Value::as_str).with_context(|| format!("the metadata has no {key}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_issuer_for_many_tenants_stands_only_for_those_at_its_own_host() {
        for (own_name, issuer, wanted) in [
            ("https://a.example/{tenantid}/v2.0", "https://a.example/common/v2.0", true),
            ("https://a.example/{tenantid}/v2.0", "https://b.example/common/v2.0", false),
            ("https://a.example/{tenantid}", "https://a.example/common/v2.0", false),
            ("https://{tenantid}/v2.0", "https://b.example/v2.0", false),
        ] {
            assert_eq!(super::issuer_matches(own_name, issuer), wanted, "{own_name} {issuer}");
        }
    }

    #[test]
    fn a_resource_covers_only_its_own_origin_and_what_is_below_its_path() {
        for (resource, wanted) in [
            ("https://a.example", true),
            ("https://a.example:443/api/mcp/", true),
            ("https://a.example/ap", false),
            ("https://b.example/api/mcp", false),
            ("http://a.example/api/mcp", false),
        ] {
            let server = "https://a.example/api/mcp?key=1".parse().unwrap();
            assert_eq!(super::covers(&resource.parse().unwrap(), &server), wanted, "{resource}");
        }
    }
}
