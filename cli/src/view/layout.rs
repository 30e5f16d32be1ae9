//! What the live view shows, line by line. There is no I/O here.

use std::{cmp::Ordering, time::Duration};

use crossterm::style::Color;
use mcpfault_analysis::trace::TraceLine;
use mcpfault_crds::{
    duration::GoDuration,
    experiment::{Fault, Stage},
    status::{Phase, Status, Verdict},
};
use mcpfault_protocol::time::Time;

use super::RunSnapshot;
use crate::{summary, terminal::table};

const BAR_WIDTH: usize = 20;
const MAX_STAGES: usize = 5;
/// The keys are 1 to 9.
const MAX_FAULT_KEYS: usize = 9;
const MAX_LINES_PER_CONDITION: usize = 3;

#[derive(Clone)]
pub struct ColouredLine {
    pub colour: Color,
    pub text: String,
}

impl ColouredLine {
    fn new(colour: Color, text: impl Into<String>) -> ColouredLine {
        ColouredLine { colour, text: text.into() }
    }

    fn blank() -> ColouredLine {
        ColouredLine::new(Color::Reset, "")
    }
}

/// Gives exactly `height` lines. The footer with the keys is the last part to be cut.
pub fn lines(snapshot: &RunSnapshot, width: usize, height: usize, now: Time) -> Vec<ColouredLine> {
    let mut lines = vec![title(snapshot)];
    lines.extend(unmet_conditions(&snapshot.status, width));
    lines.push(ColouredLine::blank());
    lines.extend(stages(snapshot, now));
    lines.push(ColouredLine::blank());
    lines.push(ColouredLine::new(Color::Reset, totals(snapshot)));
    lines.extend(checks(&snapshot.status));
    lines.push(ColouredLine::blank());

    let footer = footer(snapshot);
    let above_footer = height.saturating_sub(footer.len());
    lines.extend(latest_calls(snapshot, above_footer.saturating_sub(lines.len() + 1)));
    lines.resize(above_footer, ColouredLine::blank());
    lines.extend(footer);
    lines.split_off(lines.len().saturating_sub(height))
}

/// The faults that a digit toggles: the running stage's, and then later ones.
pub fn faults_with_keys(snapshot: &RunSnapshot) -> Vec<&Fault> {
    let remaining_stages = snapshot.experiment.stages.iter().skip(stage_index(snapshot).unwrap_or(0));
    let mut faults: Vec<&Fault> = Vec::new();
    for fault in remaining_stages.flat_map(|stage| &stage.faults) {
        if faults.len() < MAX_FAULT_KEYS && faults.iter().all(|known| known.name != fault.name) {
            faults.push(fault);
        }
    }
    faults
}

fn stage_index(snapshot: &RunSnapshot) -> Option<usize> {
    snapshot.experiment.stages.iter().position(|stage| Some(&stage.name) == snapshot.status.stage.as_ref())
}

fn verdict_colour(verdict: Verdict) -> Color {
    match verdict {
        Verdict::Passed => Color::Green,
        Verdict::Failed => Color::Red,
        Verdict::Inconclusive => Color::Yellow,
    }
}

/// Lays rows out as a table, each in its own colour.
fn coloured_table(rows: impl Iterator<Item = (Color, Vec<String>)>) -> Vec<ColouredLine> {
    let (colours, rows): (Vec<_>, Vec<_>) = rows.unzip();
    colours.into_iter().zip(table(&rows).lines()).map(|(colour, text)| ColouredLine::new(colour, text)).collect()
}

fn title(RunSnapshot { experiment, status, .. }: &RunSnapshot) -> ColouredLine {
    let verdict = status.verdict.map(|verdict| format!(" · {verdict}")).unwrap_or_default();
    let pods = format!("{} of {} pods", status.pods.attached, status.pods.selected);
    let colour = status.verdict.map_or(Color::Reset, verdict_colour);
    ColouredLine::new(colour, format!("{} · {:?}{verdict} · {pods}", experiment.name, status.phase))
}

fn unmet_conditions(status: &Status, width: usize) -> Vec<ColouredLine> {
    let mut lines = Vec::new();
    for condition in &status.conditions {
        if condition.status != "False" || condition.message.is_empty() {
            continue;
        }
        let text: Vec<char> = format!("! {}", condition.message).chars().collect();
        for part in text.chunks(width.max(1)).take(MAX_LINES_PER_CONDITION) {
            lines.push(ColouredLine::new(Color::Yellow, String::from_iter(part)));
        }
    }
    lines
}

fn checks(status: &Status) -> Vec<ColouredLine> {
    coloured_table(status.checks.iter().map(|check| {
        (verdict_colour(check.result), vec![check.result.to_string(), check.name.clone(), check.message.clone()])
    }))
}

fn footer(snapshot: &RunSnapshot) -> Vec<ColouredLine> {
    let mut lines: Vec<_> = snapshot.notes.iter().map(|note| ColouredLine::new(Color::DarkGrey, note)).collect();
    let mut toggles = Vec::new();
    for (key, fault) in (1..).zip(faults_with_keys(snapshot)) {
        let state = if fault.enabled { "on" } else { "off" };
        toggles.push(format!("[{key}] {}: {state}", fault.name));
    }
    lines.push(ColouredLine::new(Color::Cyan, toggles.join("  ")));
    let pause = if snapshot.status.phase == Phase::Paused { "resume" } else { "pause" };
    lines.push(ColouredLine::new(Color::Cyan, format!("[p] {pause}  [n] next stage  [a] abort  [q] quit")));
    lines
}

