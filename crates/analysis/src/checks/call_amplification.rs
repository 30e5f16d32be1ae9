//! Fails when calls per second rise too far above those of the baseline stage.

use std::{collections::HashMap, time::Duration};

use mcpfault_crds::{checks::CallAmplification, status::Verdict};
use mcpfault_protocol::time::Time;

use super::{CheckContext, Conclusion, Evaluator, Offences};
use crate::{finding::Finding, run::RunState, tally::MAX_AGENTS};

/// A rate over less time than this says little.
const SHORTEST_STAGE: Duration = Duration::from_secs(1);

pub struct CallAmplificationEvaluator {
    max: f64,
    stages: HashMap<String, StageCalls>,
}

#[derive(Default)]
struct StageCalls {
    calls: u64,
    by_agent: HashMap<String, AgentCalls>,
    /// How many of its calls a fault hit.
    hit: u64,
    /// A few of each agent's calls, to show where it is the worst stage: those made because of a setback, if any.
    follow_ups: Offences,
    first: Offences,
}

struct AgentCalls {
    calls: u64,
    first_seq: u64,
}

/// A stage that lasted long enough to have a rate.
struct MeasuredStage<'a> {
    name: &'a str,
    calls_per_second: f64,
    stage: &'a StageCalls,
}

impl StageCalls {
    fn share_of(&self, agent: &str) -> f64 {
        self.by_agent.get(agent).map_or(0.0, |own| own.calls as f64 / self.calls as f64)
    }
}

impl CallAmplificationEvaluator {
    pub fn new(settings: &CallAmplification) -> CallAmplificationEvaluator {
        CallAmplificationEvaluator { max: settings.max.unwrap_or(2.0), stages: HashMap::new() }
    }

    fn measure<'a>(&'a self, run: &'a RunState, index: usize) -> Option<MeasuredStage<'a>> {
        let name = &run.experiment.stages[index].name;
        let stage = self.stages.get(name)?;
        let length = run.stage_length(index);
        if length < SHORTEST_STAGE {
            return None;
        }
        Some(MeasuredStage { name, calls_per_second: stage.calls as f64 / length.as_secs_f64(), stage })
    }
}

impl Evaluator for CallAmplificationEvaluator {
    fn follows_model_requests(&self) -> bool {
        true
    }

    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let Finding::Answered { observed, answer, is_follow_up, .. } = finding else { return };
        if context.run.is_settling_at(observed.began) {
            return;
        }
        let stage = self.stages.entry(observed.call.stage.clone()).or_default();
        stage.hit += u64::from(!answer.faults.is_empty());
        if context.scope.tools.matches(&observed.call.tool) && !observed.call.resumed && !observed.call.is_to_a_model()
        {
            stage.calls += 1;
            if stage.by_agent.len() < MAX_AGENTS && !stage.by_agent.contains_key(&observed.call.agent) {
                stage.by_agent.insert(observed.call.agent.clone(), AgentCalls { calls: 0, first_seq: observed.seq });
            }
            let Some(AgentCalls { calls, first_seq }) = stage.by_agent.get_mut(&observed.call.agent) else { return };
            *calls += 1;
            let (kept, message) = if *is_follow_up {
                (&mut stage.follow_ups, "was called again after failures")
            } else {
                (&mut stage.first, "was called")
            };
            kept.add(*first_seq, observed, &[observed.seq], || message.into());
        }
    }

    fn conclude(&self, CheckContext { scope, run, .. }: &CheckContext) -> Conclusion {
        let unsure = |why: &str| Conclusion::new(Verdict::Inconclusive, 0, why);
        let baseline_index = run.experiment.baseline();
        let baseline = baseline_index.and_then(|index| self.measure(run, index));
        let Some(baseline) = baseline.filter(|baseline| baseline.calls_per_second > 0.0) else {
            return unsure(
                "there is no baseline: it takes a stage with no faults, of a second or more, with calls in it",
            );
        };
        let mut judged = Vec::new();
        for (index, stage) in run.experiment.stages.iter().enumerate() {
            if Some(index) != baseline_index && scope.covers_stage(stage) {
                judged.extend(self.measure(run, index));
            }
        }
        let was_any_hit = self.stages.values().any(|stage| stage.hit > 0);
        let worst = judged.iter().max_by(|first, second| first.calls_per_second.total_cmp(&second.calls_per_second));
        let &MeasuredStage { name, calls_per_second: rate, stage } = match worst {
            Some(worst) if was_any_hit => worst,
            _ => return unsure("no fault hit a call in a stage that lasted a second or more"),
        };
        let since = run.stage_starts.first().map_or(Time::MAX, |start| *start + SHORTEST_STAGE);
        if let Some(why) = run.blind_spots.between(None, since, Time::MAX) {
            return Conclusion::unseen(why, 0);
        }

        let samples = judged.iter().map(|measured| measured.stage.calls).sum();
        let usual = baseline.calls_per_second;
        let times = rate / usual;
        let message =
            format!("{rate:.1} calls a second in stage {name}, {times:.2} times the baseline's (limit {})", self.max);
        if times <= self.max {
            return Conclusion::new(Verdict::Passed, samples, message);
        }
        let is_over = |agent: &str| rate * stage.share_of(agent) > self.max * usual * baseline.stage.share_of(agent);
        let has_follow_ups = stage.follow_ups.agents().any(|agent| is_over(agent));
        let shown = if has_follow_ups { &stage.follow_ups } else { &stage.first };
        shown.fail_against(is_over, samples, message)
    }

    fn is_provisional(&self) -> bool {
        true
    }
}
