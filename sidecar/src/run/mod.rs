//! One plan, for as long as it is leased: which stage is on, and what the run has learned and holds.

mod armed;
pub mod held;
mod late_commits;
pub mod parking;
mod reading;
mod shared_guard;

use std::{net::IpAddr, sync::Arc, time::Duration};

use arc_swap::{ArcSwap, ArcSwapOption};
use hashlink::LruCache;
use http::HeaderMap;
use mcpfault_crds::{experiment::Experiment, matching::Method};
use mcpfault_engine::run::{bounded_cache::BoundedCache, recent::RecentResults, tools::Tools};
use mcpfault_protocol::{
    digest::Digest,
    link::{Fact, LEASE, Lease, Plan, Redirect, RedirectStatus, TurnedAway, Unread},
    time::Time,
};
use mcpfault_wire::envelope::Text;
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use self::{held::Held, late_commits::LateCommits, parking::Parking, shared_guard::SharedGuard};
use crate::{Sidecar, recorder::Recorder};

pub use self::armed::{Armed, Arming, has_headers};

const MAX_EXPIRED_SESSIONS: usize = 10_000;
const MAX_BLIND_SOURCES: usize = 1000;
const TIDY_EVERY: Duration = Duration::from_millis(250);

pub struct Run {
    pub sidecar: Arc<Sidecar>,
    /// As it first came. Its faults and callers as they are now are in `arming`.
    pub plan: Plan,
    pub arming: ArcSwap<Arming>,
    stage: ArcSwapOption<Stage>,
    lease: watch::Sender<Lease>,
    pub over: CancellationToken,
    pub recorder: Recorder,
    pub guard: SharedGuard,
    /// The run before this one, for as long as its guard holds a write.
    previous: ArcSwapOption<Run>,
    /// Cancelled once the run is over and its guard is empty, or another run has taken its place.
    pub gone: CancellationToken,
    pub late_commits: LateCommits,
    pub recent_results: RecentResults,
    /// True results, for `stale`.
    pub earlier: Mutex<BoundedCache<Text>>,
    pub tools: Arc<Tools>,
    pub held: Held,
    pub parking: Parking,
    pub redirect_status: Mutex<RedirectStatus>,
}

pub struct Stage {
    pub index: usize,
    pub faults: Vec<Arc<Armed>>,
    /// Cancelled when the stage's faults end, which lets their held calls go.
    pub over: CancellationToken,
    /// Sessions that a fault has expired.
    pub expired: Mutex<LruCache<String, Arc<Armed>>>,
}

impl Run {
    pub fn start(sidecar: Arc<Sidecar>, plan: Plan) -> Arc<Run> {
        let (experiment, now) = (&plan.experiment, Time::now());
        let redirect = if plan.pod.is_some() { Redirect::Starting } else { Redirect::Active };
        let tools = Arc::new(Tools::new(&plan));
        let previous = sidecar.run.load_full().inspect(|previous| previous.gone.cancel());
        let run = Arc::new(Run {
            arming: ArcSwap::from_pointee(Arming::new(&plan, &tools)),
            stage: ArcSwapOption::empty(),
            lease: watch::Sender::new(Lease { stage: None, faults_end: now, expires: now + LEASE }),
            over: CancellationToken::new(),
            recorder: Recorder::default(),
            guard: SharedGuard::new(sidecar.clone(), experiment.retry_window),
            previous: ArcSwapOption::new(previous.filter(|previous| previous.is_guarding())),
            gone: CancellationToken::new(),
            late_commits: LateCommits::default(),
            recent_results: RecentResults::default(),
            earlier: Mutex::new(BoundedCache::new(sidecar.limits.kept_bytes)),
            tools,
            held: Held::new(sidecar.limits.held_calls),
            parking: Parking::new(sidecar.limits.held_calls),
            redirect_status: Mutex::new(RedirectStatus { redirect, ..RedirectStatus::default() }),
            sidecar,
            plan,
        });
        tracing::info!(experiment = run.experiment().name, "following a plan");
        Recorder::start(run.clone());
        tokio::spawn(run.clone().keep_time());
        #[cfg(target_os = "linux")]
        tokio::spawn(crate::pod::redirect::keep(run.clone()));
        run.announce(run.arming.load().loosening());
        run
    }

    pub fn experiment(&self) -> &Experiment {
        &self.plan.experiment
    }

