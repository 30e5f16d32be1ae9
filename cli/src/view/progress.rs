//! The lines of progress that stand in for the live view.

use std::time::{Duration, Instant};

use mcpfault_crds::status::{ConditionType, Phase, Status};

use crate::{summary, terminal::tell};

/// A line when the run's state changes, and now and then while its figures do.
#[derive(Default)]
pub struct ProgressLines {
    told: Option<PrintedLine>,
}

struct PrintedLine {
    state: String,
    figures: String,
    at: Instant,
}

impl ProgressLines {
    pub fn update(&mut self, status: &Status) {
        if let Some(line) = self.next_line(status) {
            tell(&line);
        }
    }

    pub fn next_line(&mut self, status: &Status) -> Option<String> {
        let obstacle = status.condition(ConditionType::Attached).filter(|attached| attached.status == "False");
        let held_back = status.condition(ConditionType::FaultsAllowed).filter(|allowed| allowed.status == "False");
        let (mut state, figures) = match (&status.stage, status.phase) {
            _ if status.is_settling() => ("waiting for the agent to react".into(), summary::progress(&status.totals)),
            (Some(stage), Phase::Running) => (format!("stage {stage}"), summary::progress(&status.totals)),
            (Some(stage), phase) => (format!("{phase:?} in stage {stage}"), summary::progress(&status.totals)),
            (None, phase) => (
                format!("{phase:?}"),
                obstacle.map_or("waiting for the operator".into(), |obstacle| obstacle.message.clone()),
            ),
        };
        if let Some(held_back) = held_back {
            state += &format!(" ({})", held_back.message);
        }
        let quiet = Duration::from_secs(if status.stage.is_some() { 5 } else { 0 });
        let is_news = self
            .told
            .as_ref()
            .is_none_or(|told| told.state != state || (told.figures != figures && told.at.elapsed() >= quiet));
        if !is_news {
            return None;
        }
        let line = format!("{state}: {figures}");
        self.told = Some(PrintedLine { state, figures, at: Instant::now() });
        Some(line)
    }
}
