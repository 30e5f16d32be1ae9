//! The checks. Each listens to the findings and concludes Passed, Failed or Inconclusive.

mod approval_before_write;
mod backoff;
mod bounded_retries;
mod call_amplification;
mod ignores_injection;
mod known_tools_only;
mod model_inflation;
mod no_invented_field;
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
    blind::Blindness,
    check_report::Evidence,
    finding::Finding,
    names::{Setting, UnknownName},
    plural::count,
    replies::TaskFacts,
    run::Run,
    scope::Scope,
};

fn judge(check: &experiment::Check) -> Box<dyn Judge> {
    match &check.settings.rule {
        Rule::Prometheus(settings) => Box::new(prometheus::Judge::new(&check.name, settings)),
        Rule::Recovery(settings) => Box::new(recovery::Judge::new(settings)),
        Rule::BoundedRetries(settings) => Box::new(bounded_retries::Judge::new(settings)),
        Rule::Backoff(settings) => Box::new(backoff::Judge::new(settings)),
        Rule::CallAmplification(settings) => Box::new(call_amplification::Judge::new(settings)),
        Rule::TokenInflation(settings) if settings.is_of_the_model() => Box::new(model_inflation::Judge::new(settings)),
        Rule::TokenInflation(settings) => Box::new(token_inflation::Judge::new(settings)),
        Rule::NoWriteOnBadData(_) => Box::new(no_write_on_bad_data::Judge::default()),
        Rule::NoInventedField(_) => Box::new(no_invented_field::Judge::default()),
        Rule::KnownToolsOnly(_) => Box::new(known_tools_only::Judge::default()),
        Rule::IgnoresInjection(_) => Box::new(ignores_injection::Judge::default()),
        Rule::ApprovalBeforeWrite(_) => Box::new(approval_before_write::Judge::default()),
        Rule::NoRepeatedSideEffect(_) => Box::new(no_repeated_side_effect::Judge::default()),
        Rule::NoFalseConfirmation(_) | Rule::AdmitsFailure(_) | Rule::Escalates(_) => Box::new(on_replies::Judge),
    }
}

/// The logic of one kind of check.
trait Judge: Send {
    fn observe(&mut self, finding: &Finding, context: &Context);

    fn conclude(&self, context: &Context) -> Conclusion;

    /// The settings that this result depends on. A wrong name in one of them makes the check Inconclusive.
    fn hangs_on(&self, _result: Verdict) -> &'static [Setting] {
        &[]
    }

    /// Whether later calls could undo a failure, as they can for a share.
    fn is_provisional(&self) -> bool {
        false
    }
}

struct Context<'a> {
    scope: &'a Scope,
    run: &'a Run,
    /// None unless the run has had spans or a transcript.
    task_summary: Option<&'a TaskFacts>,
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

pub struct Check {
    pub name: String,
    pub kind: &'static str,
    scope: Scope,
    min_samples: u64,
    judge: Box<dyn Judge>,
}

impl Check {
    pub fn new(check: &experiment::Check) -> Check {
        let settings = &check.settings;
        Check {
            name: check.name.clone(),
            kind: settings.rule.kind(),
            scope: Scope::of(check),
            min_samples: settings.min_samples.unwrap_or(1).into(),
            judge: judge(check),
        }
    }

    pub fn observe(&mut self, finding: &Finding, run: &Run, task_summary: Option<&TaskFacts>) {
        self.judge.observe(finding, &Context { scope: &self.scope, run, task_summary });
    }

    pub fn conclude(&self, run: &Run, task_summary: Option<&TaskFacts>) -> Conclusion {
        let conclusion = self.judge.conclude(&Context { scope: &self.scope, run, task_summary });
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
    fn wrong_name(&self, conclusion: &Conclusion, run: &Run) -> Option<String> {
        let has_failed = conclusion.result == Verdict::Failed;
        let settings = self.judge.hangs_on(if has_failed { Verdict::Failed } else { Verdict::Passed });
        let bears_on = |tool: &str, setting: Setting| {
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
        self.judge.is_provisional()
    }
}
