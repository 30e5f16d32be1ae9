//! Runs one experiment over its sidecars: notices and the time go in, orders come out.
//! The operator and `mcpfault run` differ only in how they carry those messages.

mod abort_monitor;
mod batches;
mod blind_spots;
mod coverage;
mod guard_history;
mod handover;
mod leases;
mod membership;
mod pacing;
mod settle;
mod sharing;
mod stages;
mod steering;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use mcpfault_analysis::{AbortCause, Analysis, RunEnding, replies::SpanOptions};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::HashKey,
    link::{Grant, Notice, Order, Redirect},
    record::Remark,
    time::Time,
};

use self::handover::CatchUp;
pub use self::{
    coverage::GuardCoverage,
    guard_history::{JournalEntry, MAX_JOURNAL_ENTRIES},
    handover::Handover,
};
use crate::{
    clock::StageClock,
    fault_counters::FaultCounters,
    merge::RecordMerger,
    shared_facts::{ShareRequest, SharedFacts},
    sidecar::{SidecarId, SidecarState},
};

/// The state of one run. Its methods are grouped by topic in the modules beside this one.
pub struct Conductor {
    /// Tells this run's batches from an earlier one's.
    run: String,
    key: HashKey,
    analysis: Analysis,
    clock: StageClock,
    counters: FaultCounters,
    shared_facts: SharedFacts,
    merger: RecordMerger,
    sidecars: BTreeMap<SidecarId, SidecarState>,
    unanalysed_batches: usize,
    pacing: pacing::Pacing,
    /// Those that wait for [`Self::take_orders`].
    orders: Vec<(SidecarId, Order)>,
    /// The addresses that `traffic.from` stands for.
    callers: Vec<IpAddr>,
    /// A stage that is to end as soon as it is reached.
    stage_to_leave: Option<String>,
    /// The sidecars whose pods are not among the faulty ones.
    record_only: BTreeSet<SidecarId>,
    coverage: GuardCoverage,
    /// Since when faults have been off because nobody could stop them.
    out_of_touch_since: Option<Time>,
    /// After a takeover, until the sidecars have come back.
    catch_up: Option<CatchUp>,
    /// None unless the run was taken over.
    guard_history: Option<guard_history::GuardHistory>,
    /// The records that were sent again after a takeover are being counted.
    is_recounting: bool,
    abort_monitor: abort_monitor::AbortMonitor,
    /// The last stage is over, and the agent had yet to react to a fault.
    is_settling: bool,
}

impl Conductor {
    pub fn new(run: String, experiment: Arc<Experiment>, key: HashKey) -> Conductor {
        Conductor {
            run,
            key,
            clock: StageClock::default(),
            counters: FaultCounters::new(experiment.clone()),
            shared_facts: SharedFacts::new(experiment.retry_window),
            analysis: Analysis::new(experiment),
            merger: RecordMerger::default(),
            sidecars: BTreeMap::new(),
            unanalysed_batches: 0,
            pacing: pacing::Pacing::default(),
            orders: Vec::new(),
            callers: Vec::new(),
            stage_to_leave: None,
            record_only: BTreeSet::new(),
            coverage: GuardCoverage::default(),
            out_of_touch_since: None,
            catch_up: None,
            guard_history: None,
            is_recounting: false,
            abort_monitor: abort_monitor::AbortMonitor::default(),
            is_settling: false,
        }
    }

    /// The experiment as the sidecars follow it now.
    pub fn experiment(&self) -> &Experiment {
        &self.counters.experiment
    }

    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    pub fn analysis_mut(&mut self) -> &mut Analysis {
        &mut self.analysis
    }

    pub fn listen_for_spans(&mut self, listening: SpanOptions) {
        self.analysis.listen_for_spans(listening, Some(self.key));
    }

    /// See [`Analysis::listen_to_models`].
    pub fn listen_to_models(&mut self, judges_replies: bool) {
        self.analysis.listen_to_models(judges_replies, self.key);
    }

