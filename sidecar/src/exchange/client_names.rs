//! The names that clients gave in `initialize`.

use std::{net::IpAddr, sync::Arc};

use hashlink::LruCache;
use http::{HeaderMap, header::USER_AGENT};
use mcpfault_protocol::digest::{Digest, HashKey};
use parking_lot::Mutex;

const MAX_CLIENTS: usize = 10_000;

pub struct ClientNames(Mutex<LruCache<Digest, Arc<str>>>);

impl Default for ClientNames {
    fn default() -> Self {
        ClientNames(Mutex::new(LruCache::new(MAX_CLIENTS)))
    }
}

impl ClientNames {
    /// Tells clients apart by session or, where the server keeps none, as well as can be done without.
    pub fn key(session: Option<&str>, address: IpAddr, headers: &HeaderMap) -> Digest {
        let key = HashKey::from_seed(0);
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        match session {
            Some(session) => key.digest(&[session.as_bytes()]),
            None => key.digest(&[&address.octets(), headers.get(USER_AGENT).map_or(&[], |agent| agent.as_bytes())]),
        }
    }

    pub fn remember(&self, key: Digest, name: String) {
        self.0.lock().insert(key, name.into());
    }

    pub fn get(&self, key: Digest) -> Option<Arc<str>> {
        self.0.lock().get(&key).cloned()
    }
}
