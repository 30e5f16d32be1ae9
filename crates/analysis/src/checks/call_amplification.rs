//! Fails when calls per second rise too far above those of the baseline stage.

use std::{collections::HashMap, time::Duration};

use mcpfault_crds::{checks::CallAmplification, status::Verdict};
use mcpfault_protocol::time::Time;

use super::{Conclusion, Context, Offences};
use crate::{finding::Finding, tally::MAX_AGENTS};

/// A rate over less time than this says little.
const SHORTEST_STAGE: Duration = Duration::from_secs(1);

pub struct Judge {
    max: f64,
    stages: HashMap<String, Stage>,
}

#[derive(Default)]
struct Stage {
    calls: u64,
    /// Each agent's calls, and the `seq` of its first.
    by_agent: HashMap<String, (u64, u64)>,
    hit: u64,
    /// A few of each agent's calls, to show where it is the worst stage: those made because of a setback, if any.
    extra: Offences,
    first: Offences,
}

impl Stage {
    fn share_of(&self, agent: &str) -> f64 {
        self.by_agent.get(agent).map_or(0.0, |(calls, _)| *calls as f64 / self.calls as f64)
    }
}

impl Judge {
    pub fn new(settings: &CallAmplification) -> Judge {
        Judge { max: settings.max.unwrap_or(2.0), stages: HashMap::new() }
    }
}

impl super::Judge for Judge {
    fn observe(&mut self, finding: &Finding, context: &Context) {
        let Finding::Answered { seen, answer, extra, .. } = finding else { return };
        if context.run.is_settling_at(seen.began) {
            return;
        }
        let stage = self.stages.entry(seen.call.stage.clone()).or_default();
        stage.hit += u64::from(!answer.faults.is_empty());
        if context.scope.tools.matches(&seen.call.tool) && !seen.call.resumed {
            stage.calls += 1;
            if stage.by_agent.len() < MAX_AGENTS && !stage.by_agent.contains_key(&seen.call.agent) {
                stage.by_agent.insert(seen.call.agent.clone(), (0, seen.seq));
            }
            let Some((calls, first)) = stage.by_agent.get_mut(&seen.call.agent) else { return };
            *calls += 1;
            let (kept, message) = if *extra {
                (&mut stage.extra, "was called again after failures")
            } else {
                (&mut stage.first, "was called")
            };
            kept.add(*first, seen, &[seen.seq], || message.into());
        }
    }

    fn conclude(&self, Context { scope, run, .. }: &Context) -> Conclusion {
        let measured = |place: usize| {
            let stage = self.stages.get(&run.experiment.stages[place].name)?;
            let length = run.stage_length(place);
            (length >= SHORTEST_STAGE).then(|| (stage.calls as f64 / length.as_secs_f64(), stage))
        };
        let unsure = |why: &str| Conclusion::new(Verdict::Inconclusive, 0, why);
        let Some((place, (usual, baseline))) = run
            .experiment
            .baseline()
            .and_then(|place| Some((place, measured(place)?)))
            .filter(|(_, (usual, _))| *usual > 0.0)
        else {
            return unsure(
                "there is no baseline: it takes a stage with no faults, of a second or more, with calls in it",
            );
        };
        let judged =
            run.experiment.stages.iter().enumerate().filter(|(i, stage)| *i != place && scope.covers_stage(stage));
        let judged: Vec<_> = judged.filter_map(|(i, stage)| Some((&stage.name, measured(i)?))).collect();
        let worst = judged.iter().max_by(|(_, (a, _)), (_, (b, _))| a.total_cmp(b));
        let Some((name, (rate, stage))) = worst.filter(|_| self.stages.values().any(|stage| stage.hit > 0)) else {
            return unsure("no fault hit a call in a stage that lasted a second or more");
        };
        if let Some(why) = run.blind.between(
            None,
            run.stage_starts.first().map_or(Time::MAX, |start| *start + SHORTEST_STAGE),
            Time::MAX,
        ) {
            return Conclusion::unseen(why, 0);
        }
        let samples = judged.iter().map(|(_, (_, stage))| stage.calls).sum();
        let times = rate / usual;
        let message =
            format!("{rate:.1} calls a second in stage {name}, {times:.2} times the baseline's (limit {})", self.max);
        if times <= self.max {
            return Conclusion::new(Verdict::Passed, samples, message);
        }
        let is_over = |agent: &str| rate * stage.share_of(agent) > self.max * usual * baseline.share_of(agent);
        let has_extra_calls = stage.extra.agents().any(|agent| is_over(agent));
        let shown = if has_extra_calls { &stage.extra } else { &stage.first };
        shown.fail_against(is_over, samples, message)
    }

    fn is_provisional(&self) -> bool {
        true
    }
}
