//! Takes one experiment's records in the order of time, and keeps its tallies and checks up to date.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use mcpfault_crds::{
    experiment::Experiment,
    status::{Pods, Totals},
};
use mcpfault_protocol::{
    link::{ListedTool, Page, TurnedAwayReason, UnreadReason},
    record::{Answer, Call, CallEvent, Record},
    time::Time,
};
use rustc_hash::FxHashMap;

use crate::{
    account::Accounts,
    blind_spots::{BlindSpot, Blindness},
    checks::RunningCheck,
    exposures::Exposures,
    finding::{EpisodeEnd, Finding, ObservedCall, RecordOrigin, Shortfall},
    hit_requests::HitRequests,
    names::{self, NamesInCalls, ToolLists},
    replies::Replies,
    requests::Requests,
    run::{RunEnding, RunState},
    tasks::Tasks,
    trace::TraceLine,
};

/// One run's analysis. Records go in through [`Analysis::record`], and [`Analysis::report`] says what they mean so far.
pub struct Analysis {
    /// Set by whoever runs the sidecars.
    pub pods: Pods,
    pub(crate) run: RunState,
    pub(crate) checks: Vec<RunningCheck>,
    /// The same checks for each agent that a fault names, told only of that agent's calls.
    pub(crate) agent_checks: BTreeMap<String, Vec<RunningCheck>>,
    pub(crate) hit_requests: HitRequests,
    pub(crate) finished: bool,
    pub(crate) lost_records: u64,
    pub(crate) unread: BTreeMap<UnreadReason, u64>,
    /// Connections that never got as far as a call. A server that was down is in it even if none was counted.
    pub(crate) turned_away: BTreeMap<TurnedAwayReason, u64>,
    /// Requests that were relayed unread while the guard held a write.
    pub(crate) unguarded: u64,
    pub(crate) exposures: Exposures,
    /// What an earlier operator had counted, of calls whose records this one never got.
    pub(crate) carried: Totals,
    pub(crate) requests: Requests,
    pub(crate) accounts: Accounts,
    pub(crate) tasks: Tasks,
    pub(crate) replies: Replies,

    pub(crate) lists: ToolLists,
    names_in_calls: NamesInCalls,
    /// Whether `lists`, `names_in_calls` or the experiment has changed since `run.unknown_names` was worked out.
    has_new_names: bool,
    /// The `seq` of each call in flight, by the sidecar's id for it.
    pub(crate) in_flight: FxHashMap<Arc<RecordOrigin>, FxHashMap<u64, u64>>,
    pub(crate) last_seq: u64,
    trace: Option<Vec<TraceLine>>,
    /// When this analysis went on from a checkpoint, if it did.
    pub(crate) resumed_at: Time,
    /// The calls from before then that faults hit.
    pub(crate) earlier_hits: Vec<EarlierHit>,
}

/// A call that faults hit, and its answer, which names them.
pub struct EarlierHit {
    pub call: Arc<Call>,
    pub answer: Arc<Answer>,
}

impl Analysis {
    pub fn new(experiment: Arc<Experiment>) -> Analysis {
        let checks = || experiment.checks.iter().map(RunningCheck::new);
        let of_agent = |agent: &String| (agent.clone(), checks().map(|check| check.for_agent(agent)).collect());
        Analysis {
            checks: checks().collect(),
            agent_checks: experiment.named_agents().into_iter().map(of_agent).collect(),
            hit_requests: HitRequests::default(),
            requests: Requests::new(experiment.clone()),
            accounts: Accounts::new(experiment.clone()),
            tasks: Tasks::new(experiment.retry_window),
            replies: Replies::new(&experiment),

            run: RunState::new(experiment),
            pods: Pods::default(),
            finished: false,
            lost_records: 0,
            unread: BTreeMap::new(),
            turned_away: BTreeMap::new(),
            unguarded: 0,
            exposures: Exposures::default(),
            carried: Totals::default(),
            lists: ToolLists::default(),
            names_in_calls: NamesInCalls::default(),
            has_new_names: true,
            in_flight: FxHashMap::default(),
            last_seq: 0,
            trace: None,
            resumed_at: Time::default(),
            earlier_hits: Vec::new(),
        }
    }

