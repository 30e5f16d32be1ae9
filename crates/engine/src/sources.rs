//! The addresses that a run's `traffic` takes in.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use mcpfault_protocol::link::Plan;

#[derive(Clone, Debug, PartialEq)]
pub enum Sources {
    Anyone,
    Only(Arc<HashSet<IpAddr>>),
}

impl Sources {
    pub fn nobody() -> Sources {
        Sources::Only(Arc::default())
    }

    pub(crate) fn of(plan: &Plan) -> Sources {
        if plan.pod.is_some() && plan.experiment.traffic.selects_callers() {
            Sources::Only(Arc::new(plan.callers.iter().copied().collect()))
        } else {
            Sources::Anyone
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        match self {
            Sources::Anyone => true,
            Sources::Only(addresses) => addresses.contains(&address),
        }
    }
}
