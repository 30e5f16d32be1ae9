//! The first run of a sweep, with no fault, from which it learns the calls.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::ensure;
use mcpfault_crds::{duration::GoDuration, spec};
use mcpfault_ingest::tools::Server;
use mcpfault_local::{Upstreams, config::Config, names, saved};
use mcpfault_sweep::{Learned, Lesson, fault_free};

use super::{
    Arguments,
    runner::{Done, Runner, Trial},
};
use crate::{local_listing::Asking, local_run::unattended::LOG};

/// For the first run, with no `--timeout`.
const FIRST_TIMEOUT: GoDuration = GoDuration(Duration::from_secs(600));
/// An agent is given longer than the TypeScript SDK's own timeout of 60 s before it is said to hang.
const PATIENCE: Duration = Duration::from_secs(90);
const SLOWDOWN: u32 = 3;
const LINES_SHOWN: usize = 5;

/// What `-f` has given.
#[derive(Debug, Default)]
pub struct Declared {
    pub tools: Vec<spec::Tool>,
    pub traffic: Option<spec::Traffic>,
}

pub enum Baseline {
    Learned {
        learned: Box<Learned>,
        took: Duration,
        timeout: GoDuration,
    },
    /// Why nothing could be blamed on a fault, and the last lines that the agent printed.
    Useless(String, String),
    Interrupted,
}

pub async fn learn(runner: &mut Runner<'_>, declared: Declared, directory: &Path) -> anyhow::Result<Baseline> {
    let trial = Trial {
        experiment: fault_free(&declared.tools, declared.traffic.as_ref())?,
        directory,
        timeout: runner.arguments.timeout.unwrap_or(FIRST_TIMEOUT),
        number: 1,
        is_an_outage: false,
        reproduce: None,
    };
    let Some(Done { finished, took, rejected }) = runner.run(trial).await? else { return Ok(Baseline::Interrupted) };
    let printed = saved::read(&directory.join(LOG), |text| Ok(last_lines(text)))?;
    ensure!(!finished.exit.could_not_run(), "the command cannot be run: {printed}");
    let lines = finished.out.read_trace()?;
    let flaw = match (finished.exit.failure(), rejected) {
        (Some(how), _) => Some(format!("the agent fails ({how})")),
        (None, Some(how)) => Some(format!("--verify fails ({how})")),
        (None, None) if lines.is_empty() => Some(NO_CALLS.into()),
        (None, None) if !lines.iter().any(|line| line.answer.is_clean()) => Some(NO_CLEAN_ANSWER.into()),
        (None, None) => None,
    };
    if let Some(flaw) = flaw {
        return Ok(Baseline::Useless(format!("Nothing was tried, since even with no fault {flaw}."), printed));
    }
    let called: BTreeSet<&str> = lines.iter().map(|line| line.server.as_str()).collect();
    let listed = tokio::select! {
        listed = list(runner.arguments, runner.upstreams, &called) => listed?,
        _ = runner.interrupts.next() => return Ok(Baseline::Interrupted),
    };
    let on_http = runner.upstreams.all.iter().filter(|upstream| upstream.proxy_url().is_some());
    let lesson = Lesson {
        lines: &lines,
        listed,
        http_servers: on_http.map(|upstream| upstream.name.clone()).collect(),
        declared: declared.tools,
        traffic: declared.traffic,
        model_tokens: finished.report.totals.totals.model_tokens,
    };
    let timeout =
        runner.arguments.timeout.unwrap_or(GoDuration(PATIENCE + Duration::from_secs(took.as_secs()) * SLOWDOWN));
    Ok(Baseline::Learned { learned: Box::new(Learned::from(lesson)), took, timeout })
}

const NO_CLEAN_ANSWER: &str = "every call got an error or no answer: see to the servers' keys and data";
const NO_CALLS: &str = "no tool call reached mcpfault: have the agent use {config}, MCPFAULT_CONFIG or MCPFAULT_URL";

/// Those of the `called` servers that answer. One that wants a client to sign in does not, and the trace must do for it.
async fn list(arguments: &Arguments, upstreams: &Upstreams, called: &BTreeSet<&str>) -> anyhow::Result<Vec<Server>> {
    let mut listings = Vec::new();
    for (argument, upstream) in arguments.servers.upstream.iter().zip(&upstreams.all) {
        if called.contains(upstream.name.as_str()) {
            let (_, url) = names::name_and_url(argument)?;
            listings.push((upstream.name.clone(), Asking::default().at_url(&upstream.name, url).await));
        }
    }
    let config = arguments.servers.config.as_deref().map(Config::read).transpose()?;
    for server in config.into_iter().flat_map(|config| config.servers) {
        if called.contains(server.name.as_str()) {
            listings.push((server.name.clone(), Asking::default().in_config(&server).await));
        }
    }
    Ok(listings
        .into_iter()
        .filter_map(|(name, listed)| Some(Server { name, tools: listed.ok()?.tools, pods: None }))
        .collect())
}

/// And before those any line of our own, such as that a server could not be started, which a traceback would bury.
fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(LINES_SHOWN));
    let ours = earlier.iter().find(|line| line.starts_with("mcpfault: "));
    Vec::from_iter(ours.into_iter().chain(last).copied()).join("\n")
}
