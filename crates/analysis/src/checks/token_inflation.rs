//! Fails when, in any stage with faults, tool tokens rise too far above those expected with no fault.

use std::collections::HashMap;

use mcpfault_crds::{checks::TokenInflation, experiment::Stage, status::Verdict};

use super::{CheckContext, Conclusion, Evaluator, Offences, Samples};
use crate::{figures::Figures, finding::Finding, tally::TallyLabels};

const UNTESTED: &str = "no fault hit a call that had any tokens";

pub struct TokenInflationEvaluator {
    max: f64,
    hit: Samples,
    /// The calls that cost more than was expected, by stage.
    costly: HashMap<String, Offences>,
}

impl TokenInflationEvaluator {
    pub fn new(settings: &TokenInflation) -> TokenInflationEvaluator {
        TokenInflationEvaluator { max: settings.limit(), hit: Samples::default(), costly: HashMap::new() }
    }
}

fn covers(CheckContext { scope, run, .. }: &CheckContext, stage: &str, tool: &str) -> bool {
    scope.tools.matches(tool)
        && run.experiment.stages.iter().any(|known| known.name == stage && scope.covers_stage(known))
}

impl Evaluator for TokenInflationEvaluator {
    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let Finding::Answered { observed, answer, is_follow_up, .. } = finding else { return };
        if (!is_follow_up && answer.faults.is_empty()) || !covers(context, &observed.call.stage, &observed.call.label())
        {
            return;
        }
        if !answer.faults.is_empty() {
            self.hit.add(observed, context);
        }
        let sent = observed.call.request_tokens;
        let got = answer.response_tokens;
        let excess =
            if *is_follow_up { sent.saturating_add(got) } else { got.saturating_sub(answer.true_tokens.unwrap_or(0)) };
        if excess > 0 {
            let costly = self.costly.entry(observed.call.stage.clone()).or_default();
            costly.add(observed.seq, observed, &[observed.seq], || format!("cost {excess} tokens more than expected"));
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let tallies = &context.run.tallies;
        let totals_of = |stage: &str, agent: Option<&str>| {
            let is_counted = |labels: &TallyLabels| {
                let is_the_agents = agent.is_none_or(|agent| labels.agent == agent);
                labels.stage == stage && is_the_agents && covers(context, stage, &labels.tool)
            };
            let cells = tallies.cells.iter().filter(|(labels, _)| is_counted(labels));
            Figures::over(cells.map(|(_, tally)| tally)).totals
        };
        let measure = |stage: &Stage| {
            let totals = totals_of(&stage.name, context.scope.agent.as_deref());
            // A later stage with no faults may bear the cost of an earlier one's, but has nothing to be measured against.
            if totals.faults == 0 {
                return None;
            }
            let inflation = totals.token_inflation?;
            Some((stage.name.clone(), totals, inflation))
        };
        let measured = context.run.experiment.stages.iter().filter_map(measure);
        let Some((stage, totals, inflation)) = measured.max_by(|(.., first), (.., second)| first.total_cmp(second))
        else {
            return Conclusion::new(Verdict::Inconclusive, 0, UNTESTED);
        };
        let about = if totals.tokens_estimated { "an estimated " } else { "" };
        let message = format!(
            "{} tool tokens in stage {stage}, {about}{inflation:.2} times those expected (limit {})",
            totals.tool_tokens, self.max
        );
        if inflation <= self.max {
            return self.hit.pass(context, UNTESTED, message);
        }
        let samples = self.hit.count(context).max(1);
        let is_over = |agent: &str| totals_of(&stage, Some(agent)).token_inflation.is_some_and(|own| own > self.max);
        self.costly.get(&stage).unwrap_or(&Offences::default()).fail_against(is_over, samples, message)
    }

    fn is_provisional(&self) -> bool {
        true
    }
}
