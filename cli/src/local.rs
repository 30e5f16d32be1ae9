//! A run on this machine: the same proxies and the same conductor as in a cluster, joined by channels.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{StreamExt, stream::BoxStream};
use mcpfault_analysis::{Ending, Origin, metrics::Exposition, report::Report};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::{
    experiment::Experiment,
    status::{Pods, Status},
    steering::Steering,
};
use mcpfault_protocol::{digest::HashKey, link::Notice, time::Time};
use mcpfault_sidecar::{
    Limits, Sidecar,
    net::{self, Route},
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};

use crate::{
    chat,
    out_dir::Trace,
    talk::Stages,
    view::{Action, Recent, Scene},
};

/// A server, and the socket on which its proxy is to listen.
pub struct Upstream {
    pub name: String,
    pub route: Arc<Route>,
    pub listener: TcpListener,
}

impl Upstream {
    pub async fn bind(name: String, url: &str, listen: SocketAddr) -> anyhow::Result<Upstream> {
        let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        let route = Route::remote(url, listener.local_addr()?).with_context(|| format!("the upstream of {name}"))?;
        Ok(Upstream { name, route: Arc::new(route), listener })
    }
}

pub struct LocalRun {
    conductor: Arc<Mutex<Conductor>>,
    sidecars: Vec<Arc<Sidecar>>,
    notices: futures::stream::SelectAll<BoxStream<'static, (SidecarId, Notice)>>,
    listening: JoinSet<()>,
    trace: Option<Trace>,
    /// Kept only while the live view is on.
    recent: Option<Recent>,
    prometheus: Option<(reqwest::Client, String)>,
    /// The queries that are with Prometheus, by their check.
    queries: JoinSet<(String, Result<String, String>)>,
}

impl LocalRun {
    /// Returns once the first stage is on at every proxy.
    pub async fn start(
        experiment: Experiment,
        upstreams: Vec<Upstream>,
        trace: Option<Trace>,
    ) -> anyhow::Result<LocalRun> {
        net::raise_file_limit();
        let mut key = HashKey([0; 16]);
        getrandom::fill(&mut key.0)?;
        let mut conductor = Conductor::new("local".into(), Arc::new(experiment), key);
        if trace.is_some() {
            conductor.analysis_mut().keep_trace();
        }
        let mut run = LocalRun {
            conductor: Arc::new(conductor.into()),
            sidecars: Vec::new(),
            notices: Default::default(),
            listening: JoinSet::new(),
            trace,
            recent: None,
            prometheus: None,
            queries: JoinSet::new(),
        };
        let (mut listeners, count) = (Vec::new(), upstreams.len() as u32);
        run.conductor.lock().analysis_mut().pods =
            Pods { selected: count, attached: count, faulty: count, ..Pods::default() };
        for (i, Upstream { name, route, listener }) in upstreams.into_iter().enumerate() {
            let (id, sidecar) = (SidecarId(i as u64), Sidecar::new(Limits::USUAL));
            let mut notices = sidecar.connect();
            run.notices.push(
                futures::stream::poll_fn(move |cx| notices.poll_recv(cx)).map(move |notice| (id, notice)).boxed(),
            );
            run.conductor.lock().join(id, Origin { server: name, pod: "local".into() }, None, Time::now());
            run.sidecars.push(sidecar.clone());
            listeners.push(net::serve(sidecar, listener, Box::new(move |_| Some(route.clone()))));
        }
        while !run.conductor.lock().is_ready() {
            run.step().await;
        }
        run.conductor.lock().start(Time::now());
        run.deliver();
        listeners.into_iter().for_each(|listener| drop(run.listening.spawn(listener)));
        Ok(run)
    }

    pub fn report(&self) -> Report {
        self.conductor.lock().analysis().report()
    }

    pub fn query(&mut self, prometheus: &reqwest::Url) -> anyhow::Result<()> {
        let http = reqwest::Client::builder().timeout(Duration::from_secs(5)).build()?;
        self.prometheus = Some((http, format!("{}/api/v1/query", prometheus.as_str().trim_end_matches('/'))));
        Ok(())
    }

    /// From now on, scenes show the latest calls.
    pub fn keep_recent(&mut self) {
        self.recent = Some(Recent::default());
        self.conductor.lock().analysis_mut().keep_trace();
    }

    pub fn scene(&self) -> Scene {
        let mut status = Status::default();
        self.report().update(&mut status, Time::now());
        Scene {
            experiment: self.conductor.lock().experiment().clone(),
            status,
            recent: self.recent.clone().unwrap_or_default(),
            notes: Vec::new(),
        }
    }

