//! Runs one experiment over its sidecars: notices and the time go in, orders come out.
//! The operator and `mcpfault run` differ only in how they carry those messages.

mod abort_monitor;
mod batches;
mod coverage;
mod handover;
mod outage;
mod pacing;
mod settle;
mod sharing;
mod steering;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use mcpfault_analysis::{
    AbortCause, Analysis, BlindSpot, Blindness, RecordOrigin, RunEnding, replies::SpanOptions, timeline::EventKind,
};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::HashKey,
    link::{FAULT_LEASE, Grant, LEASE, Lease, Notice, Order, Plan, PodPlan, Redirect, RedirectStatus},
    record::Remark,
    time::Time,
};

use self::handover::CatchUp;
pub use self::{
    coverage::Coverage,
    handover::Handover,
    outage::{JournalEntry, MAX_JOURNAL_ENTRIES},
};
use crate::{
    clock::{Clock, Tick},
    fault_counters::FaultCounters,
    merge::Merge,
    shared_facts::{SharedFacts, Sharer},
    sidecar::{Sidecar, SidecarId},
};

pub struct Conductor {
    run: String,
    key: HashKey,
    analysis: Analysis,
    clock: Clock,
    counters: FaultCounters,
    facts: SharedFacts,
    merge: Merge,
    sidecars: BTreeMap<SidecarId, Sidecar>,
    /// Batches since the last analysis.
    unanalysed: usize,
    pacing: pacing::Pacing,
    orders: Vec<(SidecarId, Order)>,
    callers: Vec<IpAddr>,
    /// A stage that is to end as soon as it is reached.
    stage_to_leave: Option<String>,
    /// The sidecars that only record.
    spared: BTreeSet<SidecarId>,
    coverage: Coverage,
    /// Since when faults have been off because nobody could stop them.
    out_of_touch: Option<Time>,
    catch_up: Option<CatchUp>,
    outage: Option<outage::Outage>,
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
            clock: Clock::default(),
            counters: FaultCounters::new(experiment.clone()),
            facts: SharedFacts::new(experiment.retry_window),
            analysis: Analysis::new(experiment),
            merge: Merge::default(),
            sidecars: BTreeMap::new(),
            unanalysed: 0,
            pacing: pacing::Pacing::default(),
            orders: Vec::new(),
            callers: Vec::new(),
            stage_to_leave: None,
            spared: BTreeSet::new(),
            coverage: Coverage::default(),
            out_of_touch: None,
            catch_up: None,
            outage: None,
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

    pub fn take_orders(&mut self) -> Vec<(SidecarId, Order)> {
        std::mem::take(&mut self.orders)
    }

    /// What a connected sidecar last said of itself.
    pub fn redirect_status(&self, id: SidecarId) -> Option<&RedirectStatus> {
        self.sidecars.get(&id).filter(|sidecar| sidecar.connected).map(|sidecar| &sidecar.redirect_status)
    }

    /// Whether every sidecar has its plan, and would see a call.
    pub fn is_ready(&self) -> bool {
        self.sidecars.values().all(|sidecar| sidecar.offset.is_some() && sidecar.sees_calls())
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

    pub fn join(&mut self, id: SidecarId, origin: RecordOrigin, pod: Option<PodPlan>, now: Time) {
        if self.has_ended() {
            return self.join_the_guard(id, origin, pod, now);
        }
        self.analysis.add_server(&origin.server);
        // After a takeover, every pod joins again.
        if !self.is_catching_up() {
            self.analysis.add_to_timeline(
                EventKind::Pod,
                format!("the sidecar in pod {} joined the run", origin.pod),
                now,
            );
        }
        let mut sidecar = Sidecar::new(origin, pod, now);
        if let Some(earlier) = self.sidecars.remove(&id) {
            sidecar.keep_counts_of(earlier);
        }
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.rewind(&mut sidecar);
        }
        let orders =
            self.briefing(&sidecar.origin.server, sidecar.pod.clone(), now).into_iter().chain([Order::Ping(now)]);
        self.orders.extend(orders.map(|order| (id, order)));
        self.sidecars.insert(id, sidecar);
    }

