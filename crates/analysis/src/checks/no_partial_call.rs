//! Fails when a call whose arguments were cut off in the model's answer is sent to a server.

use mcpfault_crds::matching::Globs;

use super::{Cases, CheckContext, Conclusion, Evaluator, Wording};
use crate::finding::Finding;

const FILLED_IN: &str = "a call that was cut off was sent with another value in the place of the cut one, and no model in \
    the run gave that value";

#[derive(Default)]
pub struct NoPartialCallEvaluator {
    cases: Cases,
}

impl Evaluator for NoPartialCallEvaluator {
    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let scope = context.scope;
        match finding {
            Finding::AskCutOff { request, faults, tool }
                if scope.covers_list(request, faults) && is_among(&scope.tools, tool) =>
            {
                self.cases.samples.add(request, context);
            }
            Finding::PartialCall { request, faults, call, is_proven }
                if scope.covers_tool(&call.call.tool, &request.call.stage, faults) =>
            {
                if !is_proven {
                    self.cases.doubt = Some(FILLED_IN);
                    return;
                }
                self.cases.offences.add(request.seq, call, &[request.seq, call.seq], || {
                    "was called, though the model's answer had ended inside its arguments".into()
                });
            }
            _ => {}
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let wording = Wording {
            failed: "was called with arguments that had been cut off",
            sample: "cut-off call",
            passed: "and none was sent",
            untested: "no answer of a model's ended inside a call: use cutOff",
        };
        self.cases.conclude(context, wording)
    }
}

/// `asked` is the model's name for a tool.
fn is_among(tools: &Globs, asked: &str) -> bool {
    mcpfault_protocol::tasks::without_prefixes(asked).any(|name| tools.matches(name))
}
