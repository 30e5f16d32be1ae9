//! What the live view shows, line by line. There is no I/O here.

use std::time::Duration;

use crossterm::style::Color;
use mcpfault_analysis::trace::Line;
use mcpfault_crds::{
    duration::GoDuration,
    experiment::Fault,
    status::{Phase, Verdict},
};
use mcpfault_protocol::{record::Outcome, time::Time};

use super::RunSnapshot;
use crate::{summary, terminal::table};

const BAR: usize = 20;
const MAX_STAGES: usize = 5;

type Lines = Vec<(Color, String)>;

/// Exactly as many lines as the terminal has.
pub fn lines(snapshot: &RunSnapshot, (width, height): (usize, usize), now: Time) -> Lines {
    let status = &snapshot.status;
    let blank = || (Color::Reset, String::new());
    let verdict = status.verdict.map(|verdict| format!(" · {verdict}")).unwrap_or_default();
    let title = format!(
        "{} · {:?}{verdict} · {} of {} pods",
        snapshot.experiment.name, status.phase, status.pods.attached, status.pods.selected
    );
    let mut lines = vec![(status.verdict.map_or(Color::Reset, colour), title)];
    let troubles =
        status.conditions.iter().filter(|condition| condition.status == "False" && !condition.message.is_empty());
    for trouble in troubles {
        let text: Vec<char> = format!("! {}", trouble.message).chars().collect();
        lines.extend(text.chunks(width.max(1)).take(3).map(|part| (Color::Yellow, part.iter().collect())));
    }
    lines.extend([blank()].into_iter().chain(stages(snapshot, now)).chain([blank(), (Color::Reset, totals(snapshot))]));
    let checks: Vec<_> = status
        .checks
        .iter()
        .map(|check| vec![check.result.to_string(), check.name.clone(), check.message.clone()])
        .collect();
    lines.extend(
        status.checks.iter().zip(table(&checks).lines()).map(|(check, row)| (colour(check.result), row.into())),
    );
    lines.push(blank());

    let mut foot: Lines = snapshot.notes.iter().map(|note| (Color::DarkGrey, note.clone())).collect();
    let toggles = (1..)
        .zip(faults(snapshot))
        .map(|(key, fault)| format!("[{key}] {}: {}", fault.name, if fault.enabled { "on" } else { "off" }));
    foot.push((Color::Cyan, toggles.collect::<Vec<_>>().join("  ")));
    let pause = if status.phase == Phase::Paused { "resume" } else { "pause" };
    foot.push((Color::Cyan, format!("[p] {pause}  [n] next stage  [a] abort  [q] quit")));
    let room = height.saturating_sub(foot.len());
    lines.extend(calls(snapshot, room.saturating_sub(lines.len() + 1)));
    lines.resize(room, blank());
    lines.extend(foot);
    lines.split_off(lines.len() - height.min(lines.len()))
}

/// Those that have a key: the running stage's, then later ones.
pub fn faults(snapshot: &RunSnapshot) -> Vec<&Fault> {
    let mut faults: Vec<&Fault> = Vec::new();
    for fault in snapshot.experiment.stages.iter().skip(place(snapshot).unwrap_or(0)).flat_map(|stage| &stage.faults) {
        if faults.len() < 9 && faults.iter().all(|known| known.name != fault.name) {
            faults.push(fault);
        }
    }
    faults
}

fn place(snapshot: &RunSnapshot) -> Option<usize> {
    snapshot.experiment.stages.iter().position(|stage| Some(&stage.name) == snapshot.status.stage.as_ref())
}

fn colour(verdict: Verdict) -> Color {
    match verdict {
        Verdict::Passed => Color::Green,
        Verdict::Failed => Color::Red,
        Verdict::Inconclusive => Color::Yellow,
    }
}