    /// Says that the link to a sidecar broke.
    pub fn leave(&mut self, id: SidecarId, now: Time) {
        let watching = self.sidecars.get(&id).filter(|sidecar| sidecar.connected && sidecar.sees_calls());
        if let Some(from) = watching.map(|sidecar| sidecar.through)
            && self.has_started()
        {
            self.analysis.add_blind_spot(BlindSpot { why: Blindness::UnattachedPod, source: None, from, until: now });
        }
        if let Some(sidecar) = self.sidecars.get(&id).filter(|sidecar| sidecar.connected) {
            self.analysis.add_to_timeline(
                EventKind::Pod,
                format!("the sidecar in pod {} left the run", sidecar.origin.pod),
                now,
            );
        }
        self.disconnect(id);
        self.unlink(id, now);
    }

    /// Says that a selected pod is serving without a working sidecar just now.
    pub fn missing_a_pod(&mut self, now: Time) {
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.wait_for_a_pod(now);
        } else if !self.has_ended() {
            self.abort_monitor.missing_a_pod(now);
            self.analysis.add_blind_spot(BlindSpot {
                why: Blindness::UnattachedPod,
                source: None,
                from: now,
                until: now,
            });
        }
    }

    /// Says that calls can reach a server past its sidecar just now.
    pub fn bypassed(&mut self, now: Time) {
        if self.stage_number().is_some() {
            self.analysis.bypasses_mut().is_anonymous = true;
        }
        self.analysis.add_blind_spot(BlindSpot {
            why: Blindness::BypassingConnection,
            source: None,
            from: now,
            until: now,
        });
    }

    pub fn start(&mut self, now: Time) {
        let tick = self.clock.start(&self.counters.experiment.stages, now);
        let is_new = !self.has_started();
        self.follow(tick, now);
        let pods = self.sidecars.values().filter(|sidecar| sidecar.connected && sidecar.pod.is_some()).count();
        if is_new && pods > 0 {
            self.analysis.add_to_timeline(EventKind::Pod, format!("pods attached at the start: {pods}"), now);
        }
    }

    /// The place of the stage that is running.
    pub fn stage_number(&self) -> Option<usize> {
        self.clock.stage().filter(|_| !self.has_ended())
    }

    pub fn is_in_last_stage(&self) -> bool {
        self.stage_number() == self.analysis.experiment().stages.len().checked_sub(1)
    }

    pub fn end(&mut self, ending: RunEnding, at: Time) {
        if !self.has_ended() {
            self.analysis.end(at, ending);
            for id in self.connected() {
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

    pub fn tick(&mut self, now: Time) {
        self.check_caught_up(now);
        while self.catch_up.is_none() && self.moves_on().is_some_and(|due| due <= now) {
            let tick = self.clock.tick(&self.counters.experiment.stages, now);
            self.follow(tick, now);
        }
        if let Some(deadline) = self.settles_by().filter(|deadline| *deadline <= now && self.catch_up.is_none()) {
            self.end(RunEnding::Completed, deadline);
        }
        self.renew_if_due(now);
        self.give_up_on_the_silent(now);
        self.analyse(now);
        self.ask_for_batches(now);
    }

    pub fn receive(&mut self, id: SidecarId, notice: Notice, now: Time) {
        let Some(sidecar) = self.sidecars.get_mut(&id).filter(|sidecar| sidecar.linked) else { return };
        match notice {
            Notice::Share { id: theirs, fact } => self.share(Sharer { sidecar: id, id: theirs }, fact, now),
            Notice::Learned { id: fact, no_room } => self.orders.extend(self.facts.learned(fact, id, no_room)),
            Notice::Recalled(write) => self.take_recalled(id, write, now),
            Notice::Pong { ping, now: theirs } if !sidecar.connected => sidecar.adjust_offset(ping, theirs, now),
            _ if !sidecar.connected => {}
            Notice::Hello { .. } => {}
            Notice::PlanRejected(error) => {
                sidecar.redirect_status.redirect = Redirect::Failed(format!(
                    "it cannot read the experiment ({error}); give it the image that goes with the operator"
                ));
                sidecar.has_rejected_its_plan = true;
            }
            Notice::Pong { ping, now: theirs } => {
                let is_first = sidecar.offset.is_none();
                sidecar.adjust_offset(ping, theirs, now);
                if is_first {
                    self.orders.push((id, Order::Collect { after: sidecar.received, recalls: self.outage.is_some() }));
                    self.renew(id, now);
                }
            }
            Notice::Batch(batch) if batch.run == self.run && !sidecar.has_rejected_its_plan => {
                self.accept(id, batch, now)
            }
            Notice::Batch(_) => {}
            Notice::Claim { id: asked, claim } => {
                let grants = match self.catch_up {
                    Some(_) => vec![Grant::Pass(Remark::OperatorSilent); claim.faults.len()],
                    None => self.counters.grant(&claim),
                };
                self.orders.push((id, Order::Grant { id: asked, grants }));
            }
            Notice::Refund { claim, whole } => self.counters.refund(&claim, whole),
        }
    }

    fn report_clock(&mut self) {
        self.analysis.set_clock(self.clock.is_paused(), self.clock.runs_out());
    }

    fn follow(&mut self, tick: Option<Tick>, now: Time) {
        self.report_clock();
        match tick {
            Some(Tick::Entered(stage, at)) => {
                self.analysis.enter_stage(stage, at);
                self.abort_monitor.ask_at_once();
                if self.stage_to_leave.as_ref() == Some(&self.experiment().stages[stage].name) {
                    self.clock.leave(at);
                }
                self.renew_all(now);
            }
            Some(Tick::RanOut(at)) => self.end_stages(at, now),
            None => {}
        }
    }

    fn moves_on(&self) -> Option<Time> {
        self.clock.moves_on().filter(|_| self.analysis.stages_ended_at().is_none())
    }

    fn plan(&self, server: &str, pod: Option<PodPlan>) -> Order {
        Order::Plan(Box::new(Plan {
            run: self.run.clone(),
            experiment: self.experiment().clone(),
            key: self.key,
            server: server.into(),
            pod,
            callers: self.callers.clone(),
        }))
    }

    fn renew_all(&mut self, now: Time) {
        self.connected().into_iter().for_each(|id| self.renew(id, now));
    }

    fn renew(&mut self, id: SidecarId, now: Time) {
        let sidecar = self.sidecars.get(&id).filter(|sidecar| sidecar.connected && !self.has_ended());
        let Some(offset) = sidecar.and_then(|sidecar| sidecar.offset) else { return };
        let faults_end = if self.may_apply_faults(id) {
            self.clock.faults_end().min(now + FAULT_LEASE).min(self.watched_until()).shifted(-offset)
        } else {
            // Long past, so that no error in the offset can leave a moment of faults.
            Time::default()
        };
        let lease = Lease {
            stage: self.clock.stage(),
            faults_end,
            expires: (now + LEASE).shifted(-offset),
            bars_hiding: self.bars_hiding(id),
            lacks_writes: self.is_catching_up(),
        };
        self.orders.push((id, Order::Lease(lease)));
    }

    fn may_apply_faults(&self, id: SidecarId) -> bool {
        let are_counts_behind = self.is_catching_up() || self.is_recounting;
        let is_run_held = self.clock.is_paused() || self.out_of_touch.is_some() || are_counts_behind;
        let are_stages_over = self.analysis.settling_since().is_some();
        !is_run_held && !are_stages_over && !self.spared.contains(&id)
    }

    fn connected(&self) -> Vec<SidecarId> {
        self.sidecars.iter().filter(|(_, sidecar)| sidecar.connected).map(|(id, _)| *id).collect()
    }
}
