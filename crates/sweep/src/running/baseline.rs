//! The first run of a sweep, with no fault, from which it learns the calls.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::ensure;
use mcpfault_analysis::trace::TraceLine;
use mcpfault_crds::duration::GoDuration;
use mcpfault_ingest::tools::ServerTools;
use mcpfault_local::{
    ServerOptions, Upstreams,
    agent::{Exit, unattended::LOG},
    config::HostConfig,
    listing::ToolLister,
    names, saved,
};

use super::options::{Declared, SweepOptions};
use crate::{
    cell::fault_free,
    learned::{BaselineObservations, LearnedBehaviour},
    runner::{AgentRunner, PlannedRun, VerifiedRun},
};

/// For the first run, with no `--timeout`.
const FIRST_TIMEOUT: GoDuration = GoDuration(Duration::from_secs(600));
/// An agent is given longer than the TypeScript SDK's own timeout of 60 s before it is said to hang.
const BASE_TIMEOUT: Duration = Duration::from_secs(90);
const ALLOWED_SLOWDOWN: u32 = 3;
const LINES_SHOWN: usize = 5;

pub enum Baseline {
    Learned {
        learned: Box<LearnedBehaviour>,
        took: Duration,
        timeout: GoDuration,
    },
    /// The agent fails even with no fault, so nothing could be blamed on one.
    Unusable {
        why: String,
        last_printed: String,
    },
    Interrupted,
}

pub async fn learn(
    runner: &mut AgentRunner<'_>,
    options: &SweepOptions,
    upstreams: &Upstreams,
    declared: Declared,
    directory: &Path,
) -> anyhow::Result<Baseline> {
    let planned = PlannedRun {
        experiment: fault_free(&declared.tools, declared.traffic.as_ref())?,
        upstreams,
        command: &options.command,
        directory,
        timeout: options.timeout.unwrap_or(FIRST_TIMEOUT),
        number: 1,
        is_an_outage: false,
        reproduce: None,
    };
    let Some(VerifiedRun { finished, took, verify_failure }) = runner.run(planned).await? else {
        return Ok(Baseline::Interrupted);
    };
    let printed = saved::read(&directory.join(LOG), |text| Ok(last_lines(text)))?;
    ensure!(!finished.exit.could_not_run(), "the command cannot be run: {printed}");
    let lines = finished.out.read_trace()?;
    if let Some(flaw) = flaw_in(finished.exit, verify_failure, &lines) {
        let why = format!("Nothing was tried, since even with no fault {flaw}.");
        return Ok(Baseline::Unusable { why, last_printed: printed });
    }
    let called: BTreeSet<&str> = lines.iter().map(|line| line.server.as_str()).collect();
    let listed = tokio::select! {
        listed = list_tools(&options.servers, upstreams, &called) => listed?,
        _ = runner.interrupts.next() => return Ok(Baseline::Interrupted),
    };
    let on_http = upstreams.servers().filter(|upstream| upstream.proxy_url().is_some());
    let observed = BaselineObservations {
        lines: &lines,
        listed,
        http_servers: on_http.map(|upstream| upstream.name.clone()).collect(),
        declared: declared.tools,
        traffic: declared.traffic,
        model_tokens: finished.report.overall.totals.model_tokens,
    };
    let timeout =
        options.timeout.unwrap_or(GoDuration(BASE_TIMEOUT + Duration::from_secs(took.as_secs()) * ALLOWED_SLOWDOWN));
    Ok(Baseline::Learned { learned: Box::new(LearnedBehaviour::from(observed)), took, timeout })
}

/// What makes the run with no fault unfit to learn from, if anything does.
fn flaw_in(exit: Exit, verify_failure: Option<String>, lines: &[TraceLine]) -> Option<String> {
    if let Some(how) = exit.failure() {
        return Some(format!("the agent fails ({how})"));
    }
    if let Some(how) = verify_failure {
        return Some(format!("--verify fails ({how})"));
    }
    let calls = Vec::from_iter(lines.iter().filter(|line| !line.call.is_to_a_model()));
    if calls.is_empty() {
        return Some(NO_CALLS.into());
    }
    if !calls.iter().any(|line| line.answer.is_clean()) {
        return Some(NO_CLEAN_ANSWER.into());
    }
    None
}

const NO_CLEAN_ANSWER: &str = "every call got an error or no answer: see to the servers' keys and data";
const NO_CALLS: &str = "no tool call reached mcpfault: have the agent use {config}, MCPFAULT_CONFIG or MCPFAULT_URL";

/// Lists the tools of the `called` servers. One that does not answer, as when it wants a sign-in, is left out, and its
/// tools are learned from the trace.
async fn list_tools(
    servers: &ServerOptions,
    upstreams: &Upstreams,
    called: &BTreeSet<&str>,
) -> anyhow::Result<Vec<ServerTools>> {
    let lister = ToolLister::unattended(servers.frontend);
    let mut listings = Vec::new();
    for (argument, upstream) in servers.urls.iter().zip(&upstreams.all) {
        if called.contains(upstream.name.as_str()) {
            let (_, url) = names::name_and_url(argument)?;
            listings.push((upstream.name.clone(), lister.at_url(&upstream.name, url).await));
        }
    }
    let config = servers.config.as_deref().map(HostConfig::read).transpose()?;
    for server in config.into_iter().flat_map(|config| config.servers) {
        if called.contains(server.name.as_str()) {
            listings.push((server.name.clone(), lister.in_config(&server).await));
        }
    }
    Ok(listings
        .into_iter()
        .filter_map(|(name, listed)| Some(ServerTools { name, tools: listed.ok()?.tools, pods: None }))
        .collect())
}

/// The last lines of a log. They follow the first earlier line of our own, such as that a server could not be started,
/// which a traceback would bury.
fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(LINES_SHOWN));
    let ours = earlier.iter().find(|line| line.starts_with("mcpfault: "));
    Vec::from_iter(ours.into_iter().chain(last).copied()).join("\n")
}
