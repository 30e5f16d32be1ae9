//! The lines of progress that stand in for the live view.

use std::time::{Duration, Instant};

use mcpfault_crds::status::{ConditionType, Phase, Status};

use crate::{summary, terminal::tell};

/// While a stage runs, a change in the figures alone gets a line no more often than this.
const FIGURES_INTERVAL: Duration = Duration::from_secs(5);

/// Gives a line when the run's state changes, and now and then while its figures do.
#[derive(Default)]
pub struct ProgressLines {
    last: Option<PrintedLine>,
}

struct PrintedLine {
    state: String,
    figures: String,
    at: Instant,
}

impl ProgressLines {
    /// Prints a line on standard error, if one is due.
    pub fn update(&mut self, status: &Status) {
        if let Some(line) = self.next_line(status) {
            tell(&line);
        }
    }

    /// Gives None if no line is due.
    pub fn next_line(&mut self, status: &Status) -> Option<String> {
        let state = state_text(status);
        let figures = figures_text(status);
        if let Some(last) = &self.last
            && last.state == state
        {
            let is_too_soon = status.stage.is_some() && last.at.elapsed() < FIGURES_INTERVAL;
            if last.figures == figures || is_too_soon {
                return None;
            }
        }
        let line = format!("{state}: {figures}");
        self.last = Some(PrintedLine { state, figures, at: Instant::now() });
        Some(line)
    }
}

fn state_text(status: &Status) -> String {
    let mut state = if status.is_settling() {
        "waiting for the agent to react".into()
    } else {
        match (&status.stage, status.phase) {
            (Some(stage), Phase::Running) => format!("stage {stage}"),
            (Some(stage), phase) => format!("{phase:?} in stage {stage}"),
            (None, phase) => format!("{phase:?}"),
        }
    };
    if let Some(why) = why_unmet(status, ConditionType::FaultsAllowed) {
        state += &format!(" ({why})");
    }
    state
}

/// The run's figures or, until it has started, what it is waiting for.
fn figures_text(status: &Status) -> String {
    if status.is_settling() || status.stage.is_some() {
        summary::progress(&status.totals)
    } else {
        why_unmet(status, ConditionType::Attached).unwrap_or("waiting for the operator").into()
    }
}

fn why_unmet(status: &Status, condition: ConditionType) -> Option<&str> {
    let condition = status.condition(condition)?;
    if condition.status == "False" { Some(&condition.message) } else { None }
}
