//! The first run of a sweep, with no fault, from which it learns the calls.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::ensure;
use mcpfault_crds::duration::GoDuration;
use mcpfault_ingest::tools::Server;
use mcpfault_local::{
    ServerOptions, Upstreams, agent::unattended::LOG, config::Config, listing::ToolLister, names, saved,
};

use super::options::{Declared, SweepOptions};
use crate::{
    cell::fault_free,
    learned::{BaselineObservations, LearnedBehaviour},
    runner::{RunRequest, Runner, VerifiedRun},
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
    /// Why nothing could be blamed on a fault, and the last lines that the agent printed.
    Unusable(String, String),
    Interrupted,
}

pub async fn learn(
    runner: &mut Runner<'_>,
    options: &SweepOptions,
    upstreams: &Upstreams,
    declared: Declared,
    directory: &Path,
) -> anyhow::Result<Baseline> {
    let request = RunRequest {
        experiment: fault_free(&declared.tools, declared.traffic.as_ref())?,
        upstreams,
        command: &options.command,
        directory,
        timeout: options.timeout.unwrap_or(FIRST_TIMEOUT),
        number: 1,
        is_an_outage: false,
        reproduce: None,
    };
    let Some(VerifiedRun { finished, took, verify_failure }) = runner.run(request).await? else {
        return Ok(Baseline::Interrupted);
    };
    let printed = saved::read(&directory.join(LOG), |text| Ok(last_lines(text)))?;
    ensure!(!finished.exit.could_not_run(), "the command cannot be run: {printed}");
    let lines = finished.out.read_trace()?;
    let flaw = match (finished.exit.failure(), verify_failure) {
        (Some(how), _) => Some(format!("the agent fails ({how})")),
        (None, Some(how)) => Some(format!("--verify fails ({how})")),
        (None, None) if lines.is_empty() => Some(NO_CALLS.into()),
        (None, None) if !lines.iter().any(|line| line.answer.is_clean()) => Some(NO_CLEAN_ANSWER.into()),
        (None, None) => None,
    };
    if let Some(flaw) = flaw {
        return Ok(Baseline::Unusable(format!("Nothing was tried, since even with no fault {flaw}."), printed));
    }
    let called: BTreeSet<&str> = lines.iter().map(|line| line.server.as_str()).collect();
    let listed = tokio::select! {
        listed = list_tools(&options.servers, upstreams, &called) => listed?,
        _ = runner.interrupts.next() => return Ok(Baseline::Interrupted),
    };
    let on_http = upstreams.all.iter().filter(|upstream| upstream.proxy_url().is_some());
    let observed = BaselineObservations {
        lines: &lines,
        listed,
        http_servers: on_http.map(|upstream| upstream.name.clone()).collect(),
        declared: declared.tools,
        traffic: declared.traffic,
        model_tokens: finished.report.totals.totals.model_tokens,
    };
    let timeout =
        options.timeout.unwrap_or(GoDuration(BASE_TIMEOUT + Duration::from_secs(took.as_secs()) * ALLOWED_SLOWDOWN));
    Ok(Baseline::Learned { learned: Box::new(LearnedBehaviour::from(observed)), took, timeout })
}

const NO_CLEAN_ANSWER: &str = "every call got an error or no answer: see to the servers' keys and data";
const NO_CALLS: &str = "no tool call reached mcpfault: have the agent use {config}, MCPFAULT_CONFIG or MCPFAULT_URL";

/// Those of the `called` servers that answer. One that wants a client to sign in does not, and the trace must do for it.
async fn list_tools(
    servers: &ServerOptions,
    upstreams: &Upstreams,
    called: &BTreeSet<&str>,
) -> anyhow::Result<Vec<Server>> {
    let lister = ToolLister::unattended(servers.frontend);
    let mut listings = Vec::new();
    for (argument, upstream) in servers.urls.iter().zip(&upstreams.all) {
        if called.contains(upstream.name.as_str()) {
            let (_, url) = names::name_and_url(argument)?;
            listings.push((upstream.name.clone(), lister.at_url(&upstream.name, url).await));
        }
    }
    let config = servers.config.as_deref().map(Config::read).transpose()?;
    for server in config.into_iter().flat_map(|config| config.servers) {
        if called.contains(server.name.as_str()) {
            listings.push((server.name.clone(), lister.in_config(&server).await));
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
