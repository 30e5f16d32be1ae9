//! Counts `when.requests`: how many requests of each agent a fault has hit in one stage.

use std::collections::HashMap;

use hashlink::LruCache;
use mcpfault_crds::experiment::Fault;
use mcpfault_protocol::digest::Digest;

/// Traffic can make names up. Past this many pairs of a fault and an agent, no new one is hit.
const MAX_QUOTAS: usize = 10_000;
/// Only a request that is still under way can be given back.
const MAX_RECENT_REQUESTS: usize = 10_000;

pub struct AgentQuotas {
    /// By the names of the fault and the agent.
    taken: HashMap<(String, String), u32>,
    /// Whose quota each request was taken from, by the fault's name and the request.
    agents: LruCache<(String, Digest), String>,
    is_exhausted: bool,
}

impl Default for AgentQuotas {
    fn default() -> AgentQuotas {
        AgentQuotas { taken: HashMap::new(), agents: LruCache::new(MAX_RECENT_REQUESTS), is_exhausted: false }
    }
}

impl AgentQuotas {
    /// Whether the fault may hit one more request of this agent's.
    pub fn has_room(&self, fault: &Fault, agent: &str) -> bool {
        let Some(most) = fault.when.requests else { return true };
        if self.is_exhausted {
            return false;
        }
        match self.taken.get(&(fault.name.clone(), agent.into())) {
            Some(taken) => *taken < most,
            None => self.taken.len() < MAX_QUOTAS,
        }
    }

    pub fn take(&mut self, fault: &Fault, agent: &str, request: Digest) {
        if fault.when.requests.is_some() {
            *self.taken.entry((fault.name.clone(), agent.into())).or_default() += 1;
            self.agents.insert((fault.name.clone(), request), agent.into());
        }
    }

    pub fn give_back(&mut self, fault: &Fault, request: Digest) {
        let Some(agent) = self.agents.remove(&(fault.name.clone(), request)) else { return };
        if let Some(taken) = self.taken.get_mut(&(fault.name.clone(), agent)) {
            *taken = taken.saturating_sub(1);
        }
    }

    pub fn exhaust(&mut self) {
        self.is_exhausted = true;
    }
}
