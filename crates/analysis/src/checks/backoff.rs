//! Fails when a retry comes too soon, or sooner than `Retry-After`.

use std::time::Duration;

use mcpfault_crds::{checks::Backoff, status::Verdict};

use super::{Cases, Conclusion, Context, Wording, evidence::explain};
use crate::{finding::Finding, names::Setting};

pub struct Judge {
    min: Duration,
    cases: Cases,
}

impl Judge {
    pub fn new(settings: &Backoff) -> Judge {
        Judge { min: settings.min.map_or(Duration::from_millis(100), |min| min.0), cases: Cases::default() }
    }
}

impl super::Judge for Judge {
    fn observe(&mut self, finding: &Finding, context: &Context) {
        let (after, retry, unsettled) = match finding {
            Finding::Retry { after, retry, .. } => (after, retry, None),
            Finding::PossibleRetry { after, retry, unsettled, .. } => (after, retry, Some(*unsettled)),
            _ => return,
        };
        let wanted = self.min.max(after.retry_after.unwrap_or_default());
        // A client that gave up in silence did so at some time after it made the call.
        let longest_wait = retry.began - if after.inferred { after.seen.began } else { after.at };
        if !context.scope.covers(after) || (after.inferred && longest_wait >= wanted) {
            return;
        }
        if let Some(unsettled) = unsettled {
            if longest_wait < wanted {
                self.cases.doubt = Some(explain(unsettled));
            }
            return;
        }
        self.cases.samples.add_at_once(&after.seen);
        if longest_wait < wanted {
            let message = || format!("retried after {longest_wait:.1?}, where {wanted:?} was due");
            self.cases.offences.add(retry.seq, retry, &[after.seen.seq, retry.seq], message);
            self.cases.offences.show_pair(retry.seq, &after.seen, retry);
        }
    }

    fn conclude(&self, context: &Context) -> Conclusion {
        let wording = Wording {
            failed: "was retried too soon",
            sample: "retry",
            passed: "and each waited long enough",
            untested: "there was no retry whose wait could be measured",
        };
        self.cases.conclude(context, wording)
    }

    fn hangs_on(&self, _: Verdict) -> &'static [Setting] {
        &[Setting::Identity, Setting::FailsWhen, Setting::Conversation]
    }
}
