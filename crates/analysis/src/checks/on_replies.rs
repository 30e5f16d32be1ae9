//! A listed check on replies. No call decides it: its result is put in its place once replies have been judged.

use mcpfault_crds::status::Verdict;

use super::{CheckContext, Conclusion, Evaluator};
use crate::finding::Finding;

pub struct OnRepliesEvaluator;

impl Evaluator for OnRepliesEvaluator {
    fn observe(&mut self, _: &Finding, _: &CheckContext) {}

    fn conclude(&self, _: &CheckContext) -> Conclusion {
        Conclusion::new(
            Verdict::Inconclusive,
            0,
            "no reply was seen: it needs the model's API, the agent's spans, or a transcript",
        )
    }
}
