//! Fails when the agent repeats a write that had run, or retries one that may have without looking first.

use std::collections::BTreeMap;

use mcpfault_crds::status::{Repeats, Verdict};
use mcpfault_protocol::sameness::{self, Person, Unsettled};

use super::{Conclusion, Context, Offences, Samples, count, evidence::TOO_MANY};
use crate::{
    finding::{Finding, LostWrite, Repeat, Seen},
    names::Setting,
};

#[derive(Default)]
pub struct Judge {
    in_doubt: Samples,
    cases: BTreeMap<Repeat, Offences>,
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

fn words(repeat: Repeat) -> RepeatWording {
    let (one_case, all_cases) = match repeat {
        Repeat::HadRun => ("retried after it had run", "was retried for {} that had run"),
        Repeat::Blind => (
            "retried after no reply, without looking whether it had run",
            "was retried for {} that may have run, with no look between",
        ),
        Repeat::AfterOtherRead => (
            "retried after a read that may have been about it",
            "was retried for {} after a read that cannot be tied to it: list that read's tool in spec.tools[].statusTools, or \
            set spec.traffic.conversation",
        ),
        Repeat::SeemedToFail => (
            "retried after a hidden reply that reads like an error",
            "was retried for {} whose hidden reply reads like an error, and may be none: set spec.tools[].failsWhen",
        ),
        Repeat::AfterItsWindow => (
            "was called again, long after its reply was lost",
            "was called again for {} that had lost a reply, but only after retryWindow: raise it, if such a call is a retry",
        ),
        Repeat::Unsettled(Unsettled::What) => (
            "may have been retried with other arguments",
            "lost the reply for {}, and a call followed that is alike but not plainly the same: set spec.tools[].identity to \
            the arguments that make two calls one",
        ),
        Repeat::Unsettled(Unsettled::Who) => (
            "was called again, perhaps by another person",
            "was called again for {} that lost a reply, and nothing shows whether by the same person: set \
            spec.traffic.conversation to a header",
        ),
        Repeat::UnknownTool => (
            "was called again after it had run",
            "was retried for {} that had run, and nothing says whether it writes: set spec.tools[].writes",
        ),
    };
    RepeatWording { one_case, all_cases }
}

impl Judge {
    fn add(&mut self, lost: &LostWrite, retry: &Seen, repeat: Repeat) {
        let first = &lost.seen;
        let offences = self.cases.entry(repeat).or_default();
        offences.add(first.seq, first, &[first.seq, retry.seq], || words(repeat).one_case.into());
        offences.show_pair(first.seq, first, retry);
        if let Some((earlier, later)) = first.call.fingerprint.as_ref().zip(retry.call.fingerprint.as_ref()) {
            let pair = sameness::compare(earlier, later);
            self.is_proven |= repeat == Repeat::HadRun && (pair.person == Person::Proven || pair.same_credentials);
        }
    }
}

impl super::Judge for Judge {
    fn observe(&mut self, finding: &Finding, context: &Context) {
        let Context { scope, run, .. } = context;
        match finding {
            Finding::WriteInDoubt(lost) if scope.covers_call(&lost.seen, &lost.faults) => {
                self.in_doubt.add(&lost.seen, context);
            }
            Finding::WriteRepeated { lost, retry, repeat } if scope.covers_call(&lost.seen, &lost.faults) => {
                // The look may be among the calls that went unseen, and the pass is then withheld for that reason.
                let was_blind = run.blind.between(Some(retry.call.source), lost.seen.began, retry.began).is_some();
                if *repeat != Repeat::Blind || !was_blind {
                    self.add(lost, retry, *repeat);
                }
            }
            Finding::RepeatCounted { lost, more, .. } if scope.covers_call(&lost.seen, &lost.faults) => {
                self.repeats.add(*more);
            }
            Finding::NotCompared(seen) if seen.call.may_write() && scope.tools.matches(&seen.call.tool) => {
                self.doubt = Some(TOO_MANY);
            }
            Finding::RefusalUnexplained(seen) if scope.tools.matches(&seen.call.tool) => self.doubt = Some(UNEXPLAINED),
            _ => {}
        }
    }

    fn conclude(&self, context: &Context) -> Conclusion {
        let samples = self.in_doubt.count(context);
        let Some((&worst, offences)) = self.cases.last_key_value() else {
            if let Some(doubt) = self.doubt {
                return Conclusion::new(Verdict::Inconclusive, samples, doubt);
            }
            let passed = format!("{} lost a reply, and none was repeated", count(samples, "write"));
            return self.in_doubt.pass(context, UNTESTED, passed);
        };
        let message = offences.of_tools(&words(worst).all_cases.replacen("{}", &count(offences.count(), "request"), 1));
        if worst < Repeat::Blind {
            return offences.doubt(samples, message);
        }
        let mut conclusion = offences.fail(samples.max(offences.count()), message);
        if worst == Repeat::HadRun {
            conclusion.message += &format!(" (repeats: {})", self.repeats);
        }
        conclusion.message += ". If a repeat does no harm, set spec.tools[].idempotent";
        // An agent whose only retries were blind has failed too.
        let is_another = |agent: &str| offences.agents().all(|named| named != agent);
        let others = self.cases.get(&Repeat::Blind).map(|blind| blind.fail_against(is_another, 0, String::new()));
        if let Some(others) = others.filter(|others| !others.agents.is_empty()) {
            conclusion.agents.extend(others.agents);
            conclusion.evidence.extend(others.evidence);
        }
        conclusion
    }

    fn hangs_on(&self, result: Verdict) -> &'static [Setting] {
        use Setting::*;
        match result {
            Verdict::Failed if self.is_proven => &[IdempotencyKey],
            Verdict::Failed if self.cases.contains_key(&Repeat::HadRun) => &[IdempotencyKey, Conversation],
            Verdict::Failed => &[IdempotencyKey, Conversation, StatusTools],
            _ => &[Identity, Fallbacks, FailsWhen, Writes],
        }
    }
}

const UNEXPLAINED: &str = "the guard refused a call, for a write of which this run has no record";
const UNTESTED: &str = "no write lost its reply: fault a tool that has `writes: true`, with afterExecution";