fn stages(snapshot: &RunSnapshot, now: Time) -> Lines {
    let current = place(snapshot);
    let all = &snapshot.experiment.stages;
    let first = current.unwrap_or(0).saturating_sub(1).min(all.len().saturating_sub(MAX_STAGES));
    let mut colours = Vec::new();
    let mut rows = Vec::new();
    for (i, stage) in all.iter().enumerate().skip(first).take(MAX_STAGES) {
        let left = snapshot
            .status
            .stage_ends_at
            .as_ref()
            .map(|ends| Duration::from_secs((Time(ends.0.as_microsecond()) - now).as_secs_f64().ceil() as u64));
        let length = stage.duration.map_or("manual".into(), |duration| GoDuration(duration).to_string());
        let (colour, mark, done, words) = match (Some(i).cmp(&current), left.zip(stage.duration)) {
            (std::cmp::Ordering::Less, _) => (Color::DarkGrey, "✓", Some(1.0), length),
            (std::cmp::Ordering::Greater, _) => (Color::DarkGrey, " ", Some(0.0), length),
            _ if snapshot.status.is_settling() => (Color::Reset, "✓", None, "waiting for the agent to react".into()),
            _ if snapshot.status.phase == Phase::Paused => (Color::Yellow, "‖", None, "paused, with no faults".into()),
            (_, Some((left, whole))) if !(stage.manual && left.is_zero()) => (
                Color::Reset,
                "▶",
                Some(1.0 - left.div_duration_f64(whole).min(1.0)),
                format!("{} left", GoDuration(left)),
            ),
            _ => (Color::Reset, "▶", None, if stage.manual { "waits for next".into() } else { length }),
        };
        let bar = done
            .map(|done| (done * BAR as f64) as usize)
            .map_or("┄".repeat(BAR), |full| "█".repeat(full) + &"░".repeat(BAR - full));
        colours.push(colour);
        rows.push(vec![format!("{mark} {}", stage.name), bar, words]);
    }
    colours.into_iter().zip(table(&rows).lines().map(String::from)).collect()
}

fn totals(snapshot: &RunSnapshot) -> String {
    let totals = &snapshot.status.totals;
    let episodes = totals.recovered + totals.unrecovered + totals.undecided;
    let about = if totals.tokens_estimated { "~" } else { "" };
    let inflation =
        totals.token_inflation.map(|inflation| format!(", tokens {about}{inflation:.2}x")).unwrap_or_default();
    format!("  {}, recovered {} of {episodes}{inflation}", summary::progress(totals), totals.recovered)
}

fn calls(snapshot: &RunSnapshot, room: usize) -> Lines {
    let mut shown: Vec<&Line> = snapshot.recent.lines().iter().rev().take(room).collect();
    shown.reverse();
    let row = |line: &&Line| {
        let mark = match (line.retry_of, line.answer.faults.is_empty()) {
            (Some(_), true) => "↻",
            (Some(_), false) => "↻✗",
            (None, false) => "✗",
            (None, true) => "",
        };
        let flow = format!("{} → {} → {}", line.call.agent, line.server, line.call.label());
        vec![
            mark.into(),
            flow,
            summary::duration_text(line.duration_ms),
            line.answer.outcome.label().into(),
            summary::call_notes(line),
        ]
    };
    let colour =
        |line: &&Line| match (line.answer.faults.is_empty() && line.answer.outcome == Outcome::Ok, line.retry_of) {
            (false, _) => Color::Red,
            (true, Some(_)) => Color::Yellow,
            (true, None) => Color::Reset,
        };
    shown.iter().map(colour).zip(table(&shown.iter().map(row).collect::<Vec<_>>()).lines().map(String::from)).collect()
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
        for size in [(80, 24), (1, 1), (200, 3), (10, 100)] {
            let lines = lines(&snapshot, size, Time(0));
            assert!(lines.len() == size.1 && lines[size.1 - 1].1.contains("[a] abort"), "{size:?}");
        }
    }
}
