//! One local run, from its first stage to its verdict.

use std::{io, sync::Arc, time::Duration};

use mcpfault_analysis::{Analysis, RecordOrigin, RunEnding, metrics::Exposition, replies::SpanOptions, report::Report};
use mcpfault_conductor::{
    Conductor, SidecarId, SteeringAction,
    driver::{Driver, Links, PrometheusClient, SharedConductor},
};
use mcpfault_crds::{experiment::Experiment, status::Pods, steering::Steering};
use mcpfault_protocol::{
    digest::HashKey,
    link::{Fact, Order},
    time::Time,
};
use mcpfault_proxy::stdio::{EndedBy, Pipes};
use tokio::{net::TcpListener, sync::mpsc, task::JoinHandle};

use crate::{
    run::{
        guard_file::GuardedWrites,
        proxies::{self, Proxies},
        recent::RecentCalls,
        span_inbox::SpanInbox,
        trace_file::TraceFile,
    },
    secrets,
    servers::upstream::Upstream,
};

const STAGE_POLL: Duration = Duration::from_millis(20);

pub struct LocalRun {
    driver: Driver,
    proxies: Proxies,
    /// The experiment as the user wrote it, without the faults that steering has toggled.
    as_written: Experiment,
    /// What the annotations would say in a cluster.
    steering: Steering,
    /// The names of the stages that a [`LocalStages`] has asked to leave.
    stages_to_leave: mpsc::UnboundedReceiver<String>,
    stages: LocalStages,
    trace: Option<TraceFile>,
    /// Kept only while the live view is on.
    recent: Option<RecentCalls>,
    key: HashKey,
}

impl LocalRun {
    /// Returns once the first stage is on at every proxy.
    pub async fn start(
        experiment: Experiment,
        upstreams: &[Upstream],
        prometheus: Option<PrometheusClient>,
    ) -> anyhow::Result<LocalRun> {
        LocalRun::start_guarding(None, experiment, upstreams, prometheus).await
    }

    /// Like [`Self::start`], but the run also guards the writes that an earlier run hid.
    pub async fn start_guarding(
        earlier: Option<GuardedWrites>,
        mut experiment: Experiment,
        upstreams: &[Upstream],
        prometheus: Option<PrometheusClient>,
    ) -> anyhow::Result<LocalRun> {
        experiment.sees_a_model = upstreams.iter().any(|upstream| upstream.maker.is_some());
        let earlier = match earlier {
            Some(earlier) => earlier,
            None => nothing_guarded(&experiment)?,
        };
        let conductor = new_conductor(&experiment, upstreams, earlier.key);
        let driver =
            Driver::new(conductor, prometheus.unwrap_or_else(|| PrometheusClient::absent("no --prometheus was given")));
        let (leave, stages_to_leave) = mpsc::unbounded_channel();
        let mut run = LocalRun {
            stages: LocalStages { conductor: driver.conductor().clone(), leave },
            driver,
            proxies: Proxies::new(upstreams.len()),
            as_written: experiment,
            steering: Steering::default(),
            stages_to_leave,
            trace: None,
            recent: None,
            key: earlier.key,
        };
        while !run.conductor().lock().is_ready() {
            run.step().await;
        }
        run.conductor().lock().start(Time::now());
        while run.conductor().lock().awaits_first_reading() {
            run.step().await;
        }
        run.driver.send_orders(&mut run.proxies);
        for write in earlier.writes {
            run.proxies.send(SidecarId(0), Order::Learn { id: 0, fact: Fact::HiddenWrite(write) });
        }
        run.proxies.listen(upstreams)?;
        Ok(run)
    }

    /// Call this before the run is first polled, or else after [`Self::buffer_trace`]. Otherwise lines are lost.
    pub fn write_trace_to(&mut self, trace: TraceFile) {
        self.trace = Some(trace);
        self.buffer_trace();
        self.flush_lines();
    }

    /// Keeps the trace's lines until there is a file for them.
    pub fn buffer_trace(&mut self) {
        self.conductor().lock().analysis_mut().keep_trace();
    }

    pub fn has_buffered_lines(&self) -> bool {
        self.conductor().lock().analysis().has_lines_to_take()
    }

    /// Has the inbox deliver its spans to this run. Call this before the run is first polled.
    pub fn take_spans_from(&mut self, inbox: &SpanInbox, listening: SpanOptions) {
        self.conductor().lock().listen_for_spans(listening);
        inbox.deliver_to(self.conductor().clone());
    }

    /// Has the requests to a model give the bill, and perhaps the replies. Call this before the run is first polled.
    pub fn listen_to_models(&mut self, judges_replies: bool) {
        if self.as_written.sees_a_model {
            self.conductor().lock().listen_to_models(judges_replies);
        }
    }

    /// Lends out the run's analysis, so that the caller can give it the agent's replies.
    pub fn with_analysis<T>(&self, act: impl FnOnce(&mut Analysis) -> T) -> T {
        act(self.conductor().lock().analysis_mut())
    }

    /// Relays between the pipes of an [`Upstream::wrapped`] server. The task ends with the server's output.
    pub fn serve_pipes(&self, pipes: Pipes) -> io::Result<JoinHandle<EndedBy>> {
        self.proxies.serve_pipes(pipes)
    }

    /// The writes that it has hidden and still guards, for a later run to take on.
    pub fn guarded(&self) -> GuardedWrites {
        let now = Time::now();
        GuardedWrites::new(self.key, self.conductor().lock().hidden_writes(now), self.as_written.retry_window, now)
    }

    pub fn seed(&self) -> u64 {
        self.as_written.seed
    }

    /// The key that the values in the trace are hashed with.
    pub fn key(&self) -> HashKey {
        self.key
    }

