//! The names that clients gave in `initialize`.

use std::{net::IpAddr, sync::Arc};

use hashlink::LruCache;
use mcpfault_protocol::digest::{Digest, HashKey};
use mcpfault_wire::client::Client;

const MAX_CLIENTS: usize = 10_000;

pub struct ClientNames(LruCache<Digest, Arc<str>>);

impl Default for ClientNames {
    fn default() -> Self {
        ClientNames(LruCache::new(MAX_CLIENTS))
    }
}

impl ClientNames {
    /// `session` is the one that the server has just given the client, if any.
    pub fn remember(&mut self, client: &Client, session: Option<&str>, name: String) {
        self.0.insert(key(client, session), name.into());
    }

    pub fn get(&mut self, client: &Client) -> Option<Arc<str>> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(&key(client, None)).cloned()
    }
}

/// Tells clients apart by session or, where the server keeps none, as well as can be done without.
fn key(client: &Client, new_session: Option<&str>) -> Digest {
    let key = HashKey::from_seed(0);
    let address = match client.address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    match new_session.or(client.session.as_deref()) {
        Some(session) => key.digest(&[session.as_bytes()]),
        None => key.digest(&[&address.octets(), client.headers.get("user-agent").unwrap_or_default()]),
    }
}