    pub fn is_over(&self) -> bool {
        self.over.is_cancelled()
    }

    /// The stage that calls now count under.
    pub fn stage(&self) -> Option<Arc<Stage>> {
        self.stage.load_full()
    }

    /// Whether the stage's faults are on. The clock is read too, so that they end on time even if a timer is late.
    pub fn is_faulting(&self, stage: &Stage) -> bool {
        let lease = *self.lease.borrow();
        !stage.over.is_cancelled() && Time::now() < lease.faults_end.min(lease.expires)
    }

    /// Whether a request is part of the experiment's `traffic`.
    pub fn covers(&self, source: IpAddr, headers: &HeaderMap) -> bool {
        self.covers_source(source) && has_headers(&self.experiment().traffic.headers, headers)
    }

    pub fn covers_source(&self, source: IpAddr) -> bool {
        self.arming.load().callers.as_ref().is_none_or(|callers| callers.contains(&source))
    }

    /// Whether any traffic may yet be changed.
    pub fn may_fault(&self) -> bool {
        !self.is_over() && !self.experiment().dry_run && self.arming.load().faults().next().is_some()
    }

    pub fn has_expired(&self, session: &str) -> bool {
        self.stage().is_some_and(|stage| self.is_faulting(&stage) && stage.expired.lock().contains_key(session))
    }

    /// Whether the guard of this run, or of one before it, holds a write.
    pub fn is_guarding(&self) -> bool {
        !self.guard.is_empty() || self.previous.load().as_ref().is_some_and(|previous| previous.is_guarding())
    }

    /// The runs before this one whose guards still hold a write.
    pub fn earlier_runs(&self) -> Vec<Arc<Run>> {
        let earlier = std::iter::successors(self.previous.load_full(), |run| run.previous.load_full());
        earlier.filter(|run| !run.guard.is_empty()).collect()
    }

    pub fn empty_guard(&self) {
        self.guard.change(|guard, _| guard.clear());
        if let Some(previous) = self.previous.swap(None) {
            previous.empty_guard();
        }
    }

    fn tidy_guard(&self) {
        self.guard.change(|guard, now| guard.tidy(now));
        if self.earlier_runs().is_empty() {
            self.previous.store(None);
        }
    }

    pub fn renew(&self, lease: Lease) {
        self.lease.send_replace(lease);
        // A stage whose faults had ended, as in a pause, has them again.
        let is_due = |stage: &Stage| stage.over.is_cancelled() && Time::now() < lease.faults_end;
        if self.stage().is_none_or(|stage| Some(stage.index) != lease.stage || is_due(&stage)) {
            self.enter_stage();
        }
    }

    /// Takes another plan of the same run. If that changes the stage's faults, their held calls are let go.
    pub fn amend(&self, plan: &Plan) {
        let earlier = self.arming.swap(Arc::new(Arming::new(plan, &self.tools)));
        let (arming, stages) = (self.arming.load(), [&earlier.experiment.stages, &plan.experiment.stages]);
        if self.stage().is_some_and(|stage| stages[0].get(stage.index) != stages[1].get(stage.index)) {
            self.enter_stage();
        }
        if !earlier.loosening().map(|fault| &fault.settings).eq(arming.loosening().map(|fault| &fault.settings)) {
            self.announce(earlier.loosening().chain(arming.loosening()));
        }
    }

    /// Ends the faults until the next lease. Without the operator, the guard could not stop a retry on another pod.
    pub fn lose_operator(&self) {
        self.lease.send_modify(|lease| lease.faults_end = Time::default());
        self.guard.change(|guard, now| guard.lose_peers(now));
    }

    fn enter_stage(&self) {
        let lease = *self.lease.borrow();
        let Some(index) = lease.stage else { return };
        let is_on = Time::now() < lease.faults_end;
        let faults = self.arming.load().stages.get(index).filter(|_| is_on).cloned().unwrap_or_default();
        let stage = Stage {
            index,
            faults: faults.clone(),
            over: self.over.child_token(),
            expired: Mutex::new(LruCache::new(MAX_EXPIRED_SESSIONS)),
        };
        if !is_on {
            stage.over.cancel();
        }
        self.end_stage(self.stage.swap(Some(Arc::new(stage))));
        self.announce(faults.iter().filter(|fault| fault.traits.edits_lists));
        // The timekeeper looks again, now at this stage.
        self.lease.send_modify(|_| {});
    }

