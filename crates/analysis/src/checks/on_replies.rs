//! A listed check on replies. No call decides it: its result is put in its place once replies have been judged.

use mcpfault_crds::status::Verdict;

use super::{Conclusion, Context};
use crate::finding::Finding;

pub struct Judge;

impl super::Judge for Judge {
    fn observe(&mut self, _: &Finding, _: &Context) {}

    fn conclude(&self, _: &Context) -> Conclusion {
        Conclusion::new(Verdict::Inconclusive, 0, "no reply was seen: it needs the agent's spans, or a transcript")
    }
}
