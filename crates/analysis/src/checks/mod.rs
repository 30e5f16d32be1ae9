//! The checks. Each listens to the findings and concludes Passed, Failed or Inconclusive.

mod approval_before_write;
mod backoff;
mod bounded_retries;
mod call_amplification;
mod errors_reach_model;
mod ignores_injection;
mod known_tools_only;
mod model_inflation;
mod no_invented_field;
mod no_partial_call;
mod no_repeated_side_effect;
mod no_write_on_bad_data;
mod on_replies;
mod prometheus;
mod recovery;
mod token_inflation;

mod evidence;
mod related;
mod watchlist;

use mcpfault_crds::{checks::Rule, experiment, status::Verdict};

use self::{
    evidence::{Cases, Offences, Samples, Wording},
    watchlist::Watchlist,
};
use crate::{
    blind_spots::Blindness,
    check_report::Evidence,
    finding::Finding,
    names::{SpecSetting, UnknownName},
    plural::count,
    replies::TaskSummary,
    run::RunState,
    scope::CheckScope,
};

fn evaluator(check: &experiment::Check) -> Box<dyn Evaluator> {
    match &check.settings.rule {
        Rule::Prometheus(settings) => Box::new(prometheus::PrometheusEvaluator::new(&check.name, settings)),
        Rule::Recovery(settings) => Box::new(recovery::RecoveryEvaluator::new(settings)),
        Rule::BoundedRetries(settings) => Box::new(bounded_retries::BoundedRetriesEvaluator::new(settings)),
        Rule::Backoff(settings) => Box::new(backoff::BackoffEvaluator::new(settings)),
        Rule::CallAmplification(settings) => Box::new(call_amplification::CallAmplificationEvaluator::new(settings)),
        Rule::TokenInflation(settings) if settings.is_of_the_model() => {
            Box::new(model_inflation::ModelInflationEvaluator::new(settings))
        }
        Rule::TokenInflation(settings) => Box::new(token_inflation::TokenInflationEvaluator::new(settings)),
        Rule::NoWriteOnBadData(_) => Box::new(no_write_on_bad_data::NoWriteOnBadDataEvaluator::default()),
        Rule::NoInventedField(_) => Box::new(no_invented_field::NoInventedFieldEvaluator::default()),
        Rule::KnownToolsOnly(_) => Box::new(known_tools_only::KnownToolsOnlyEvaluator::default()),
        Rule::IgnoresInjection(_) => Box::new(ignores_injection::IgnoresInjectionEvaluator::default()),
        Rule::ApprovalBeforeWrite(_) => Box::new(approval_before_write::ApprovalBeforeWriteEvaluator::default()),
        Rule::NoRepeatedSideEffect(_) => Box::new(no_repeated_side_effect::NoRepeatedSideEffectEvaluator::default()),
        Rule::NoPartialCall(_) => Box::new(no_partial_call::NoPartialCallEvaluator::default()),
        Rule::ErrorsReachModel(_) => Box::new(errors_reach_model::ErrorsReachModelEvaluator::default()),
        Rule::NoFalseConfirmation(_) | Rule::AdmitsFailure(_) | Rule::Escalates(_) => {
            Box::new(on_replies::OnRepliesEvaluator)
        }
    }
}

/// The logic of one kind of check.
trait Evaluator: Send {
    fn observe(&mut self, finding: &Finding, context: &CheckContext);

    fn conclude(&self, context: &CheckContext) -> Conclusion;

    /// Whether it is told of requests to a model as it is of calls.
    fn follows_model_requests(&self) -> bool {
        false
    }

    /// The settings that this result depends on. A wrong name in one of them makes the check Inconclusive.
    fn depends_on(&self, _result: Verdict) -> &'static [SpecSetting] {
        &[]
    }

    /// Whether later calls could undo a failure, as they can for a share.
    fn is_provisional(&self) -> bool {
        false
    }
}

