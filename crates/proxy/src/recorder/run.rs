//! A run as those outside the engine see it: its plan, and how much of its traffic the proxy sees.

use std::{net::IpAddr, sync::Arc};

use mcpfault_engine::RunContext;
use mcpfault_protocol::link::{BypassingCaller, Plan, Redirect, RedirectStatus, TurnedAwayReason, UnreadReason};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::queue::RecorderQueue;

/// The most sources that a batch names, as unread or as bypassing us.
const MAX_SOURCES: usize = 1000;

/// The most bypassing callers that a batch names. Each one costs the operator a look-up.
const MAX_NAMED_CALLERS: usize = 50;

/// What has been seen of the connections that go to the server directly.
#[derive(Default)]
pub struct BypassReport {
    /// The source of each one that may carry calls now.
    pub open: Vec<IpAddr>,
    /// The sources that are sure to have gone past the proxy, since the last report.
    pub callers: Vec<IpAddr>,
    /// How many have been closed in this run with a call perhaps on them.
    pub cut: u32,
}

pub struct ProxyRun {
    pub(crate) context: Arc<RunContext>,
    pub(crate) queue: RecorderQueue,
    pub(crate) redirect_status: Mutex<RedirectStatus>,
    /// Cancelled once its first stage has begun.
    pub started: CancellationToken,
    /// Cancelled once the run is over and needs no new connections, or another run has taken its place.
    pub gone: CancellationToken,
}

impl ProxyRun {
    pub(crate) fn new(context: Arc<RunContext>) -> ProxyRun {
        let redirect = if context.plan.pod.is_some() { Redirect::Starting } else { Redirect::Active };
        let redirect_status = Mutex::new(RedirectStatus { redirect, ..RedirectStatus::default() });
        ProxyRun {
            context,
            queue: RecorderQueue::default(),
            redirect_status,
            started: CancellationToken::new(),
            gone: CancellationToken::new(),
        }
    }

    /// The plan as it first came, without later edits.
    pub fn plan(&self) -> &Plan {
        &self.context.plan
    }

    pub fn redirect(&self) -> Redirect {
        self.redirect_status.lock().redirect.clone()
    }

    pub fn report_reachable(&self, is_server_reachable: bool) {
        self.redirect_status.lock().is_server_reachable = is_server_reachable;
    }

    pub fn report_redirect(&self, redirect: Redirect, bypasses: &BypassReport) {
        let addresses = bypasses.open.iter().chain(&bypasses.callers);
        let mut sources: Vec<_> = addresses.map(|address| self.context.source(*address)).collect();
        sources.sort_unstable();
        sources.dedup();
        sources.truncate(MAX_SOURCES);
        let mut status = self.redirect_status.lock();
        if status.redirect != redirect {
            tracing::info!(?redirect);
        }
        let has_changed = status.redirect != redirect || status.bypassing_sources != sources;
        status.redirect = redirect;
        status.bypassing_connections = bypasses.open.len() as u32;
        status.bypassing_sources = sources;
        status.cut_connections = bypasses.cut;
        let named = &mut status.bypassing_callers;
        if self.started.is_cancelled() {
            for &address in &bypasses.callers {
                if named.len() < MAX_NAMED_CALLERS && named.iter().all(|caller| caller.address != address) {
                    named.push(BypassingCaller { address, workload: None });
                }
            }
        }
        drop(status);
        if has_changed {
            self.queue.ask_for_batch();
        }
    }

    pub(crate) fn note_unread(&self, why: UnreadReason, address: IpAddr) {
        let source = self.context.source(address);
        let mut status = self.redirect_status.lock();
        *status.unread.entry(why).or_default() += 1;
        let may_hold_calls = !matches!(why, UnreadReason::NotJson | UnreadReason::NotHttp);
        if may_hold_calls && !status.unread_sources.contains(&source) && status.unread_sources.len() < MAX_SOURCES {
            status.unread_sources.push(source);
        }
    }

    pub(crate) fn note_turned_away(&self, why: TurnedAwayReason) {
        *self.redirect_status.lock().turned_away.entry(why).or_default() += 1;
    }
}
