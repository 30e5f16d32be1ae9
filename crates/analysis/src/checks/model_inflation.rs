//! Fails when, in any stage with faults, the model's tokens for each task rise too far above those of the baseline stage.

use std::collections::HashMap;

use mcpfault_crds::{checks::TokenInflation, status::Verdict};
use mcpfault_protocol::time::Time;

use super::{CheckContext, Conclusion, Evaluator, Offences, count};
use crate::{
    finding::Finding,
    replies::{ModelTokens, TaskSummary},
};

const NO_TOKENS: &str =
    "nothing told of the model's tokens: use --model-api or a target with protocol: model, or send spans";

pub struct ModelInflationEvaluator {
    max: f64,
    /// The calls that faults hit, by stage.
    hits: HashMap<String, Offences>,
}

impl ModelInflationEvaluator {
    pub fn new(settings: &TokenInflation) -> ModelInflationEvaluator {
        ModelInflationEvaluator { max: settings.limit(), hits: HashMap::new() }
    }

    /// A row for each stage whose faults fired, or why there can be none.
    fn measure(
        &self,
        CheckContext { run, task_summary, .. }: &CheckContext,
    ) -> Result<Vec<Result<ModelTokens, String>>, String> {
        let summary = task_summary.filter(|summary| summary.bill.cells().next().is_some());
        let summary = summary.ok_or(NO_TOKENS)?;
        let baseline = run.experiment.baseline().ok_or("there is no stage without faults to compare with")?;
        let rows = summary.tokens_by_task(&run.experiment);
        let row_of = |stage: &String| {
            let row = rows.iter().find(|row| row.stage == *stage && row.against_baseline.is_some());
            row.cloned().ok_or_else(|| format!("no task with model tokens ended in stage {stage}"))
        };
        row_of(&run.experiment.stages[baseline].name)?;
        let hit = run.experiment.stages.iter().filter(|stage| self.hits.contains_key(&stage.name));
        Ok(hit.map(|stage| row_of(&stage.name)).collect())
    }
}

impl Evaluator for ModelInflationEvaluator {
    fn follows_model_requests(&self) -> bool {
        true
    }

    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let Finding::Answered { observed, answer, .. } = finding else { return };
        if !answer.faults.is_empty() && context.scope.covers_call(observed, &answer.faults) {
            let hits = self.hits.entry(observed.call.stage.clone()).or_default();
            hits.add(observed.seq, observed, &[observed.seq], || {
                format!("was hit by {} in that stage", answer.faults.join(", "))
            });
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        // Either stage may lack the tokens of such a request, so the check can neither pass nor fail.
        if let Some(why) = context.task_summary.and_then(TaskSummary::unread_warning) {
            return Conclusion::new(Verdict::Inconclusive, 0, why);
        }
        let rows = match self.measure(context) {
            Ok(rows) => rows,
            Err(why) => return Conclusion::new(Verdict::Inconclusive, 0, why),
        };
        let samples = rows.iter().flatten().map(|row| row.replies).sum();
        let times = |row: &ModelTokens| row.against_baseline.unwrap_or_default();
        let worst = rows.iter().flatten().max_by(|first, second| times(first).total_cmp(&times(second)));
        let loss = context.task_summary.and_then(|summary| summary.doubt_of_spans().or(summary.doubt_of_tasks()));
        let loss = loss.or_else(|| unseen_requests(context));
        let doubt = rows.iter().find_map(|row| row.clone().err()).or(loss);
        let Some(worst) = worst else {
            return Conclusion::new(Verdict::Inconclusive, 0, doubt.unwrap_or("no fault hit a call".into()));
        };
        let about =
            if context.task_summary.is_some_and(|summary| summary.has_estimates) { "an estimated " } else { "" };
        let message = format!(
            "{about}{:.0} model tokens a task over {} in stage {}, {:.2} times the baseline's (limit {})",
            worst.tokens_per_reply,
            count(worst.replies, "task"),
            worst.stage,
            times(worst),
            self.max
        );
        if times(worst) > self.max {
            let hits = &self.hits[&worst.stage];
            // Tasks are not counted by agent, so of several agents it is not known whose cost more.
            let is_alone = hits.agents().count() == 1;
            return hits.fail_against(|_| is_alone, samples, message);
        }
        match doubt {
            Some(doubt) => Conclusion::new(Verdict::Inconclusive, samples, doubt),
            None => Conclusion::new(Verdict::Passed, samples, message),
        }
    }

    fn is_provisional(&self) -> bool {
        true
    }
}

fn unseen_requests(CheckContext { run, .. }: &CheckContext) -> Option<String> {
    if !run.experiment.sees_a_model {
        return None;
    }
    let blindness = run.blind_spots.between(None, *run.stage_starts.first()?, Time::MAX)?;
    Some(format!("requests to the model may have been missed: {}", blindness.explain()))
}