    pub fn take_orders(&mut self) -> Vec<(SidecarId, Order)> {
        std::mem::take(&mut self.orders)
    }

    pub fn has_started(&self) -> bool {
        self.started_at().is_some()
    }

    pub fn started_at(&self) -> Option<Time> {
        self.analysis.started_at()
    }

    /// When the last stage ended, if it has.
    pub fn stages_ended_at(&self) -> Option<Time> {
        self.analysis.stages_ended_at()
    }

    pub fn has_ended(&self) -> bool {
        self.analysis.ended_at().is_some()
    }

    /// Whether the verdict is in.
    pub fn is_finished(&self) -> bool {
        self.analysis.is_finished()
    }

    pub fn end(&mut self, ending: RunEnding, at: Time) {
        if !self.has_ended() {
            self.analysis.end(at, ending);
            for id in self.recording_sidecars() {
                self.orders.push((id, Order::Release));
            }
        }
    }

    /// `why` is for people.
    pub fn abort(&mut self, cause: impl Into<AbortCause>, why: String, at: Time) {
        if !self.has_ended() {
            self.analysis.set_abort_cause(cause.into());
            self.end(RunEnding::Aborted(why), at);
        }
    }

    /// Does whatever is due by now. [`Self::next_tick`] says when to call it again.
    pub fn tick(&mut self, now: Time) {
        self.end_catch_up_if_due(now);
        if !self.is_catching_up() {
            self.advance_stages(now);
            self.end_if_past_settle_deadline(now);
        }
        self.renew_leases_if_due(now);
        self.drop_silent_sidecars(now);
        self.analyse(now);
        self.ask_for_batches(now);
    }

    /// Acts on a message from a sidecar.
    pub fn receive(&mut self, id: SidecarId, notice: Notice, now: Time) {
        let Some(sidecar) = self.sidecars.get_mut(&id) else { return };
        if !sidecar.is_linked {
            return;
        }
        match notice {
            // The guard outlasts the recording, and so do its messages.
            Notice::Share { id: share_id, fact } => self.share(ShareRequest { sidecar: id, id: share_id }, fact, now),
            Notice::Learned { id: share_id, no_room } => {
                self.orders.extend(self.shared_facts.acknowledge(share_id, id, no_room))
            }
            Notice::Recalled(write) => self.accept_recalled_write(id, write, now),
            Notice::Pong { ping, now: sidecar_time } => {
                let is_first = sidecar.clock_offset.is_none();
                sidecar.adjust_offset(ping, sidecar_time, now);
                // Records and leases carry times, so they wait until the sidecar's clock is known.
                if is_first && sidecar.is_recording {
                    let collect = Order::Collect {
                        after: sidecar.records_received,
                        wants_hidden_writes: self.guard_history.is_some(),
                    };
                    self.orders.push((id, collect));
                    self.renew_lease(id, now);
                }
            }
            _ if !sidecar.is_recording => {}
            Notice::Hello { .. } => {}
            Notice::PlanRejected(error) => {
                sidecar.redirect_status.redirect = Redirect::Failed(format!(
                    "it cannot read the experiment ({error}); give it the image that goes with the operator"
                ));
                sidecar.has_rejected_its_plan = true;
            }
            Notice::Batch(batch) => {
                if batch.run == self.run && !sidecar.has_rejected_its_plan {
                    self.accept_batch(id, batch, now);
                }
            }
            Notice::Claim { id: claim_id, claim } => {
                let grants = if self.is_catching_up() {
                    vec![Grant::Pass(Remark::OperatorSilent); claim.faults.len()]
                } else {
                    self.counters.grant(&claim)
                };
                self.orders.push((id, Order::Grant { id: claim_id, grants }));
            }
            Notice::Refund { claim, no_fault_fired } => self.counters.refund(&claim, no_fault_fired),
        }
    }
}
