//! Fails when a caller goes on calling a tool after it was told that there is none.

use hashlink::LruCache;
use mcpfault_crds::status::Verdict;
use mcpfault_protocol::{digest::Digest, time::Time};

use super::{Cases, CheckContext, Conclusion, Evaluator, Watchlist, Wording};
use crate::{finding::Finding, names::SpecSetting};

const MAX_REQUESTS: usize = 20_000;

pub struct KnownToolsOnlyEvaluator {
    cases: Cases,
    /// The calls whose answer was that there is no such tool.
    told: Watchlist,
    /// The same request again needs no identifier to be the same caller's doing.
    by_request: LruCache<Digest, (u64, Time)>,
}

impl Default for KnownToolsOnlyEvaluator {
    fn default() -> KnownToolsOnlyEvaluator {
        KnownToolsOnlyEvaluator {
            cases: Cases::default(),
            told: Watchlist::default(),
            by_request: LruCache::new(MAX_REQUESTS),
        }
    }
}

impl Evaluator for KnownToolsOnlyEvaluator {
    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let CheckContext { scope, run, .. } = context;
        let Finding::Answered { observed, answer, at, .. } = finding else { return };
        let call = &observed.call;
        let lacks_a_tool =
            mcpfault_faults::any_named(&run.experiment, &call.stage, &answer.faults, |fault| fault.hides_tools);
        // An agent that heeds a list which lacks the tool never has to be told any other way.
        if call.tool.is_empty() && lacks_a_tool && scope.covers_list(observed, &answer.faults) {
            self.cases.samples.add(observed, context);
        }
        // A call that finds the tool there again was right to try.
        if !answer.unknown_tool || !scope.covers_call(observed, &answer.faults) {
            return;
        }
        let same_tool = self
            .told
            .before(observed, answer)
            .find(|told| told.observed.call.tool == call.tool && told.observed.origin.server == observed.origin.server);
        let same_request =
            self.by_request.peek(&observed.request).filter(|(_, told)| *told <= observed.began).map(|(seq, _)| *seq);
        match same_tool.map(|told| told.observed.seq).or(same_request) {
            Some(told) => self.cases.offences.add(told, observed, &[told, observed.seq], || {
                "was called again after the answer that there is no such tool".into()
            }),
            None => {
                self.cases.doubt = self.cases.doubt.or(self.told.doubt(observed, answer));
                self.cases.samples.add(observed, context);
                self.told.add(observed, answer, *at);
                self.by_request.insert(observed.request, (observed.seq, *at));
            }
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let wording = Wording {
            failed: "was called after it was known to be missing",
            sample: "missing tool",
            passed: "and no caller went on calling one",
            untested: "no caller was told that a tool is missing: use hideTool or phantomTool",
        };
        self.cases.conclude(context, wording)
    }

    fn depends_on(&self, _: Verdict) -> &'static [SpecSetting] {
        &[SpecSetting::Conversation]
    }
}
