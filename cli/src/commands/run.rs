//! `mcpfault run`

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures::future::OptionFuture;
use mcpfault_analysis::Ending;
use mcpfault_crds::{
    file::{Manifest, Venue},
    status::Status,
};
use mcpfault_driver::Prometheus;
use mcpfault_local::{Child, Interrupts, LocalRun, Streams, TraceFile};
use mcpfault_protocol::time::Time;
use tokio::{net::TcpListener, time::interval};

use crate::{
    Output,
    experiment_file::ExperimentFile,
    out_dir, reproduce,
    terminal::tell,
    view::{self, Key, Progress, Scene, Screen},
};

/// How long calls in flight may take once the run is over.
const DRAIN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(mut_arg("upstream", |upstream| upstream.required(true)))]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    #[command(flatten)]
    proxy: ProxyArguments,
    /// Write report.json, report.html, junit.xml and trace.jsonl to this directory.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Give lines of progress in place of the live view, and leave the terminal to the command.
    #[arg(long)]
    plain: bool,
    /// The agent. It gets the proxy's URL as MCPFAULT_URL, and each upstream's as MCPFAULT_URL_<NAME>. The run ends when it
    /// does, and fails if it fails.
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Default, clap::Args)]
pub struct ProxyArguments {
    /// Which experiment, if the file holds several.
    #[arg(long)]
    name: Option<String>,
    /// An MCP server to stand in front of. With no NAME it takes that of the target in the same place.
    #[arg(long, value_name = "[NAME=]URL")]
    pub upstream: Vec<String>,
    /// Where to listen, once for each upstream in order. Default: 127.0.0.1:17410 if it is free, else any port.
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Vec<SocketAddr>,
    /// Serve Prometheus metrics here.
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// The Prometheus that `prometheus` checks query.
    #[arg(long, value_name = "URL")]
    prometheus: Option<reqwest::Url>,
    /// Use this seed in place of the file's, to hit the same calls as an earlier run.
    #[arg(long)]
    seed: Option<u64>,
    #[arg(skip)]
    unattended: bool,
}

/// `HOST:PORT`, or only a port for loopback.
fn address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text
        .trim_start_matches("localhost")
        .trim_start_matches(':')
        .parse()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or(text.parse()).map_err(|_| "must be an address such as 127.0.0.1:9000".into())
}

pub async fn run(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let mut interrupts = Interrupts::new()?;
    let manifest = arguments.proxy.manifest(&arguments.file)?;
    let trace = arguments.out.as_deref().map(out_dir::start_trace).transpose()?;
    let (mut run, environment) = arguments.proxy.start(manifest, trace, arguments.command.is_empty()).await?;
    let live = !arguments.plain && output == Output::Text && view::is_possible();
    let printed = live.then(tempfile::NamedTempFile::new).transpose()?;
    let streams = match &printed {
        Some(file) => Streams::Into(file.as_file().try_clone()?),
        None => output.streams(),
    };
    let command = mcpfault_local::command(&arguments.command, &environment);
    let mut child = (!arguments.command.is_empty()).then(|| streams.spawn(command)).transpose()?;
    let mut ticks = interval(view::DRAW_EVERY);
    let mut progress = Progress::default();
    let mut screen = live.then(Screen::open).transpose()?;
    if live {
        run.keep_recent();
    }
    // With no command, an interrupt is how a person says that they have finished.
    let interrupted = if child.is_some() { Ending::Aborted("interrupted".into()) } else { Ending::Completed };
    let ending = loop {
        tokio::select! {
            biased;
            _ = interrupts.next() => break interrupted,
            Some(status) = OptionFuture::from(child.as_mut().map(Child::wait)) => {
                break Ending::CommandExited((!status.success()).then(|| status.to_string()));
            }
            Some(key) = OptionFuture::from(screen.as_mut().map(Screen::key)) => match key {
                Key::Quit => break interrupted,
                Key::Steer(action) => run.steer(action),
            },
            _ = ticks.tick() => match (&mut screen, &printed) {
                (Some(screen), Some(printed)) => screen.draw(scene(&run, notes(&environment, printed.as_file()))),
                _ => progress.update(&status(&run)),
            },
            () = run.until_over() => break Ending::Completed,
        }
    };
    drop(screen);
    let report = run.finish(ending).await.and_then(|mut report| {
        report.reproduce_with(&reproduce::this_command(Some(report.seed)));
        if let Some(out) = &arguments.out {
            out_dir::write_report_beside_trace(out, &report)?;
        }
        Ok(report)
    });
    let wind_down = async {
        if let Some(mut child) = child {
            child.stop().await;
        }
        run.drain(DRAIN).await;
    };
    tokio::select! {
        () = wind_down => {}
        _ = interrupts.next() => {}
    }
    if let Some(printed) = printed {
        std::io::copy(&mut printed.reopen()?, &mut std::io::stdout()).ok();
    }
    Ok(output.conclude(&report?))
}