    pub fn steer(&self, action: Action) {
        let (mut conductor, now) = (self.conductor.lock(), Time::now());
        let experiment = conductor.experiment().clone();
        match action {
            Action::Pause(paused) => conductor.pause(paused, now),
            Action::Next => conductor
                .stage_number()
                .into_iter()
                .for_each(|stage| conductor.leave_stage(&experiment.stages[stage].name, now)),
            Action::Toggle(fault, on) => {
                conductor.edit(&Steering { toggles: [(fault, on)].into(), ..Steering::default() }.toggled(experiment))
            }
            Action::Abort(why) => conductor.end(Ending::Aborted(why), now),
        }
        drop(conductor);
        self.deliver();
    }

    pub fn metrics(&self) -> impl Fn() -> String + use<> {
        let conductor = self.conductor.clone();
        move || {
            let mut exposition = Exposition::new("mcpfault_");
            exposition.add_run(conductor.lock().analysis());
            exposition.into_text()
        }
    }

    pub fn stages(&self) -> LocalStages {
        LocalStages(self.conductor.clone(), self.sidecars.clone())
    }

    /// Keeps the run going until its last stage is over. It may be dropped and called again.
    pub async fn until_over(&mut self) {
        while !self.conductor.lock().has_ended() {
            self.step().await;
        }
    }

    /// Ends the run, unless it is over, and waits for the verdict. The proxies go on relaying.
    pub async fn finish(&mut self, ending: Ending) -> anyhow::Result<Report> {
        self.conductor.lock().end(ending, Time::now());
        while !self.conductor.lock().is_finished() {
            self.step().await;
        }
        let facts = self.conductor.lock().analysis().facts();
        self.trace.take().map_or(Ok(()), |trace| trace.finish(facts)).map(|()| self.report())
    }

    /// Takes no new connection, and waits at most `patience` for the calls in flight.
    pub async fn drain(mut self, patience: Duration) {
        self.listening.shutdown().await;
        drop(
            tokio::time::timeout(
                patience,
                futures::future::join_all(self.sidecars.iter().map(|sidecar| sidecar.drain())),
            )
            .await,
        );
    }

    async fn step(&mut self) {
        self.deliver();
        let next_tick = self.conductor.lock().next_tick();
        let notice = tokio::time::timeout(next_tick.remaining(), self.notices.next()).await.ok().flatten();
        let (mut conductor, now) = (self.conductor.lock(), Time::now());
        // Before the tick, or a sidecar would seem silent whose batch has only been waiting for this thread.
        if let Some((id, notice)) = notice {
            conductor.receive(id, notice, now);
        }
        conductor.tick(now);
        let lines = conductor.analysis_mut().take_trace();
        self.recent.iter_mut().for_each(|recent| recent.add(&lines));
        if let Some(trace) = &mut self.trace {
            trace.add(lines);
        }
        while let Some(Ok((check, answer))) = self.queries.try_join_next() {
            conductor.take_reading(&check, answer, now);
        }
        for (check, query) in conductor.take_queries(now) {
            let request = self.prometheus.as_ref().map(|(http, url)| http.get(url).query(&[("query", query)]));
            let ask = async { chat::post(request.context("no --prometheus was given")?).await };
            self.queries.spawn(async {
                (check, ask.await.map(|answer| answer.to_string()).map_err(|error| format!("{error:#}")))
            });
        }
        drop(conductor);
        self.deliver();
    }

    fn deliver(&self) {
        deliver(&self.conductor, &self.sidecars);
    }
}

fn deliver(conductor: &Mutex<Conductor>, sidecars: &[Arc<Sidecar>]) {
    let orders = conductor.lock().take_orders();
    for (SidecarId(i), order) in orders {
        sidecars[i as usize].obey(order);
    }
}

pub struct LocalStages(Arc<Mutex<Conductor>>, Vec<Arc<Sidecar>>);

impl Stages for LocalStages {
    async fn reach(&self, stage: usize) -> anyhow::Result<bool> {
        loop {
            let now = self.0.lock().stage_number();
            match now {
                Some(now) if now < stage => tokio::time::sleep(Duration::from_millis(20)).await,
                now => return Ok(now == Some(stage)),
            }
        }
    }

    async fn leave(&self, stage: &str) -> anyhow::Result<()> {
        // The last stage is left by ending the run, as one whose agent has finished.
        if !self.0.lock().is_in_last_stage() {
            self.0.lock().leave_stage(stage, Time::now());
            deliver(&self.0, &self.1);
        }
        Ok(())
    }
}
