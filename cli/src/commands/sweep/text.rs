//! What a sweep says in the terminal.

use std::{collections::BTreeMap, path::Path};

use mcpfault_analysis::count;
use mcpfault_crds::status::Verdict;
use mcpfault_sweep::{
    CellResult, RunOutcome, SweepResults,
    running::{BASELINE, PROGRESS, SweepProgress},
    time_left,
};

use crate::terminal::{one_line, table};

const MAX_FINDINGS: usize = 10;
const MAX_DOUBTS: usize = 3;

/// What the agent does, and what is about to be done to it.
pub fn intent(progress: &SweepProgress, runs: usize, depth: u8) -> String {
    let calls = &progress.plan.learned.calls;
    let mut writes: BTreeMap<&str, u64> = BTreeMap::new();
    for call in calls.iter().filter(|call| call.may_write) {
        *writes.entry(&call.tool).or_default() += 1;
    }
    let writes: Vec<_> = writes.iter().map(|(tool, calls)| format!("{tool} ({})", count(*calls, "call"))).collect();
    let writes = if writes.is_empty() {
        "None of them writes.".into()
    } else {
        format!("These may write, and will really run each time: {}.", writes.join(", "))
    };
    let more = if depth == 2 { ", and more for the calls by which it recovers" } else { "" };
    let usual = time_left(progress.usual_time, 1, runs);
    let (calls, runs) = (count(calls.len() as u64, "call"), count(runs as u64, "run"));
    let hang = progress.timeout;
    format!(
        "The agent makes {calls}. {}\nThat is {runs}{more}: about {usual}, and {hang} for each in which it hangs.",
        one_line(&writes)
    )
}

pub fn outcome(outcome: &RunOutcome) -> String {
    if !outcome.suits {
        "does not apply".into()
    } else if outcome.verdict == Some(Verdict::Failed)
        && let Some((_, what)) = &outcome.harm
    {
        format!("Failed, it {what}")
    } else if let Some(why) = &outcome.doubt {
        format!("Inconclusive, {why}")
    } else {
        Verdict::Passed.to_string()
    }
}

pub fn summary(results: &SweepResults, out: &Path) -> String {
    let mut parts = vec![one_line(&results.summary)];
    let failures = results.failures();
    if let Some(command) = failures.first().and_then(|worst| worst.reproduce.as_ref()) {
        parts[0] += &format!("\n  to reproduce: {}", one_line(command));
    }
    if !results.cells.is_empty() {
        parts.push(table(&tallies(results)));
    }
    parts.push(findings("Also failed:", failures.get(1..).unwrap_or_default(), MAX_FINDINGS));
    parts.push(findings("Inconclusive:", &results.inconclusive_cells(), MAX_DOUBTS));
    parts.extend(results.notes.iter().map(|note| one_line(note)));
    parts.push(closing_line(results, out));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// The verdict, and where to go from here.
fn closing_line(results: &SweepResults, out: &Path) -> String {
    let verdict = results.verdict;
    if results.cells.is_empty() {
        format!("{verdict}. Any run that there was is in {}", out.join(BASELINE).display())
    } else if results.complete {
        format!("{verdict}. The grid is in {}", out.join("sweep.html").display())
    } else {
        format!("{verdict} so far. The same command goes on from here. {}", how_to_start_afresh(out))
    }
}

pub fn how_to_start_afresh(out: &Path) -> String {
    format!("If you have changed the agent, remove {} to start afresh.", out.join(PROGRESS).display())
}

fn tallies(results: &SweepResults) -> Vec<Vec<String>> {
    let mut rows = vec![["CALL", "FAILED", "INCONCLUSIVE", "PASSED", "NOT RUN"].map(String::from).to_vec()];
    for (name, cells) in results.rows() {
        let (run, not_run): (Vec<_>, Vec<_>) = cells.iter().partition(|cell| cell.runs > 0);
        let tally = |verdict| run.iter().filter(|cell| cell.verdict == verdict).count();
        let tallies = [tally(Verdict::Failed), tally(Verdict::Inconclusive), tally(Verdict::Passed), not_run.len()];
        rows.push([name.to_owned()].into_iter().chain(tallies.map(|cells| cells.to_string())).collect());
    }
    if results.complete {
        // Every cell has been run, so the last column is left out.
        for row in &mut rows {
            row.pop();
        }
    }
    rows
}

fn findings(heading: &str, cells: &[&CellResult], most: usize) -> String {
    let sentences = cells.iter().take(most).filter_map(|cell| cell.finding.as_deref()).map(one_line);
    let mut lines: String = sentences.map(|sentence| format!("\n  {sentence}")).collect();
    if cells.len() > most {
        lines += &format!("\n  and {} more", cells.len() - most);
    }
    if lines.is_empty() { lines } else { format!("{heading}{lines}") }
}
