//! Lets a client sign in to a server through its local proxy.
//!
//! A client asks for a token for the URL that it dialled, which is ours, and the server takes only tokens for its own. So to
//! the client we are both the resource and its authorization server. Each of its requests goes on to the real authorization
//! server with the real resource in it. The tokens are that server's own, and we keep none.
//!
//! `own_client` is for when we are the client, as in `tools`.

mod browsers;
mod discovery;
mod own_client;
mod relay;

use futures::{FutureExt, future::BoxFuture};
use mcpfault_proxy::{SignInHandler, SignInRequest, SignInResponse};
use parking_lot::Mutex;
use regex::NoExpand;
use reqwest::Url;

pub use self::own_client::{ClientSettings, sign_in};
use self::{
    browsers::Browsers,
    discovery::{ISSUER_METADATA, METADATA_URL_IN_CHALLENGE, RESOURCE_METADATA, RealServer},
    relay::{OUR_PATHS, SignInRelay},
};

pub(crate) struct OAuth {
    server: Url,
    /// Where the server last said that its metadata is.
    metadata_url: Mutex<Option<Url>>,
    browsers: Browsers,
}

impl OAuth {
    pub fn new(server: Url) -> OAuth {
        OAuth { server, metadata_url: Mutex::default(), browsers: Browsers::default() }
    }

    async fn try_to_answer(&self, request: &SignInRequest) -> anyhow::Result<Option<SignInResponse>> {
        if let Some(response) = self.browsers.redirect_to_client(&request.url)? {
            return Ok(Some(response));
        }
        // Discovery is repeated for each of a sign-in's few requests, since a client may have begun it in an earlier
        // run.
        let metadata_url = self.metadata_url.lock().clone();
        let Some(real) = RealServer::of(&self.server, metadata_url).await? else { return Ok(None) };
        SignInRelay { request, real, browsers: &self.browsers }.answer().await
    }
}

impl SignInHandler for OAuth {
    fn concerns(&self, url: &str) -> bool {
        [RESOURCE_METADATA, ISSUER_METADATA, OUR_PATHS].iter().any(|start| url.starts_with(start))
            || self.browsers.awaits(url)
    }

    fn answer(&self, request: SignInRequest) -> BoxFuture<'_, Option<SignInResponse>> {
        let answering = async move {
            self.try_to_answer(&request).await.unwrap_or_else(|error| {
                let message = format!("mcpfault cannot sign the client in: {error:#}");
                tracing::warn!("{message}");
                // The server's own metadata then shows the client what is wrong, if anything is.
                if request.url.starts_with("/.well-known/") {
                    return None;
                }
                let headers = vec![("content-type", "text/plain".into())];
                Some(SignInResponse { status: 502, headers, body: message.into() })
            })
        };
        answering.boxed()
    }

    fn rewrite_challenge(&self, text: &str, proxy: &str) -> Option<String> {
        *self.metadata_url.lock() = Some(discovery::metadata_url_in(text)?);
        let ours = format!(r#"resource_metadata="http://{proxy}{RESOURCE_METADATA}""#);
        Some(METADATA_URL_IN_CHALLENGE.replace_all(text, NoExpand(&ours)).into())
    }
}
