//! A run as those outside the engine see it: its plan, and how much of its traffic the proxy sees.

use std::{net::IpAddr, sync::Arc};

use mcpfault_engine::RunContext;
use mcpfault_protocol::link::{Plan, Redirect, RedirectStatus, TurnedAway, Unread};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::queue::Queue;

/// The most sources that a batch names, as unread or as bypassing us.
const MAX_SOURCES: usize = 1000;

pub struct Run {
    pub(crate) context: Arc<RunContext>,
    pub(crate) queue: Queue,
    pub(crate) redirect_status: Mutex<RedirectStatus>,
    /// Cancelled once the run is over and needs no new connections, or another run has taken its place.
    pub gone: CancellationToken,
}

impl Run {
    pub(crate) fn new(context: Arc<RunContext>) -> Run {
        let redirect = if context.plan.pod.is_some() { Redirect::Starting } else { Redirect::Active };
        let redirect_status = Mutex::new(RedirectStatus { redirect, ..RedirectStatus::default() });
        Run { context, queue: Queue::default(), redirect_status, gone: CancellationToken::new() }
    }

    /// As it first came.
    pub fn plan(&self) -> &Plan {
        &self.context.plan
    }

    pub fn redirect(&self) -> Redirect {
        self.redirect_status.lock().redirect.clone()
    }

    /// `bypassing` has the source of each connection that goes to the server directly.
    pub fn report_redirect(&self, redirect: Redirect, bypassing: &[IpAddr]) {
        let mut sources: Vec<_> = bypassing.iter().map(|address| self.context.source(*address)).collect();
        sources.sort_unstable();
        sources.dedup();
        sources.truncate(MAX_SOURCES);
        let mut status = self.redirect_status.lock();
        let has_changed = status.redirect != redirect;
        if has_changed {
            tracing::info!(?redirect);
        }
        status.redirect = redirect;
        status.bypassing_connections = bypassing.len() as u32;
        status.bypassing_sources = sources;
        drop(status);
        if has_changed {
            self.queue.ask_for_batch();
        }
    }

    pub(crate) fn note_unread(&self, why: Unread, address: IpAddr) {
        let source = self.context.source(address);
        let mut status = self.redirect_status.lock();
        *status.unread.entry(why).or_default() += 1;
        let may_hold_calls = !matches!(why, Unread::NotJson | Unread::NotHttp);
        if may_hold_calls && !status.unread_sources.contains(&source) && status.unread_sources.len() < MAX_SOURCES {
            status.unread_sources.push(source);
        }
    }

    pub(crate) fn note_turned_away(&self, why: TurnedAway) {
        *self.redirect_status.lock().turned_away.entry(why).or_default() += 1;
    }
}