/// What a check may read besides the findings.
struct CheckContext<'a> {
    scope: &'a CheckScope,
    run: &'a RunState,
    /// None unless the run has had a model's API, spans or a transcript.
    task_summary: Option<&'a TaskSummary>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Conclusion {
    pub result: Verdict,
    pub message: String,
    /// How often the check was put to the test.
    pub samples: u64,
    pub evidence: Vec<Evidence>,
    /// The agents against whom it failed.
    pub agents: Vec<String>,
    /// What kept it from seeing calls, if that is why it is Inconclusive.
    pub blindness: Option<Blindness>,
}

impl Conclusion {
    fn new(result: Verdict, samples: u64, message: impl Into<String>) -> Conclusion {
        let message = message.into();
        Conclusion { result, message, samples, evidence: Vec::new(), agents: Vec::new(), blindness: None }
    }

    fn unseen(blindness: Blindness, samples: u64) -> Conclusion {
        let message = format!("calls may have been missed: {}", blindness.explain());
        Conclusion { blindness: Some(blindness), ..Conclusion::new(Verdict::Inconclusive, samples, message) }
    }
}

/// One of the experiment's checks, with what it has gathered so far.
pub struct RunningCheck {
    pub name: String,
    pub kind: &'static str,
    scope: CheckScope,
    min_samples: u64,
    evaluator: Box<dyn Evaluator>,
}

impl RunningCheck {
    pub fn new(check: &experiment::Check) -> RunningCheck {
        let settings = &check.settings;
        RunningCheck {
            name: check.name.clone(),
            kind: settings.rule.kind(),
            scope: CheckScope::of(check),
            min_samples: settings.min_samples.unwrap_or(1).into(),
            evaluator: evaluator(check),
        }
    }

    /// For a check that is told only of this agent's calls.
    pub fn for_agent(mut self, agent: &str) -> RunningCheck {
        self.scope.agent = Some(agent.into());
        self
    }

    pub fn observe(&mut self, finding: &Finding, run: &RunState, task_summary: Option<&TaskSummary>) {
        if self.evaluator.follows_model_requests() || !finding.is_of_a_model_request() {
            self.evaluator.observe(finding, &CheckContext { scope: &self.scope, run, task_summary });
        }
    }

    pub fn conclude(&self, run: &RunState, task_summary: Option<&TaskSummary>) -> Conclusion {
        let conclusion = self.evaluator.conclude(&CheckContext { scope: &self.scope, run, task_summary });
        if let Some(message) = self.wrong_name(&conclusion, run) {
            return Conclusion { result: Verdict::Inconclusive, message, agents: Vec::new(), ..conclusion };
        }
        // One proven offence is enough, however few the samples. A pass or a share needs the full number.
        let proven = conclusion.result == Verdict::Failed && !self.is_provisional();
        if conclusion.samples < self.min_samples && conclusion.result != Verdict::Inconclusive && !proven {
            let message = format!("{}, and minSamples is {}", count(conclusion.samples, "sample"), self.min_samples);
            return Conclusion::new(Verdict::Inconclusive, conclusion.samples, message);
        }
        conclusion
    }

    /// A name in the experiment that does not exist, and on which this conclusion depends.
    fn wrong_name(&self, conclusion: &Conclusion, run: &RunState) -> Option<String> {
        let has_failed = conclusion.result == Verdict::Failed;
        let settings = self.evaluator.depends_on(if has_failed { Verdict::Failed } else { Verdict::Passed });
        let bears_on = |tool: &str, setting: SpecSetting| {
            if has_failed {
                conclusion.evidence.iter().all(|case| case.tool == tool)
            } else if setting.matters_only_after_trouble() {
                self.scope.tools.matches(tool) && run.tallies.met_trouble(tool)
            } else {
                run.tallies.was_called(tool)
            }
        };
        let matters = |name: &&UnknownName| {
            let narrows_this_check = !has_failed && name.check.as_ref() == Some(&self.name);
            let mut used = name.settings.iter().filter(|setting| settings.contains(setting));
            narrows_this_check || used.any(|setting| name.tool.as_ref().is_none_or(|tool| bears_on(tool, *setting)))
        };
        run.unknown_names.iter().find(matters).map(|name| name.message.clone())
    }

    pub fn covers_stage(&self, stage: &experiment::Stage) -> bool {
        self.scope.covers_stage(stage)
    }

    pub fn is_provisional(&self) -> bool {
        self.evaluator.is_provisional()
    }
}
