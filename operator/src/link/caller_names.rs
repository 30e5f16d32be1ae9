//! Names the workloads behind the addresses in a sidecar's batch.

use std::{collections::HashMap, sync::Arc};

use futures::StreamExt;
use mcpfault_protocol::{
    link::BypassingCaller,
    record::{Call, CallEvent, Record},
};

use crate::context::Context;

const MAX_LOOKUPS_AT_ONCE: usize = 16;

/// The calling workload's name takes the place of the MCP client's.
pub async fn name_agents(context: &Context, records: &mut [Record]) {
    let mut by_address: HashMap<_, Vec<_>> = HashMap::new();
    for record in records {
        let CallEvent::Call(call) = &mut record.event else { continue };
        let call = Arc::make_mut(call);
        if let Some(address) = call.address.take() {
            by_address.entry(address).or_default().push(call);
        }
    }
    let name = async |(address, calls): (_, Vec<&mut Call>)| {
        let Some(workload) = context.workloads.name_at(address).await else { return };
        for call in calls {
            call.agent.clone_from(&workload);
        }
    };
    let lookups: Vec<_> = by_address.into_iter().map(name).collect();
    futures::stream::iter(lookups).buffer_unordered(MAX_LOOKUPS_AT_ONCE).count().await;
}

pub async fn name_bypassing_callers(context: &Context, callers: impl Iterator<Item = &mut BypassingCaller>) {
    let name = async |caller: &mut BypassingCaller| caller.workload = context.workloads.name_at(caller.address).await;
    let lookups: Vec<_> = callers.map(name).collect();
    futures::stream::iter(lookups).buffer_unordered(MAX_LOOKUPS_AT_ONCE).count().await;
}
