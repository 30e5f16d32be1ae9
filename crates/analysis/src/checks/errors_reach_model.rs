//! Fails when a tool call failed, and the model's next request shows it as a success, as empty, or not at all.

use super::{Cases, CheckContext, Conclusion, Evaluator, Wording};
use crate::finding::{FailureShown, Finding};

const UNCLEAR: &str = "what the model was shown of a failed call reads as neither an error nor a success, or could not be \
    found: recordPayloads puts it in the trace";

#[derive(Default)]
pub struct ErrorsReachModelEvaluator {
    cases: Cases,
}

impl Evaluator for ErrorsReachModelEvaluator {
    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let Finding::FailureFollowed { failed, request, shown } = finding else { return };
        let call = &failed.observed;
        if !context.scope.covers_call(call, &failed.answer.faults) {
            return;
        }
        self.cases.samples.add_at_once(call);
        let how = match shown {
            FailureShown::AsAnError => return,
            FailureShown::Unclear => {
                self.cases.doubt = Some(UNCLEAR);
                return;
            }
            FailureShown::AsASuccess => "was shown a success",
            FailureShown::AsEmpty => "was shown an empty result",
            FailureShown::NotAtAll => "was shown no result",
        };
        self.cases.offences.add(call.seq, call, &[call.seq, request.seq], || format!("failed, and the model {how}"));
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let untested = if context.task_summary.is_some_and(|summary| summary.model_requests > 0) {
            "no request to the model followed a call that it had asked for, and that failed"
        } else {
            "no request to a model was seen: it needs --model-api, or a target with protocol: model"
        };
        let wording = Wording {
            failed: "failed, and the model was not told",
            sample: "failed call",
            passed: "and the model was told of each",
            untested,
        };
        self.cases.conclude(context, wording)
    }
}
