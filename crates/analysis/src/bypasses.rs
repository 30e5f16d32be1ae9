//! Who reached a server past its sidecar while the run went on.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

const MAX_CALLERS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bypasses {
    /// Each by its workload, or else by its address.
    pub callers: BTreeSet<String>,
    /// Whether calls could go by with nobody to name, as they do through a Service that leads past a resident sidecar.
    pub is_anonymous: bool,
    /// Connections that were closed with a call perhaps on them.
    pub cut_connections: u32,
}

impl Bypasses {
    pub fn is_empty(&self) -> bool {
        *self == Bypasses::default()
    }

    pub fn add_caller(&mut self, name: String) {
        if self.callers.len() < MAX_CALLERS {
            self.callers.insert(name);
        }
    }

    /// Why the run cannot pass, if anything went by.
    pub fn doubt(&self) -> Option<String> {
        if !self.callers.is_empty() {
            let callers = Vec::from_iter(self.callers.iter().map(String::as_str)).join(", ");
            Some(format!("{callers} bypassed the sidecar, so those calls were neither faulted nor seen"))
        } else if self.is_anonymous {
            Some("calls could reach the server past its sidecar, and go unseen".into())
        } else {
            None
        }
    }

    pub fn warning(&self) -> Option<String> {
        let cut = self.cut_connections;
        if cut == 0 {
            return None;
        }
        Some(format!("connections that mcpfault cut, and that may have had a stream or a call open: {cut}"))
    }
}
