//! Asks the API server whose token a request shows, and remembers the answer for a while.

use std::{net::IpAddr, time::Duration};

use hashlink::LruCache;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use mcpfault_ingest::otlp::ExportRefusal;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::Semaphore,
    time::{Instant, timeout},
};

/// A token that is made for this is worth nothing to whoever overhears it, but for sending spans.
const AUDIENCE: &str = "mcpfault";
const MAX_TOKEN_BYTES: usize = 8192;
const MAX_REMEMBERED: usize = 2000;
const REMEMBERED_FOR: Duration = Duration::from_secs(120);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REVIEWS_AT_ONCE: usize = 4;
/// An address may have so many new tokens reviewed each second, so that none can flood the API server through us.
const REVIEWS_EACH_SECOND: u32 = 5;
const NOT_AN_ACCOUNT: ExportRefusal = ExportRefusal::UnknownSender("the token is not a valid one of a service account");

pub struct TokenReviewer {
    reviews: Api<TokenReview>,
    /// The runtime that the client was made on.
    runtime: Handle,
    review_permits: Semaphore,
    /// Only the valid ones, so that no stream of others can push them out.
    valid_tokens: Mutex<LruCache<String, (String, Instant)>>,
    /// For each address: when its current second began, and its reviews since.
    reviews_by_address: Mutex<LruCache<IpAddr, (Instant, u32)>>,
}

impl TokenReviewer {
    pub fn new(client: Client, runtime: Handle) -> TokenReviewer {
        TokenReviewer {
            reviews: Api::all(client),
            runtime,
            review_permits: Semaphore::new(MAX_REVIEWS_AT_ONCE),
            valid_tokens: Mutex::new(LruCache::new(MAX_REMEMBERED)),
            reviews_by_address: Mutex::new(LruCache::new(MAX_REMEMBERED)),
        }
    }

    pub async fn namespace_of(&self, token: &str, address: IpAddr) -> Result<String, ExportRefusal> {
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Err(NOT_AN_ACCOUNT);
        }
        if let Some(namespace) = self.remembered(token) {
            return Ok(namespace);
        }
        self.count_a_review(address)?;
        let Ok(Ok(reviewed)) = timeout(REVIEW_TIMEOUT, self.review(token)).await else {
            return Err(ExportRefusal::Unavailable("the API server did not say whose token this is"));
        };
        let namespace = reviewed.ok_or(NOT_AN_ACCOUNT)?;
        self.valid_tokens.lock().insert(token.into(), (namespace.clone(), Instant::now()));
        Ok(namespace)
    }

    fn remembered(&self, token: &str) -> Option<String> {
        let (namespace, since) = self.valid_tokens.lock().get(token).cloned()?;
        if since.elapsed() < REMEMBERED_FOR { Some(namespace) } else { None }
    }

    fn count_a_review(&self, address: IpAddr) -> Result<(), ExportRefusal> {
        let mut reviews_by_address = self.reviews_by_address.lock();
        let (since, reviews) = match reviews_by_address.get(&address) {
            Some(&(since, reviews)) if since.elapsed() < Duration::from_secs(1) => (since, reviews),
            _ => (Instant::now(), 0),
        };
        reviews_by_address.insert(address, (since, reviews.saturating_add(1)));
        if reviews < REVIEWS_EACH_SECOND { Ok(()) } else { Err(ExportRefusal::TooFast) }
    }

    /// The namespace of the token's service account. It may be a token for our own audience, or the one that every pod has.
    async fn review(&self, token: &str) -> anyhow::Result<Option<String>> {
        let _permit = self.review_permits.acquire().await?;
        for audiences in [Some(vec![AUDIENCE.into()]), None] {
            let review =
                TokenReview { spec: TokenReviewSpec { token: Some(token.into()), audiences }, ..Default::default() };
            let reviews = self.reviews.clone();
            let asking = self.runtime.spawn(async move { reviews.create(&PostParams::default(), &review).await });
            let answer = asking.await?.inspect_err(|error| tracing::warn!(%error, "cannot review a sender's token"))?;
            if let Some(status) = answer.status
                && status.authenticated == Some(true)
            {
                let name = status.user.and_then(|user| user.username).unwrap_or_default();
                let account = name.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':'));
                return Ok(account.map(|(namespace, _)| namespace.into()));
            }
        }
        Ok(None)
    }
}
