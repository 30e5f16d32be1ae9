//! The stage clock: which stage is running, and when the next is due. It is stored in a handover.

use mcpfault_crds::experiment::Stage;
use mcpfault_protocol::time::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StageClock {
    /// None before the start.
    stage: Option<usize>,
    /// When the stage's duration runs out, if it has one and is not paused meanwhile.
    #[serde(rename = "runsOut")]
    runs_out_at: Option<Time>,
    /// The stage waits for someone to ask for the next, even after its duration.
    manual: bool,
    /// When someone asked for the next stage.
    #[serde(rename = "left")]
    leave_requested_at: Option<Time>,
    #[serde(rename = "paused")]
    paused_since: Option<Time>,
}

#[derive(Debug, PartialEq)]
pub enum StageChange {
    /// The stage with this index began at this time.
    Entered(usize, Time),
    StagesEnded(Time),
}

impl StageClock {
    pub fn stage(&self) -> Option<usize> {
        self.stage
    }

    pub fn is_paused(&self) -> bool {
        self.paused_since.is_some()
    }

    pub fn runs_out_at(&self) -> Option<Time> {
        if self.is_paused() { None } else { self.runs_out_at }
    }

    /// When the next stage is due, if nobody steps in.
    pub fn next_stage_due(&self) -> Option<Time> {
        if self.manual {
            return self.leave_requested_at;
        }
        [self.leave_requested_at, self.runs_out_at()].into_iter().flatten().min()
    }

    pub fn faults_end(&self) -> Time {
        [self.leave_requested_at, self.runs_out_at, self.paused_since].into_iter().flatten().min().unwrap_or(Time::MAX)
    }

    /// None if it has started already.
    pub fn start(&mut self, stages: &[Stage], now: Time) -> Option<StageChange> {
        if self.stage.is_some() {
            return None;
        }
        Some(self.enter(stages, 0, now))
    }

    /// The next change that is due by `now`. Each stage starts when the last was due to end, so lateness never adds up.
    pub fn tick(&mut self, stages: &[Stage], now: Time) -> Option<StageChange> {
        let stage = self.stage?;
        let due = self.next_stage_due()?;
        if now < due {
            return None;
        }
        Some(self.enter(stages, stage + 1, due))
    }

    pub fn request_next_stage(&mut self, now: Time) {
        self.leave_requested_at.get_or_insert(now);
    }

    pub fn pause(&mut self, paused: bool, now: Time) {
        if paused {
            self.paused_since.get_or_insert(now);
            return;
        }
        let Some(paused_since) = self.paused_since.take() else { return };
        // A stage that had time left gets back the length of the pause.
        if let Some(runs_out_at) = self.runs_out_at
            && runs_out_at > paused_since
        {
            self.runs_out_at = Some(runs_out_at + (now - paused_since));
        }
    }

    fn enter(&mut self, stages: &[Stage], index: usize, at: Time) -> StageChange {
        let Some(stage) = stages.get(index) else { return StageChange::StagesEnded(at) };
        let runs_out_at = stage.duration.map(|duration| at + duration);
        let paused_since = if self.is_paused() { Some(at) } else { None };
        *self = StageClock {
            stage: Some(index),
            runs_out_at,
            manual: stage.manual,
            leave_requested_at: None,
            paused_since,
        };
        StageChange::Entered(index, at)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Follows one action a second, and gives the stage at each: a capital while its faults are on.
    fn play(stages: &[(Option<u64>, bool)], actions: &str) -> String {
        let stage = |(seconds, manual): &(Option<u64>, bool)| Stage {
            name: String::new(),
            duration: seconds.map(Duration::from_secs),
            manual: *manual,
            ends_early: false,
            faults: Vec::new(),
        };
        let stages = stages.iter().map(stage).collect::<Vec<_>>();
        let mut clock = StageClock::default();
        let mut seen = String::new();
        clock.start(&stages, Time(0));
        for (second, action) in (0..).zip(actions.chars()) {
            let now = Time(second * 1_000_000);
            match action {
                'p' | 'r' => clock.pause(action == 'p', now),
                'n' => clock.request_next_stage(now),
                _ => {}
            }
            if let Some(StageChange::StagesEnded(_)) = clock.tick(&stages, now) {
                return seen + "$";
            }
            let first_letter = if clock.faults_end() > now { b'A' } else { b'a' };
            seen.push(char::from(first_letter + clock.stage().unwrap() as u8));
        }
        seen
    }

    #[test]
    fn a_pause_stops_faults_and_time_and_a_manual_stage_waits() {
        let timed = [(Some(2), false), (Some(2), false)];
        for (stages, actions, wanted) in [
            (&timed[..], ".....", "AABB$"),
            (&timed, ".p..r....", "AaaaABB$"),
            (&timed, "p.n.r...", "aabbBB$"),
            (&timed, ".n...", "ABB$"),
            (&[(None, true), (Some(1), false)], "....n..", "AAAAB$"),
            (&[(Some(2), true)], "...prn", "AAaaa$"),
        ] {
            assert_eq!(play(stages, actions), wanted, "{actions}");
        }
    }
}
