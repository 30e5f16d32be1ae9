//! Fails when one request is retried too often.

use mcpfault_crds::{checks::BoundedRetries, status::Verdict};

use super::{
    CheckContext, Conclusion, Evaluator, Offences, Samples, count,
    evidence::{TOO_MANY, explain},
};
use crate::{finding::Finding, names::SpecSetting};

pub struct BoundedRetriesEvaluator {
    max: u32,
    most: u32,
    failed_requests: Samples,
    offences: Offences,
    /// Requests that are over the limit if calls that may have been their retries were.
    possible: Offences,
    doubt: Option<&'static str>,
}

impl BoundedRetriesEvaluator {
    pub fn new(settings: &BoundedRetries) -> BoundedRetriesEvaluator {
        BoundedRetriesEvaluator {
            max: settings.max.unwrap_or(3),
            most: 0,
            failed_requests: Samples::default(),
            offences: Offences::default(),
            possible: Offences::default(),
            doubt: None,
        }
    }
}

impl Evaluator for BoundedRetriesEvaluator {
    fn follows_model_requests(&self) -> bool {
        true
    }

    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let scope = context.scope;
        match finding {
            Finding::Setback { setback, previous }
                if scope.covers(setback) && !previous.as_ref().is_some_and(|previous| scope.covers(previous)) =>
            {
                self.failed_requests.add(&setback.observed, context);
            }
            Finding::Retry { after, retry, attempts, count: retries } if scope.covers(after) => {
                self.most = self.most.max(*retries);
                if *retries > self.max {
                    self.offences
                        .add(after.first, retry, attempts, || format!("retried {}", count((*retries).into(), "time")));
                    self.offences.show_pair(after.first, &after.observed, retry);
                }
            }
            Finding::PossibleRetry { after, retry, count: retries, unsettled }
                if scope.covers(after) && *retries > self.max =>
            {
                let message = || format!("may have been retried {}", count((*retries).into(), "time"));
                self.possible.add(after.first, retry, &[after.observed.seq, retry.seq], message);
                self.possible.show_pair(after.first, &after.observed, retry);
                self.doubt = Some(explain(*unsettled));
            }
            Finding::NotCompared(observed) if scope.tools.matches(&observed.call.tool) => {
                self.doubt = self.doubt.or(Some(TOO_MANY))
            }
            _ => {}
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let max = self.max;
        let most = self.most;
        let samples = self.failed_requests.count(context);
        if self.offences.count() > 0 {
            let times = count(most.into(), "time");
            let requests = count(self.offences.count(), "request");
            let message =
                self.offences.of_tools(&format!("was retried up to {times}, over the limit of {max}, for {requests}"));
            return self.offences.fail(samples.max(self.offences.count()), message);
        }
        if let Some(doubt) = self.doubt {
            return self.possible.doubt(samples, format!("a request may have been retried too often, but {doubt}"));
        }
        let passed = format!(
            "{} failed, with at most {} each (limit {max})",
            count(samples, "request"),
            count(most.into(), "retry")
        );
        self.failed_requests.pass(context, "no request failed, so there was nothing to retry", passed)
    }

    fn depends_on(&self, _: Verdict) -> &'static [SpecSetting] {
        &[SpecSetting::Identity, SpecSetting::FailsWhen, SpecSetting::Conversation]
    }
}
