//! What a sweep of deployed agents says while it runs, what it asks, and what it posts.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use mcpfault_analysis::{and_list, count};
use mcpfault_cluster::{
    chat_webhook,
    preflight::{Preflight, Severity},
};
use mcpfault_sweep::{
    CellResult, RunOutcome, SweepResults, TimeLeft,
    deployed::{DeployedUser, Outlook, ShownPlan},
};

use super::{
    arguments::Arguments,
    progress::{in_words, is_agreed},
};
use crate::{
    commands::preflight,
    sweep_summary,
    terminal::{one_line, table_with_heading, tell, warn},
};

const MAX_POSTED_FINDINGS: usize = 10;

pub struct DeployedTerminal<'a> {
    pub arguments: &'a Arguments,
    pub namespace: String,
}

impl DeployedUser for DeployedTerminal<'_> {
    fn tell(&self, news: &str) {
        tell(&one_line(news));
    }

    fn checked(&self, checked: &Preflight) -> anyhow::Result<()> {
        if let Some(first) = checked.findings.all().iter().find(|finding| finding.level == Severity::Blocked) {
            tell(&preflight::text(checked));
            bail!("{}", one_line(&first.message));
        }
        for finding in checked.findings.all().iter().filter(|finding| finding.level == Severity::Warning) {
            warn(&one_line(&finding.message));
        }
        Ok(())
    }

    async fn confirm(&self, plan: &ShownPlan) -> anyhow::Result<()> {
        tell(&format!("\n{}\n", plan_text(plan)));
        ensure!(self.arguments.yes || is_agreed().await?, "no fault was tried: give --yes to go on");
        Ok(())
    }

    fn cell_done(&self, cell: &CellResult, outcome: &RunOutcome, cells_done: usize, cells: usize, left: &Outlook) {
        let counter = format!("[{cells_done}/{cells}, {} left]", time_of(left));
        tell(&one_line(&format!("{counter} {} · {}: {}", cell.row, cell.key.fault, in_words(outcome))));
    }

    async fn notify(&self, results: &SweepResults, why_stopped: Option<&str>) -> anyhow::Result<()> {
        let Some(url_file) = &self.arguments.deployed.notify_url_file else { return Ok(()) };
        let lines = news(results, why_stopped, &self.namespace);
        if lines.is_empty() {
            return Ok(());
        }
        chat_webhook::post(url_file, &lines).await.map_err(|why| anyhow!("what is new was not posted: {why}"))
    }
}

pub fn plan_text(plan: &ShownPlan) -> String {
    let rows = plan.calls.iter().map(|calls| {
        let kind = if calls.writes { "write" } else { "read" };
        let figures =
            [format!("{:.2}", calls.per_second), calls.faults.len().to_string(), calls.most_requests.to_string()];
        [&calls.server, &calls.tool, kind, &calls.agent].map(String::from).into_iter().chain(figures).collect()
    });
    let mut parts = Vec::new();
    if !plan.calls.is_empty() {
        parts.push(table_with_heading(&["SERVER", "TOOL", "KIND", "AGENT", "CALLS/S", "FAULTS", "REQUESTS HIT"], rows));
    }
    if !plan.uncalled.is_empty() {
        parts.push(one_line(&format!("Nobody has called {}, so that is Inconclusive.", and_list(&plan.uncalled))));
    }
    let Outlook { trials, most_requests, most_calls, .. } = plan.outlook;
    parts.push(format!(
        "It will hit at most {} ({} with their retries), in {}, one at a time and with the guard on. At today's rate that takes about {}.",
        count(most_requests, "request"),
        count(most_calls, "call"),
        count(trials as u64, "experiment"),
        time_of(&plan.outlook)
    ));
    parts.join("\n\n")
}

fn time_of(outlook: &Outlook) -> TimeLeft {
    let time = Duration::from_secs(outlook.seconds);
    TimeLeft { least: time, most: time }
}

/// The lines to post. There are none if nothing is new.
fn news(results: &SweepResults, why_stopped: Option<&str>, namespace: &str) -> Vec<String> {
    let findings: Vec<String> = match &results.baseline {
        Some(changes) => changes.new.iter().map(sweep_summary::change).collect(),
        None => results.findings.iter().map(|finding| finding.finding.clone()).collect(),
    };
    if findings.is_empty() && why_stopped.is_none() {
        return Vec::new();
    }
    let mut lines =
        vec![format!("mcpfault: the sweep of {namespace} has {}", count(findings.len() as u64, "new finding"))];
    lines.extend(why_stopped.map(String::from));
    lines.extend(findings.iter().take(MAX_POSTED_FINDINGS).cloned());
    if findings.len() > MAX_POSTED_FINDINGS {
        lines.push(format!("and {} more", findings.len() - MAX_POSTED_FINDINGS));
    }
    lines.push(format!(
        "For the evidence: kubectl -n {namespace} get mfe -o wide, and then mcpfault report -n {namespace} NAME"
    ));
    lines
}
