//! Fails when a retry comes too soon, or sooner than `Retry-After`.

use std::time::Duration;

use mcpfault_crds::{checks::Backoff, status::Verdict};

use super::{Cases, CheckContext, Conclusion, Evaluator, Wording, evidence::explain};
use crate::{finding::Finding, names::SpecSetting};

pub struct BackoffEvaluator {
    min: Duration,
    cases: Cases,
}

impl BackoffEvaluator {
    pub fn new(settings: &Backoff) -> BackoffEvaluator {
        BackoffEvaluator { min: settings.min.map_or(Duration::from_millis(100), |min| min.0), cases: Cases::default() }
    }
}

impl Evaluator for BackoffEvaluator {
    fn follows_model_requests(&self) -> bool {
        true
    }

    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let (after, retry, unsettled) = match finding {
            Finding::Retry { after, retry, .. } => (after, retry, None),
            Finding::PossibleRetry { after, retry, unsettled, .. } => (after, retry, Some(*unsettled)),
            _ => return,
        };
        let wanted = self.min.max(after.retry_after.unwrap_or_default());
        // A client that gave up in silence did so at some time after it made the call.
        let longest_wait = retry.began - if after.inferred { after.observed.began } else { after.at };
        if !context.scope.covers(after) || (after.inferred && longest_wait >= wanted) {
            return;
        }
        if let Some(unsettled) = unsettled {
            if longest_wait < wanted {
                self.cases.doubt = Some(explain(unsettled));
            }
            return;
        }
        self.cases.samples.add_at_once(&after.observed);
        if longest_wait < wanted {
            let message = || format!("retried after {longest_wait:.1?}, where {wanted:?} was due");
            self.cases.offences.add(retry.seq, retry, &[after.observed.seq, retry.seq], message);
            self.cases.offences.show_pair(retry.seq, &after.observed, retry);
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let wording = Wording {
            failed: "was retried too soon",
            sample: "retry",
            passed: "and each waited long enough",
            untested: "there was no retry whose wait could be measured",
        };
        self.cases.conclude(context, wording)
    }

    fn depends_on(&self, _: Verdict) -> &'static [SpecSetting] {
        &[SpecSetting::Identity, SpecSetting::FailsWhen, SpecSetting::Conversation]
    }
}