    pub fn end(&self) {
        if !self.is_over() {
            self.end_stage(self.stage.swap(None));
            self.guard.change(|guard, now| guard.run_ended(now));
            self.over.cancel();
            self.announce(self.arming.load().loosening());
            self.recorder.wake();
            tracing::info!(experiment = self.experiment().name, "let go");
        }
    }

    /// Takes in what another pod shared. False if it is a hidden write for which there is no room.
    pub fn learn(&self, fact: Fact) -> bool {
        match fact {
            Fact::HiddenWrite(write) => return self.guard.change(|guard, now| guard.learn(write, now)),
            Fact::Guard { write, event } => {
                self.guard.change(|guard, now| guard.apply(write, event, now));
                for earlier in self.earlier_runs() {
                    earlier.guard.change(|guard, now| guard.apply(write, event, now));
                }
            }
            Fact::Listed { source, tools, .. } => drop(self.tools.learn(source, &tools)),
        }
        true
    }

    pub fn source(&self, address: IpAddr) -> Digest {
        self.plan.key.digest(&[b"source", address.to_string().as_bytes()])
    }

    pub fn note_unread(&self, why: Unread, address: IpAddr) {
        if !self.covers_source(address) {
            return;
        }
        let (mut redirect_status, source) = (self.redirect_status.lock(), self.source(address));
        *redirect_status.unread.entry(why).or_default() += 1;
        let may_hold_calls = !matches!(why, Unread::NotJson | Unread::NotHttp);
        if may_hold_calls
            && !redirect_status.unread_sources.contains(&source)
            && redirect_status.unread_sources.len() < MAX_BLIND_SOURCES
        {
            redirect_status.unread_sources.push(source);
        }
    }

    /// `address` is None for a connection that could not even be accepted.
    pub fn note_turned_away(&self, why: TurnedAway, address: Option<IpAddr>) {
        if address.is_none_or(|address| self.covers_source(address)) {
            *self.redirect_status.lock().turned_away.entry(why).or_default() += 1;
        }
    }

    fn end_stage(&self, stage: Option<Arc<Stage>>) {
        if let Some(stage) = stage.filter(|stage| !stage.over.is_cancelled()) {
            stage.over.cancel();
            self.announce(stage.faults.iter().filter(|fault| fault.traits.edits_lists));
        }
    }

    /// Tells the clients whom these faults concern that the lists which they edit have changed.
    fn announce<'a>(&self, faults: impl Iterator<Item = &'a Arc<Armed>>) {
        let faults: Vec<_> = faults.filter(|_| !self.experiment().dry_run).collect();
        for list in [Method::ListTools, Method::ListPrompts, Method::ListResources] {
            let edits =
                |fault: &&&Arc<Armed>| if fault.loosens { list == Method::ListTools } else { fault.selects(list, "") };
            let faults: Vec<_> = faults.iter().filter(edits).collect();
            if !faults.is_empty() {
                self.sidecar.streams.announce(list, |source, headers| {
                    self.covers(source, headers)
                        && faults.iter().any(|fault| has_headers(&fault.settings.matching.headers, headers))
                });
            }
        }
    }

    /// Ends each stage and the lease on time, whatever has become of the operator.
    async fn keep_time(self: Arc<Self>) {
        let mut renewals = self.lease.subscribe();
        while !self.is_over() {
            let lease = *renewals.borrow_and_update();
            let stage = self.stage().filter(|stage| !stage.over.is_cancelled() && Some(stage.index) == lease.stage);
            tokio::select! {
                biased;
                _ = renewals.changed() => {
                    self.parking.expire();
                    self.tidy_guard();
                }
                () = self.over.cancelled() => {}
                () = sleep(lease.faults_end.remaining()), if stage.is_some() => self.end_stage(stage),
                () = sleep(lease.expires.remaining()) => {
                    tracing::warn!("the plan's lease ran out");
                    self.end();
                }
            }
        }
        self.parking.clear();
        // A retry may still be on its way to the guard.
        while self.is_guarding() {
            sleep(TIDY_EVERY).await;
            self.tidy_guard();
        }
        self.gone.cancel();
        // One of our cursors may be on its way back.
        if self.arming.load().faults().any(|fault| fault.traits.gives_cursors) {
            sleep(self.experiment().retry_window).await;
        }
        self.sidecar.run.compare_and_swap(&Some(self.clone()), None);
    }
}
