//! In a local run, what a client that signs in must be told in the server's place.

use bytes::Bytes;
use futures::future::BoxFuture;

pub trait SignInHandler: Send + Sync {
    /// Whether a request for this path and query is to be given to `answer`.
    fn concerns(&self, url: &str) -> bool;

    /// None if the request is to be forwarded to the server after all.
    fn answer(&self, request: SignInRequest) -> BoxFuture<'_, Option<SignInResponse>>;

    /// Rewrites any challenge to sign in, in this part of a refusal's head, so that it leads to the proxy. None if
    /// there is nothing to rewrite.
    fn rewrite_challenge(&self, text: &str, proxy: &str) -> Option<String>;
}

pub struct SignInRequest {
    /// The host and port by which the client calls us.
    pub proxy: String,
    /// The path and the query.
    pub url: String,
    pub authorization: Option<String>,
    /// Only a POST has one.
    pub body: Option<Bytes>,
}

pub struct SignInResponse {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}