/// How one stage is drawn.
struct StageDisplay {
    colour: Color,
    mark: &'static str,
    /// From 0 to 1, or None if the stage's clock is not running.
    share_done: Option<f64>,
    caption: String,
}

/// A few stages, starting with the one before the current one.
fn stages(snapshot: &RunSnapshot, now: Time) -> Vec<ColouredLine> {
    let current = stage_index(snapshot);
    let all = &snapshot.experiment.stages;
    let first = current.unwrap_or(0).saturating_sub(1).min(all.len().saturating_sub(MAX_STAGES));
    coloured_table(all.iter().enumerate().skip(first).take(MAX_STAGES).map(|(index, stage)| {
        let greyed = |mark, share| StageDisplay {
            colour: Color::DarkGrey,
            mark,
            share_done: Some(share),
            caption: stage_length(stage),
        };
        // Before the run has started there is no current stage, and every stage is still to come.
        let StageDisplay { colour, mark, share_done, caption } = match Some(index).cmp(&current) {
            Ordering::Less => greyed("✓", 1.0),
            Ordering::Equal => current_stage(stage, &snapshot.status, now),
            Ordering::Greater => greyed(" ", 0.0),
        };
        (colour, vec![format!("{mark} {}", stage.name), progress_bar(share_done), caption])
    }))
}

fn current_stage(stage: &Stage, status: &Status, now: Time) -> StageDisplay {
    let without_clock =
        |colour, mark, caption: &str| StageDisplay { colour, mark, share_done: None, caption: caption.into() };
    if status.is_settling() {
        return without_clock(Color::Reset, "✓", "waiting for the agent to react");
    }
    if status.phase == Phase::Paused {
        return without_clock(Color::Yellow, "‖", "paused, with no faults");
    }
    if let (Some(end), Some(length)) = (&status.stage_ends_at, stage.duration) {
        let exactly_left = Time(end.0.as_microsecond()) - now;
        let left = Duration::from_secs(exactly_left.as_secs_f64().ceil() as u64);
        let waits_for_next = stage.manual && left.is_zero();
        if !waits_for_next {
            let share_done = Some(1.0 - left.div_duration_f64(length).min(1.0));
            return StageDisplay {
                colour: Color::Reset,
                mark: "▶",
                share_done,
                caption: format!("{} left", GoDuration(left)),
            };
        }
    }
    let caption = if stage.manual { "waits for next".into() } else { stage_length(stage) };
    without_clock(Color::Reset, "▶", &caption)
}

fn stage_length(stage: &Stage) -> String {
    stage.duration.map_or("manual".into(), |duration| GoDuration(duration).to_string())
}

fn progress_bar(share_done: Option<f64>) -> String {
    let Some(share) = share_done else { return "┄".repeat(BAR_WIDTH) };
    let full = (share * BAR_WIDTH as f64) as usize;
    "█".repeat(full) + &"░".repeat(BAR_WIDTH - full)
}

fn totals(snapshot: &RunSnapshot) -> String {
    let totals = &snapshot.status.totals;
    let episodes = totals.recovered + totals.unrecovered + totals.undecided;
    let about = if totals.tokens_estimated { "~" } else { "" };
    let inflation =
        totals.token_inflation.map(|inflation| format!(", tokens {about}{inflation:.2}x")).unwrap_or_default();
    format!("  {}, recovered {} of {episodes}{inflation}", summary::progress(totals), totals.recovered)
}

fn latest_calls(snapshot: &RunSnapshot, most: usize) -> Vec<ColouredLine> {
    let calls = snapshot.recent.lines();
    let latest = calls.iter().skip(calls.len().saturating_sub(most));
    coloured_table(latest.map(|line| (call_colour(line), call_row(line))))
}

fn call_row(line: &TraceLine) -> Vec<String> {
    let mut marks = String::new();
    if line.retry_of.is_some() {
        marks.push('↻');
    }
    if !line.answer.faults.is_empty() {
        marks.push('✗');
    }
    vec![
        marks,
        summary::call_route(line),
        summary::duration_text(line.duration_ms),
        line.answer.outcome.label().into(),
        summary::call_notes(line),
    ]
}

fn call_colour(line: &TraceLine) -> Color {
    if summary::went_wrong(line) {
        Color::Red
    } else if line.retry_of.is_some() {
        Color::Yellow
    } else {
        Color::Reset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_stay_on_the_last_line_of_any_terminal() {
        let text = include_str!("../../../deploy/examples/release-checklist.yaml");
        let experiment = mcpfault_crds::file::parse(text.as_bytes(), 0).unwrap().remove(0).experiment;
        let snapshot = RunSnapshot {
            experiment,
            status: Default::default(),
            recent: Default::default(),
            notes: vec!["a note".into()],
        };
        for (width, height) in [(80, 24), (1, 1), (200, 3), (10, 100)] {
            let lines = lines(&snapshot, width, height, Time(0));
            assert!(lines.len() == height && lines[height - 1].text.contains("[a] abort"), "{width} by {height}");
        }
    }
}
