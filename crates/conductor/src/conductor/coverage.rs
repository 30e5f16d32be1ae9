//! Pods that come and go while writes are hidden. No reply is hidden unless every pod that could take its retry has the guard.

use std::collections::BTreeSet;

use mcpfault_analysis::RecordOrigin;
use mcpfault_protocol::{
    digest::Digest,
    hidden::{GuardEvent, HiddenWrite, Protection},
    link::{Fact, Order, Redirect},
    tasks::{AskedCall, names_tool},
    time::Time,
};

use super::{Conductor, SidecarId};
use crate::shared_facts::NO_ANSWER_ID;

/// How the guard covers the selected pods just now, as whoever runs them knows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuardCoverage {
    /// The pods that would not hear of a newly hidden write, and that take calls or may come to.
    pub unguarded: Vec<RecordOrigin>,
    /// Those of them that may be taking calls already, without the writes so far.
    pub open: Vec<RecordOrigin>,
    /// A pod has been admitted, and has yet to be seen.
    pub expects_a_pod: bool,
    /// The sidecars whose pods are about to stop.
    pub leaving: BTreeSet<SidecarId>,
    /// A name for each process that has the guard, so that the next operator can tell them from newer ones.
    pub guarded: BTreeSet<String>,
}

impl Conductor {
    pub fn set_coverage(&mut self, coverage: GuardCoverage, now: Time) {
        let linked = self.linked_sidecars();
        let was_barred: Vec<bool> = linked.iter().map(|id| self.bars_hiding(*id)).collect();
        let earlier = std::mem::replace(&mut self.coverage, coverage);
        for (id, was_barred) in linked.into_iter().zip(was_barred) {
            if self.bars_hiding(id) != was_barred {
                self.renew_lease(id, now);
            }
            if self.coverage.leaving.contains(&id) && !earlier.leaving.contains(&id) {
                self.hurry_late_commits(id);
            }
        }
        let open = self.coverage.open.clone();
        self.note_exposures(&open, now);
        self.note_open_after_takeover(&open, now);
    }

    /// Whether this sidecar has every hidden write and hears of each new one, and no new connection can go past it.
    pub fn has_guard(&self, id: SidecarId) -> bool {
        self.sidecars.get(&id).is_some_and(|sidecar| {
            // It answers a ping only after all that was sent before.
            let has_every_write = sidecar.is_linked && sidecar.clock_offset.is_some() && !sidecar.has_rejected_its_plan;
            let intercepts_connections =
                matches!(sidecar.redirect_status.redirect, Redirect::Active | Redirect::ServerNotListening);
            // Once the run is over, it no longer says how its redirect is.
            has_every_write && (self.has_ended() || (sidecar.is_recording && intercepts_connections))
        })
    }

    /// Whether a new pod must have the guard before it has calls.
    pub fn has_writes_at_stake(&self, now: Time) -> bool {
        let may_be_recalled = self.is_catching_up() && mcpfault_faults::may_hide_a_write(self.experiment());
        may_be_recalled || (self.is_guarding(now) && self.shared_facts.writes.at_stake().next().is_some())
    }

    pub fn has_late_commits(&self, id: SidecarId) -> bool {
        self.shared_facts.writes.late_commits_of(id).next().is_some()
    }

    /// The unguarded pod that keeps replies from being hidden, in an experiment that would hide some.
    pub fn pod_that_bars_hiding(&self) -> Option<&str> {
        let would_hide = self.stage_index().is_some() && mcpfault_faults::may_hide_a_write(self.experiment());
        if !would_hide {
            return None;
        }
        self.coverage.unguarded.first().map(|origin| origin.pod.as_str())
    }

    /// Whether this sidecar must hide no write's reply just now, because a retry might meet no guard.
    pub(super) fn bars_hiding(&self, id: SidecarId) -> bool {
        let Some(sidecar) = self.sidecars.get(&id) else { return true };
        let could_take_a_retry = |pod: &RecordOrigin| self.may_be_retried_on(&sidecar.origin.server, pod);
        let GuardCoverage { expects_a_pod, leaving, unguarded, .. } = &self.coverage;
        *expects_a_pod || leaving.contains(&id) || unguarded.iter().any(could_take_a_retry)
    }

    /// For a sidecar that asked before it had the lease that bars it.
    pub(super) fn may_hide(&self, id: SidecarId, write: &HiddenWrite) -> bool {
        match write.protection {
            Protection::Watch => !self.coverage.leaving.contains(&id),
            Protection::Full | Protection::OneReplay => !self.bars_hiding(id),
        }
    }

    /// Whether every way that half of this call could take leads past a guard. An agent may have tools that we do not see.
    pub(super) fn may_cut_off(&self, ask: Option<&AskedCall>) -> bool {
        let Some(ask) = ask else { return false };
        let serves_tools = |pod: &RecordOrigin| !self.analysis.is_a_model_api(&pod.server);
        let has_a_guard = self.sidecars.values().any(|sidecar| sidecar.is_linked && serves_tools(&sidecar.origin));
        if !has_a_guard || self.coverage.expects_a_pod || !self.coverage.unguarded.is_empty() {
            return false;
        }
        let experiment = self.experiment();
        let declared = experiment.tools.iter().map(|tool| &tool.name);
        let matched = experiment.faults().flat_map(|fault| fault.matching.tools.iter().flatten());
        self.analysis.known_tools().chain(declared).chain(matched).any(|tool| names_tool(&ask.tool, tool))
    }

    /// Whether a retry of a write to `server` could reach this pod. A fallback tool may be on any server.
    pub(super) fn may_be_retried_on(&self, server: &str, pod: &RecordOrigin) -> bool {
        let has_fallbacks = self.experiment().tools.iter().any(|tool| tool.fallbacks.is_some());
        (pod.server == server || has_fallbacks) && !self.analysis.is_a_model_api(&pod.server)
    }

    /// Has a sidecar whose pod is about to stop send its delayed writes now.
    fn hurry_late_commits(&mut self, id: SidecarId) {
        let hurry =
            |write| (id, Order::Learn { id: NO_ANSWER_ID, fact: Fact::Guard { write, event: GuardEvent::Hurry } });
        self.orders.extend(self.shared_facts.writes.late_commits_of(id).map(hurry));
    }

    /// Reports each hidden write whose retry could reach one of these pods, which take calls with no guard.
    pub(super) fn note_exposures(&mut self, open: &[RecordOrigin], now: Time) {
        if open.is_empty() || !self.is_guarding(now) {
            return;
        }
        for (write, sent) in self.shared_facts.writes.at_stake() {
            let Some(open) = open.iter().find(|pod| self.may_be_retried_on(&write.server, pod)) else { continue };
            let exposures = self.analysis.exposures_mut();
            exposures.add(Digest(write.id), sent.into(), (&write.server, &write.tool), &open.pod);
        }
    }
}
