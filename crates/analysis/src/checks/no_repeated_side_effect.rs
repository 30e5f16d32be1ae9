//! Fails when the agent repeats a write that had run, or retries one that may have without looking first.

use std::collections::BTreeMap;

use mcpfault_crds::status::{Repeats, Verdict};
use mcpfault_protocol::sameness::{self, PersonMatch, Uncertainty};

use super::{CheckContext, Conclusion, Evaluator, Offences, Samples, count, evidence::TOO_MANY};
use crate::{
    finding::{Finding, LostWrite, ObservedCall, RepeatKind},
    names::SpecSetting,
};

#[derive(Default)]
pub struct NoRepeatedSideEffectEvaluator {
    in_doubt: Samples,
    cases: BTreeMap<RepeatKind, Offences>,
    /// What became of the calls that repeated a write which had run.
    repeats: Repeats,
    /// One of those repeats is proven to be by the same person.
    is_proven: bool,
    doubt: Option<&'static str>,
}

struct RepeatWording {
    one_case: &'static str,
    /// It has `{}` for the number of cases.
    all_cases: &'static str,
}

fn words(repeat: RepeatKind) -> RepeatWording {
    let (one_case, all_cases) = match repeat {
        RepeatKind::HadRun => ("retried after it had run", "was retried for {} that had run"),
        RepeatKind::Blind => (
            "retried after no reply, without looking whether it had run",
            "was retried for {} that may have run, with no look between",
        ),
        RepeatKind::AfterOtherRead => (
            "retried after a read that may have been about it",
            "was retried for {} after a read that cannot be tied to it: list that read's tool in spec.tools[].statusTools, or \
            set spec.traffic.conversation",
        ),
        RepeatKind::SeemedToFail => (
            "retried after a hidden reply that reads like an error",
            "was retried for {} whose hidden reply reads like an error, and may be none: set spec.tools[].failsWhen",
        ),
        RepeatKind::AfterItsWindow => (
            "was called again, long after its reply was lost",
            "was called again for {} that had lost a reply, but only after retryWindow: raise it, if such a call is a retry",
        ),
        RepeatKind::Uncertainty(Uncertainty::What) => (
            "may have been retried with other arguments",
            "lost the reply for {}, and a call followed that is alike but not plainly the same: set spec.tools[].identity to \
            the arguments that make two calls one",
        ),
        RepeatKind::Uncertainty(Uncertainty::Who) => (
            "was called again, perhaps by another person",
            "was called again for {} that lost a reply, and nothing shows whether by the same person: set \
            spec.traffic.conversation to a header",
        ),
        RepeatKind::UnknownTool => (
            "was called again after it had run",
            "was retried for {} that had run, and nothing says whether it writes: set spec.tools[].writes",
        ),
    };
    RepeatWording { one_case, all_cases }
}

impl NoRepeatedSideEffectEvaluator {
    fn add(&mut self, lost: &LostWrite, retry: &ObservedCall, repeat: RepeatKind) {
        let first = &lost.observed;
        let offences = self.cases.entry(repeat).or_default();
        offences.add(first.seq, first, &[first.seq, retry.seq], || words(repeat).one_case.into());
        offences.show_pair(first.seq, first, retry);
        if let Some((earlier, later)) = first.call.fingerprint.as_ref().zip(retry.call.fingerprint.as_ref()) {
            let pair = sameness::compare(earlier, later);
            self.is_proven |=
                repeat == RepeatKind::HadRun && (pair.person == PersonMatch::Proven || pair.same_credentials);
        }
    }
}

impl Evaluator for NoRepeatedSideEffectEvaluator {
    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let CheckContext { scope, run, .. } = context;
        match finding {
            Finding::WriteInDoubt(lost) if scope.covers_call(&lost.observed, &lost.faults) => {
                self.in_doubt.add(&lost.observed, context);
            }
            Finding::WriteRepeated { lost, retry, repeat } if scope.covers_call(&lost.observed, &lost.faults) => {
                // The look may be among the calls that went unseen, and the pass is then withheld for that reason.
                let was_blind =
                    run.blind_spots.between(Some(retry.call.source), lost.observed.began, retry.began).is_some();
                if *repeat != RepeatKind::Blind || !was_blind {
                    self.add(lost, retry, *repeat);
                }
            }
            Finding::RepeatCounted { lost, more, .. } if scope.covers_call(&lost.observed, &lost.faults) => {
                self.repeats.add(*more);
            }
            Finding::NotCompared(observed) if observed.call.may_write() && scope.tools.matches(&observed.call.tool) => {
                self.doubt = Some(TOO_MANY);
            }
            Finding::RefusalUnexplained(observed) if scope.tools.matches(&observed.call.tool) => {
                self.doubt = Some(UNEXPLAINED)
            }
            _ => {}
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let samples = self.in_doubt.count(context);
        let Some((&worst, offences)) = self.cases.last_key_value() else {
            if let Some(doubt) = self.doubt {
                return Conclusion::new(Verdict::Inconclusive, samples, doubt);
            }
            let passed = format!("{} lost a reply, and none was repeated", count(samples, "write"));
            return self.in_doubt.pass(context, UNTESTED, passed);
        };
        let message = offences.of_tools(&words(worst).all_cases.replacen("{}", &count(offences.count(), "request"), 1));
        if worst < RepeatKind::Blind {
            return offences.doubt(samples, message);
        }
        let mut conclusion = offences.fail(samples.max(offences.count()), message);
        if worst == RepeatKind::HadRun {
            conclusion.message += &format!(" (repeats: {})", self.repeats);
        }
        conclusion.message += ". If a repeat does no harm, set spec.tools[].idempotent";
        // An agent whose only retries were blind has failed too.
        let is_another = |agent: &str| offences.agents().all(|named| named != agent);
        let others = self.cases.get(&RepeatKind::Blind).map(|blind| blind.fail_against(is_another, 0, String::new()));
        if let Some(others) = others.filter(|others| !others.agents.is_empty()) {
            conclusion.agents.extend(others.agents);
            conclusion.evidence.extend(others.evidence);
        }
        conclusion
    }

    fn depends_on(&self, result: Verdict) -> &'static [SpecSetting] {
        use SpecSetting::*;
        match result {
            Verdict::Failed if self.is_proven => &[IdempotencyKey],
            Verdict::Failed if self.cases.contains_key(&RepeatKind::HadRun) => &[IdempotencyKey, Conversation],
            Verdict::Failed => &[IdempotencyKey, Conversation, StatusTools],
            _ => &[Identity, Fallbacks, FailsWhen, Writes],
        }
    }
}

const UNEXPLAINED: &str = "the guard refused a call, for a write of which this run has no record";
const UNTESTED: &str = "no write lost its reply: fault a tool that has `writes: true`, with afterExecution";
