//! The stage that calls now count under, and what its faults remember.

use std::sync::Arc;

use hashlink::LruCache;
use mcpfault_faults::{Ban, Rejection};
use mcpfault_protocol::digest::{Digest, HashKey};
use mcpfault_wire::client::Client;

use crate::{armed::ArmedFault, call::StageId};

const MAX_BANS: usize = 10_000;

pub struct ActiveStage {
    pub id: StageId,
    pub faults: Vec<Arc<ArmedFault>>,
    /// False once its faults have ended.
    pub is_on: bool,
    key: HashKey,
    bans: LruCache<Digest, ()>,
}

impl ActiveStage {
    pub fn new(id: StageId, faults: Vec<Arc<ArmedFault>>, is_on: bool, key: HashKey) -> ActiveStage {
        ActiveStage { id, faults, is_on, key, bans: LruCache::new(MAX_BANS) }
    }

    /// The key under which a fault's ban is kept.
    pub fn ban_key(&self, armed: &ArmedFault, ban: &Ban) -> Digest {
        self.key.digest(&[b"ban", armed.name().as_bytes(), ban.subject])
    }

    /// The key which marks that this caller has lost a credential to this fault.
    pub fn caller_ban_key(&self, armed: &ArmedFault, caller: Digest) -> Digest {
        self.key.digest(&[b"caller", armed.name().as_bytes(), &caller.0.to_le_bytes()])
    }

    /// True if it was not banned already.
    pub fn ban(&mut self, name: Digest) -> bool {
        self.bans.insert(name, ()).is_none()
    }

    pub fn has_banned(&self, name: Digest) -> bool {
        self.bans.contains_key(&name)
    }

    pub fn has_bans(&self) -> bool {
        !self.bans.is_empty()
    }

    /// The fault that has banned something of this client's, and how it is to be rejected.
    pub fn ban_on(&self, client: &Client) -> Option<(&Arc<ArmedFault>, Rejection)> {
        if !self.has_bans() {
            return None;
        }
        self.faults.iter().find_map(|armed| {
            let ban = armed.fault().ban(client)?;
            self.has_banned(self.ban_key(armed, &ban)).then_some((armed, ban.rejection))
        })
    }
}