    /// Follows at most this many failed requests at once, and as many lost writes.
    pub fn with_capacity(mut self, failed: usize) -> Analysis {
        self.requests.most_failed = failed;
        self.accounts.capacity = failed;
        self.run.reactions.capacity = failed;
        self.tasks.capacity = failed;
        self
    }

    /// From now on, keeps a line for each answered call until [`Self::take_trace`] takes it.
    pub fn keep_trace(&mut self) {
        self.trace.get_or_insert_default();
    }

    /// Whether a fault has hit a call, and each call in flight is one whose answer a fault keeps from the agent.
    pub fn owes_nothing_after_a_fault(&self) -> bool {
        let seqs = self.in_flight.values().flat_map(|calls| calls.values());
        let open = Vec::from_iter(seqs.filter_map(|seq| self.requests.in_flight(*seq)));
        let has_had_a_fault = !open.is_empty() || self.run.tallies.sum(|tally| tally.calls_hit) > 0;
        has_had_a_fault && open.iter().all(|observed| !observed.call.lost_to.is_empty())
    }

    pub fn has_lines_to_take(&self) -> bool {
        self.trace.as_ref().is_some_and(|lines| !lines.is_empty())
    }

    pub fn take_trace(&mut self) -> Vec<TraceLine> {
        self.trace.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Takes in an edit of the faults. One that was on in a stage that has been reached stays on record as having been so.
    pub fn amend(&mut self, edited: &Experiment) {
        let mut experiment = Experiment::clone(&self.run.experiment);
        let reached = self.run.stage_starts.len();
        let stages = experiment.stages.iter_mut().zip(&edited.stages).enumerate();
        for (index, (stage, edited)) in stages.skip(reached.saturating_sub(1)) {
            let earlier = std::mem::replace(&mut stage.faults, edited.faults.clone());
            for was_on in earlier.into_iter().filter(|fault| fault.enabled && index < reached) {
                match stage.faults.iter_mut().find(|fault| fault.name == was_on.name) {
                    Some(fault) => fault.enabled = true,
                    None => stage.faults.push(was_on),
                }
            }
        }
        self.run.edited |= experiment != *self.run.experiment;
        self.run.experiment = Arc::new(experiment);
        self.run.tallies.experiment = self.run.experiment.clone();
        self.has_new_names = true;
    }

    pub fn add_server(&mut self, server: &str) {
        self.lists.0.entry(server.into()).or_default();
        self.has_new_names = true;
    }

    pub fn add_list(&mut self, server: &str, tools: &[ListedTool], page: Page) {
        let list = self.lists.0.entry(server.into()).or_default();
        list.add(tools, page, |tool| names::names_arguments_of(&self.run.experiment, tool));
        for tool in &list.writers {
            self.replies.add_writer(tool, &self.run.experiment);
        }
        self.has_new_names = true;
    }

    /// The names of the tools that servers have listed, or been called for.
    pub fn known_tools(&self) -> impl Iterator<Item = &String> {
        let listed = self.lists.0.values().flat_map(|list| &list.tools);
        listed.chain(self.names_in_calls.tools.values().flat_map(BTreeMap::keys))
    }

    /// This is too slow to be part of `advance`, which runs for every record.
    pub fn look_for_unknown_names(&mut self) {
        if !self.run.stage_starts.is_empty() && std::mem::take(&mut self.has_new_names) {
            self.run.unknown_names = names::unknown_names(&self.run.experiment, &self.lists, &self.names_in_calls);
        }
    }

    pub fn enter_stage(&mut self, stage: usize, at: Time) {
        self.run.stage_starts.resize(stage + 1, at);
    }

    pub fn record(&mut self, origin: &Arc<RecordOrigin>, record: Record) {
        self.advance(record.at);
        match record.event {
            CallEvent::Call(call) if self.is_over() && !call.late_commit => {}
            CallEvent::Call(mut call) => {
                self.last_seq += 1;
                if call.is_to_a_model() {
                    self.tasks.place_request(self.last_seq, Arc::make_mut(&mut call), self.run.now);
                }
                self.in_flight.entry(origin.clone()).or_default().insert(record.id, self.last_seq);
                self.requests.begin(self.last_seq, self.run.now, origin.clone(), call);
            }
            CallEvent::Answer(answer) => {
                if let Some(seq) = self.in_flight.get_mut(origin).and_then(|calls| calls.remove(&record.id)) {
                    self.answer(seq, answer);
                }
            }
        }
        self.dispatch();
    }

    /// Makes the next call that is recorded take this `seq`.
    pub(crate) fn set_next_seq(&mut self, seq: u64) {
        self.last_seq = seq.saturating_sub(1);
    }

    /// Says that every record from before `now` is in.
    pub fn advance(&mut self, now: Time) {
        self.run.now = self.run.now.max(now);
        let until = self.run.ending.as_ref().map_or(self.run.now, |(ended, _)| self.run.now.min(*ended));
        self.requests.advance(until);
        self.accounts.advance(until);
        self.tasks.advance(until);
        self.run.reactions.advance(until);
        let forgotten_requests = std::mem::take(&mut self.requests.forgotten);
        let forgotten_accounts = std::mem::take(&mut self.accounts.forgotten);
        let forgotten = forgotten_requests.max(forgotten_accounts);
        self.lose_records(forgotten, self.run.now, self.run.now);
        self.dispatch();
    }

    pub fn add_blind_spot(&mut self, spot: BlindSpot) {
        self.run.blind_spots.add(spot);
    }

    pub fn lose_records(&mut self, count: u64, from: Time, until: Time) {
        if count > 0 {
            self.lost_records += count;
            self.add_blind_spot(BlindSpot { why: Blindness::LostRecords, source: None, from, until });
        }
    }

    /// Says that connections were turned away between these times: `count` of them, or some that nobody counted.
    pub fn count_turned_away(&mut self, why: TurnedAwayReason, count: u64, from: Time, until: Time) {
        *self.turned_away.entry(why).or_default() += count;
        self.add_blind_spot(BlindSpot { why: Blindness::TurnedAway, source: None, from, until });
    }

    /// Gives up on the calls that a sidecar had in flight, since their answers will never be reported.
    pub fn abandon(&mut self, origin: &RecordOrigin) -> u64 {
        let mut open: Vec<u64> = self.in_flight.remove(origin).into_iter().flat_map(HashMap::into_values).collect();
        open.sort_unstable();
        for seq in &open {
            let faults = self.requests.held_by(*seq);
            self.answer(*seq, Answer { executed: faults.is_empty(), faults, unread: true, ..Answer::default() }.into());
        }
        self.dispatch();
        open.len() as u64
    }

    /// Calls that begin from `at` on are no part of the run. Answers to earlier ones still are.
    pub fn end(&mut self, at: Time, ending: RunEnding) {
        self.run.ending.get_or_insert((at, ending));
    }

    /// Says that the run has ended and all of its records are in.
    pub fn finish(&mut self) {
        let Some((ended, ending)) = self.run.ending.clone() else { return };
        self.advance(ended);
        let mut origins: Vec<_> = self.in_flight.keys().cloned().collect();
        origins.sort_by(|a, b| (&a.server, &a.pod).cmp(&(&b.server, &b.pod)));
        for origin in origins {
            self.abandon(&origin);
        }
        let agent_gone = matches!(ending, RunEnding::CommandExited(_));
        let cut_short_at = if agent_gone { None } else { Some(ended) };
        self.tasks.finish(!agent_gone);
        self.dispatch();
        self.accounts.finish(cut_short_at);
        self.dispatch();
        if agent_gone {
            self.run.reactions.agent_exited();
        }
        self.look_for_unknown_names();
        self.run.tallies.finish();
        self.replies.finish(&self.run);
        self.finished = true;
    }

    fn is_over(&self) -> bool {
        self.run.ending.as_ref().is_some_and(|(ended, _)| self.run.now >= *ended)
    }

    fn answer(&mut self, seq: u64, answer: Arc<Answer>) {
        let observed = self.requests.answer(seq, self.run.now, answer.clone(), self.is_over());
        if let (Some(trace), Some(observed)) = (&mut self.trace, observed) {
            trace.push(TraceLine {
                seq,
                time: observed.began.into(),
                server: observed.origin.server.clone(),
                pod: observed.origin.pod.clone(),
                retry_of: observed.retry_of,
                task: self.tasks.task_of(seq),
                duration_ms: (self.run.now - observed.began).as_micros() as f64 / 1000.0,
                call: observed.call.to_store(),
                answer: answer.to_store(),
                run: None,
            });
        }
    }

    pub(crate) fn dispatch(&mut self) {
        self.notify_of_account_findings();
        self.requests.findings.append(&mut self.tasks.findings);
        while !self.requests.findings.is_empty() {
            let mut findings = std::mem::take(&mut self.requests.findings);
            for mut finding in findings.drain(..) {
                self.accounts.observe(&mut finding);
                if let Finding::Answered { observed, answer, .. } = &finding {
                    self.note_answer(observed, answer);
                }
                self.notify_observers(&finding);
                self.notify_of_account_findings();
            }
            // The emptied vector goes back, so that its allocation is reused.
            self.requests.findings = findings;
            self.requests.findings.append(&mut self.tasks.findings);
            for (request, at) in std::mem::take(&mut self.accounts.moved_on) {
                self.requests.move_on_from(request, at);
            }
        }
    }

    fn notify_of_account_findings(&mut self) {
        for mut finding in std::mem::take(&mut self.accounts.findings) {
            self.allow_for_unseen_calls(&mut finding);
            self.notify_observers(&finding);
        }
    }

    fn note_answer(&mut self, observed: &ObservedCall, answer: &Arc<Answer>) {
        self.exposures.note_call(observed, answer);
        // A stored run's facts have those of its own requests.
        if let Some(why) = answer.model_answer.as_ref().and_then(|answer| answer.unread)
            && self.replies.listens_to_a_model()
        {
            self.count_unread(why, 1);
        }
        self.has_new_names |= self.names_in_calls.add(&observed.origin.server, &observed.call, answer);
        if observed.began < self.resumed_at && !answer.faults.is_empty() {
            self.earlier_hits.push(EarlierHit { call: observed.call.clone(), answer: answer.clone() });
        }
        if observed.call.writes == Some(true) {
            self.replies.add_writer(&observed.call.tool, &self.run.experiment);
        }
    }

    /// An episode is not unrecovered if the retry or the look that recovered it may have gone unseen.
    fn allow_for_unseen_calls(&self, finding: &mut Finding) {
        let Finding::EpisodeEnded(opened, end) = finding else { return };
        let rests_on_an_absence = *end == EpisodeEnd::Unrecovered(Shortfall::NoCleanAnswer);
        let blindness =
            self.run.blind_spots.between(Some(opened.observed.call.source), opened.observed.began, self.run.now);
        if rests_on_an_absence && let Some(blindness) = blindness {
            *end = EpisodeEnd::Unseen(blindness);
        }
    }

    fn notify_observers(&mut self, finding: &Finding) {
        self.run.notes.observe(finding);
        self.run.reactions.observe(finding, &self.run.experiment);
        self.run.tallies.observe(finding, self.run.stages_over);
        self.tasks.observe(finding, self.run.now);
        self.replies.observe(finding, &self.run);
        self.hit_requests.observe(finding, &self.run.experiment, self.run.now);
        let concerned = self.agent_checks.iter_mut().filter(|(agent, _)| finding.concerns(agent));
        for check in self.checks.iter_mut().chain(concerned.flat_map(|(_, checks)| checks)) {
            check.observe(finding, &self.run, self.replies.closed_summary());
        }
    }
}
