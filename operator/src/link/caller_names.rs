//! Names the workloads behind the addresses in a sidecar's batches and claims.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use mcpfault_protocol::{
    link::{BypassingCaller, Claim},
    record::{Call, CallEvent, Record},
};
use tokio::time::timeout;

use crate::context::Context;

pub const MAX_LOOKUPS_AT_ONCE: usize = 16;
/// A call is waiting for the answer to a claim.
const CLAIM_LOOKUP_TIMEOUT: Duration = Duration::from_millis(250);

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

/// If the lookup takes too long, the claim is left with no agent, so that no fault hits the wrong one.
pub async fn name_claimant(context: &Context, claim: &mut Claim) {
    let Some(agent) = &mut claim.agent else { return };
    let Some(address) = agent.address.take() else { return };
    match timeout(CLAIM_LOOKUP_TIMEOUT, context.workloads.name_at(address)).await {
        Ok(Some(workload)) => agent.name = workload,
        Ok(None) => {}
        Err(_) => claim.agent = None,
    }
}

pub async fn name_bypassing_callers(context: &Context, callers: impl Iterator<Item = &mut BypassingCaller>) {
    let name = async |caller: &mut BypassingCaller| caller.workload = context.workloads.name_at(caller.address).await;
    let lookups: Vec<_> = callers.map(name).collect();
    futures::stream::iter(lookups).buffer_unordered(MAX_LOOKUPS_AT_ONCE).count().await;
}