    pub fn report(&self) -> Report {
        self.conductor().lock().analysis().report()
    }

    /// The experiment as it is running, with the faults that steering has toggled.
    pub fn experiment(&self) -> Experiment {
        self.conductor().lock().experiment().clone()
    }

    /// From now on, [`Self::recent`] has the latest calls.
    pub fn keep_recent(&mut self) {
        self.recent = Some(RecentCalls::default());
        self.conductor().lock().analysis_mut().keep_trace();
    }

    pub fn recent(&self) -> RecentCalls {
        self.recent.clone().unwrap_or_default()
    }

    pub fn steer(&mut self, action: SteeringAction) {
        match action {
            SteeringAction::Pause => self.steering.paused = true,
            SteeringAction::Resume => self.steering.paused = false,
            SteeringAction::Next => {
                let stage = self.conductor().lock().stage_index();
                self.steering.next = stage.map(|stage| self.as_written.stages[stage].name.clone());
            }
            SteeringAction::Toggle { fault, on } => {
                self.steering.toggles.insert(fault, on);
            }
            SteeringAction::Abort { reason } => self.steering.abort = Some(reason),
        }
        self.conductor().lock().steer(self.as_written.clone(), &self.steering, Time::now());
        self.driver.send_orders(&mut self.proxies);
    }

    pub fn serve_metrics(&self, listener: TcpListener) {
        let conductor = self.conductor().clone();
        proxies::serve_metrics(listener, move || {
            let mut exposition = Exposition::new("mcpfault_");
            exposition.add_run(conductor.lock().analysis());
            secrets::hide(&exposition.into_text()).into()
        });
    }

    pub fn stages(&self) -> LocalStages {
        self.stages.clone()
    }

    /// Keeps the run going until its last stage is over. It may be dropped and called again.
    pub async fn until_over(&mut self) {
        while !self.conductor().lock().has_ended() {
            self.step().await;
        }
    }

    /// Ends the run, unless it is over, and waits for the verdict. The proxies go on relaying.
    pub async fn finish(&mut self, ending: RunEnding) -> Report {
        self.conductor().lock().end(ending, Time::now());
        while !self.conductor().lock().is_finished() {
            self.step().await;
        }
        self.report()
    }

    /// Completes the trace of a finished run. Fails if any of it could not be written.
    pub fn close_trace(&mut self) -> anyhow::Result<()> {
        let Some(trace) = self.trace.take() else { return Ok(()) };
        trace.finish(self.conductor().lock().analysis().facts())
    }

    /// Takes no new connection, and waits at most this long for the calls in flight.
    pub async fn drain(&mut self, longest: Duration) {
        self.proxies.drain(longest).await;
    }

    fn conductor(&self) -> &SharedConductor {
        self.driver.conductor()
    }

    async fn step(&mut self) {
        tokio::select! {
            () = self.driver.step(&mut self.proxies) => {}
            Some(stage) = self.stages_to_leave.recv() => self.conductor().lock().leave_stage(&stage, Time::now()),
        }
        self.driver.send_orders(&mut self.proxies);
        if self.trace.is_some() || self.recent.is_some() {
            self.flush_lines();
        }
    }

    fn flush_lines(&mut self) {
        let lines = self.conductor().lock().analysis_mut().take_trace();
        if let Some(recent) = &mut self.recent {
            recent.add(&lines);
        }
        if let Some(trace) = &mut self.trace {
            trace.add(lines);
        }
    }
}

/// The starting point of a run with no predecessor: no writes, and a new hash key.
fn nothing_guarded(experiment: &Experiment) -> anyhow::Result<GuardedWrites> {
    let mut key = HashKey([0; 16]);
    getrandom::fill(&mut key.0)?;
    Ok(GuardedWrites::new(key, Vec::new(), experiment.retry_window, Time::now()))
}

/// A conductor that each upstream's proxy has joined.
fn new_conductor(experiment: &Experiment, upstreams: &[Upstream], key: HashKey) -> Conductor {
    let mut conductor = Conductor::new("local".into(), Arc::new(experiment.clone()), key);
    let count = upstreams.len() as u32;
    conductor.analysis_mut().pods = Pods { selected: count, attached: count, faulty: count, ..Pods::default() };
    for (id, upstream) in (0..).map(SidecarId).zip(upstreams) {
        if let Some(maker) = upstream.maker {
            let advice = format!("the agent's client must take its base URL from {}", maker.variable);
            conductor.analysis_mut().add_model_api(&upstream.name, advice);
        }
        conductor.join(id, RecordOrigin { server: upstream.name.clone(), pod: "local".into() }, None, Time::now());
    }
    conductor
}

/// Follows a run's stages, and moves them on, while something else waits in [`LocalRun::until_over`].
#[derive(Clone)]
pub struct LocalStages {
    conductor: SharedConductor,
    leave: mpsc::UnboundedSender<String>,
}

impl LocalStages {
    /// Waits until this stage is on. False if the run is past it.
    pub async fn until_in(&self, stage: usize) -> bool {
        loop {
            let running = self.conductor.lock().stage_index();
            match running {
                Some(earlier) if earlier < stage => tokio::time::sleep(STAGE_POLL).await,
                _ => return running == Some(stage),
            }
        }
    }

    /// Whether a fault has hit a call, and no call is going to get an answer.
    pub fn owes_nothing_after_a_fault(&self) -> bool {
        self.conductor.lock().analysis().owes_nothing_after_a_fault()
    }

    /// Ends this stage, unless it is the last. The caller ends that one by finishing the run.
    pub fn move_on_from(&self, stage: &str) {
        if !self.conductor.lock().is_in_last_stage() {
            // A run that is gone has left every stage.
            self.leave.send(stage.into()).ok();
        }
    }
}
