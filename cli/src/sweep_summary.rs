//! A sweep's results as text for a terminal, and the words that its pages share with that.

use std::{path::Path, time::Duration};

use mcpfault_analysis::count;
use mcpfault_crds::{duration::GoDuration, status::Verdict};
use mcpfault_sweep::{BASELINE, CellResult, ChangedCells, Finding, LiveTraffic, Mode, SweepResults};

use crate::terminal::{one_line, table};

const MAX_FINDINGS: usize = 10;
const MAX_DOUBTS: usize = 3;
const MAX_CELLS_NAMED: usize = 3;

pub fn text(results: &SweepResults, out: &Path) -> String {
    let mut parts =
        Vec::from_iter(results.findings.iter().take(MAX_FINDINGS).map(|finding| finding_text(results, finding)));
    match results.findings.len() {
        0 => parts.push(one_line(&results.summary)),
        1..=MAX_FINDINGS => {}
        all => parts.push(format!("and {}", count((all - MAX_FINDINGS) as u64, "milder finding"))),
    }
    if !results.cells.is_empty() {
        parts.push(table(&tallies(results)));
    }
    parts.push(listed("Inconclusive:", results.doubts().iter().map(|cells| doubt(cells)), MAX_DOUBTS));
    parts.extend(results.notes.iter().map(|note| one_line(note)));
    parts.push(cost(results));
    if let Some(changes) = &results.baseline {
        parts.push(changes.summary());
        for (heading, changed) in changes.sections() {
            parts.push(listed(&format!("{heading}:"), changed.iter().map(change), MAX_FINDINGS));
        }
    }
    parts.push(closing_line(results, out));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn finding_text(results: &SweepResults, finding: &Finding) -> String {
    let mut lines = vec![finding.finding.clone()];
    lines.extend(finding.evidence.iter().map(|line| format!("  | {line}")));
    if finding.cells.len() > 1 {
        lines.push(format!("  {}", cells_of(results, finding)));
    }
    lines.push(format!("  to fix it: {}", finding.fix));
    lines.extend(finding.reproduce.iter().map(|command| format!("  to reproduce: {command}")));
    Vec::from_iter(lines.iter().map(|line| one_line(line))).join("\n")
}

/// Such as "in 5 cells: refund under timeout, … and 2 more".
pub fn cells_of(results: &SweepResults, finding: &Finding) -> String {
    let names = Vec::from_iter(results.cells_of(finding).take(MAX_CELLS_NAMED).map(CellResult::name));
    let more = match finding.cells.len() - names.len() {
        0 => String::new(),
        more => format!(", and {more} more"),
    };
    format!("in {}: {}{more}", count(finding.cells.len() as u64, "cell"), names.join(", "))
}

/// For inconclusive cells that have one reason.
pub fn doubt(cells: &[&CellResult]) -> String {
    with_the_rest(cells[0].finding.as_deref().unwrap_or_default(), cells.len())
}

pub fn change(changed: &ChangedCells) -> String {
    with_the_rest(&changed.finding, changed.cells.len())
}

fn with_the_rest(sentence: &str, cells: usize) -> String {
    if cells > 1 { format!("{sentence} ({cells} cells)") } else { sentence.into() }
}

/// What the sweep has done to the real world. Empty if none of that is known.
pub fn cost(results: &SweepResults) -> String {
    let mut sentences = Vec::new();
    if let Some(traffic) = &results.traffic {
        sentences.push(hits(traffic));
    } else if results.mode == Mode::Replay {
        sentences.push("It ran on a recording, with no server and no model.".to_owned());
    } else {
        sentences.extend(results.real_writes.map(|writes| format!("It made {}.", count(writes as u64, "real write"))));
        sentences.extend(results.model_tokens.map(|tokens| format!("It used {}.", count(tokens, "model token"))));
    }
    if let Some(tokens) = results.task_model_tokens {
        let task = if results.mode == Mode::Deployed { "a task" } else { "the task" };
        sentences.push(format!("With no fault, {task} takes {}.", count(tokens, "model token")));
    }
    sentences.join(" ")
}

fn hits(traffic: &LiveTraffic) -> String {
    let LiveTraffic { planned_requests, hit_requests, hit_calls, calls, seconds, .. } = traffic;
    let percent = 100.0 * *hit_calls as f64 / (*calls).max(1) as f64;
    format!(
        "It hit {hit_requests} of at most {}. With their retries that is {hit_calls} of about {} ({percent:.1}%), in {}.",
        count(*planned_requests, "request"),
        count(*calls, "call"),
        GoDuration(Duration::from_secs(*seconds))
    )
}

/// A cell in a word or two.
pub fn standing(cell: &CellResult) -> String {
    if cell.runs == 0 {
        "not run".into()
    } else if cell.failed_runs > 0 && cell.runs > 1 {
        format!("Failed {} of {}", cell.failed_runs, cell.runs)
    } else if cell.is_safe_but_unfinished() {
        "Unfinished".into()
    } else {
        cell.verdict.to_string()
    }
}

/// The verdict, and where to go from here.
fn closing_line(results: &SweepResults, out: &Path) -> String {
    let verdict = match &results.baseline {
        Some(changes) => format!("{} against the baseline", changes.verdict),
        None => results.verdict.to_string(),
    };
    let has_ended = results.complete || results.traffic.as_ref().is_some_and(|traffic| traffic.exposed_in.is_some());
    if results.mode == Mode::Deployed && results.traffic.is_none() {
        format!("{verdict}. No fault was tried.")
    } else if results.cells.is_empty() {
        format!("{verdict}. Any run that there was is in {}", out.join(BASELINE).display())
    } else if has_ended {
        format!("{verdict}. The grid is in {}", out.join("sweep.html").display())
    } else {
        format!("{verdict} so far. The same command goes on from here.")
    }
}

fn tallies(results: &SweepResults) -> Vec<Vec<String>> {
    let mut heading = vec!["CALL", "FAILED", "INCONCLUSIVE", "UNFINISHED", "PASSED"];
    heading.extend((!results.complete).then_some("NOT RUN"));
    heading.extend(results.task_model_tokens.map(|_| "MODEL TOKENS, AT MOST"));
    let mut rows = vec![Vec::from_iter(heading.into_iter().map(String::from))];
    // The notes name the tools that no deployed agent called.
    let is_called = |cells: &[CellResult]| results.mode != Mode::Deployed || cells[0].key.agent.is_some();
    for (name, cells) in results.rows().into_iter().filter(|(_, cells)| is_called(cells)) {
        let tally =
            |is_wanted: &dyn Fn(&CellResult) -> bool| cells.iter().filter(|cell| is_wanted(cell)).count().to_string();
        let mut row = vec![
            name.to_owned(),
            tally(&|cell| cell.verdict == Verdict::Failed),
            tally(&|cell| cell.verdict == Verdict::Inconclusive && cell.runs > 0),
            tally(&CellResult::is_safe_but_unfinished),
            tally(&|cell| cell.verdict == Verdict::Passed && !cell.is_safe_but_unfinished()),
        ];
        row.extend((!results.complete).then(|| tally(&|cell| cell.runs == 0)));
        row.extend(results.task_model_tokens.map(|_| most_tokens(cells)));
        rows.push(row);
    }
    rows
}

/// Those of the dearest of these cells.
pub fn most_tokens(cells: &[CellResult]) -> String {
    let dearest = cells.iter().max_by_key(|cell| cell.model_tokens.map(|tokens| tokens as u64));
    dearest.and_then(tokens).unwrap_or("-".into())
}

pub fn tokens(cell: &CellResult) -> Option<String> {
    let times = cell.model_token_inflation.map(|inflation| format!(" ({inflation:.1}x)"));
    Some(format!("{:.0}{}", cell.model_tokens?, times.unwrap_or_default()))
}

fn listed(heading: &str, sentences: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let left_out = sentences.len().saturating_sub(most);
    let mut lines: String = sentences.take(most).map(|sentence| format!("\n  {}", one_line(&sentence))).collect();
    if left_out > 0 {
        lines += &format!("\n  and {left_out} more");
    }
    if lines.is_empty() { lines } else { format!("{heading}{lines}") }
}