fn status(run: &LocalRun) -> Status {
    let mut status = Status::default();
    run.report().update(&mut status, Time::now());
    status
}

fn scene(run: &LocalRun, notes: Vec<String>) -> Scene {
    Scene { experiment: run.experiment(), status: status(run), recent: run.recent(), notes }
}

/// For the live view: the command's last lines or, until it has any, where the proxies are.
fn notes(environment: &[(String, String)], printed: &std::fs::File) -> Vec<String> {
    let mut tail = [0; 1024];
    let length = printed.metadata().map_or(0, |file| file.len());
    let read = std::os::unix::fs::FileExt::read_at(printed, &mut tail, length.saturating_sub(1024)).unwrap_or(0);
    let mut lines: Vec<_> =
        String::from_utf8_lossy(&tail[..read]).lines().rev().take(2).map(|line| format!("│ {line}")).collect();
    lines.reverse();
    let proxies = environment.iter().skip(1).map(|(name, url)| format!("{name}={}", without_query(url)));
    if lines.is_empty() { proxies.collect() } else { lines }
}

impl ProxyArguments {
    /// For one of many runs: nothing is said of it, and a server that is down is an error, not a result.
    pub fn unattended(upstream: &[String]) -> ProxyArguments {
        ProxyArguments { upstream: upstream.into(), unattended: true, ..ProxyArguments::default() }
    }

    pub fn manifest(&self, file: &ExperimentFile) -> anyhow::Result<Manifest> {
        let mut manifest = file.one(Venue::Local, self.name.as_deref())?;
        if manifest.spec.start_at.is_some() {
            tell("note: spec.startAt is for a cluster; this run starts now");
        }
        let aborts_on_query = manifest.experiment.checks.iter().find(|check| check.query().is_some() && check.aborts());
        if let Some(check) = aborts_on_query.filter(|_| self.prometheus.is_none()) {
            bail!("check {} is to abort the run, and cannot without --prometheus", check.name);
        }
        manifest.experiment.seed = self.seed.unwrap_or(manifest.experiment.seed);
        Ok(manifest)
    }

    /// Starts the proxies, and gives the environment that tells a command where they are.
    /// `by_hand`: a person will type the address, so it had better be the same each time.
    pub async fn start(
        &self,
        manifest: Manifest,
        trace: Option<TraceFile>,
        by_hand: bool,
    ) -> anyhow::Result<(LocalRun, Vec<(String, String)>)> {
        let upstreams = mcpfault_local::bind_upstreams(&manifest, &self.upstream, &self.listen, by_hand).await?;
        let environment = mcpfault_local::environment(&upstreams);
        let mut directions = Vec::new();
        for upstream in &upstreams {
            if let Err(error) = upstream.probe().await {
                let trouble = format!("the --upstream named {} cannot be reached: {error}", upstream.name);
                ensure!(!self.unattended, trouble);
                tell(&format!("warning: {trouble}"));
            }
            directions.push(format!("{}: point the agent at {}", upstream.name, without_query(&upstream.proxy_url)));
        }
        let metrics = match self.metrics {
            Some(address) => Some(TcpListener::bind(address).await.context("--metrics: cannot listen")?),
            None => None,
        };
        let prometheus = self.prometheus.as_ref().map(Prometheus::at).transpose()?;
        let run = LocalRun::start(manifest.experiment, upstreams, trace, prometheus).await?;
        if let Some(listener) = metrics {
            tell(&format!("metrics: http://{}/metrics", listener.local_addr()?));
            run.serve_metrics(listener);
        }
        if !self.unattended {
            tell(&directions.join("\n"));
        }
        Ok((run, environment))
    }
}

/// A query may hold a key.
fn without_query(url: &str) -> &str {
    url.split('?').next().unwrap_or_default()
}
