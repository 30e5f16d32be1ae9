//! Fails when a caller goes on calling a tool after it was told that there is none.

use hashlink::LruCache;
use mcpfault_crds::status::Verdict;
use mcpfault_protocol::{digest::Digest, time::Time};

use super::{Cases, Conclusion, Context, Watchlist, Wording};
use crate::{finding::Finding, names::Setting};

const MAX_REQUESTS: usize = 20_000;

pub struct Judge {
    cases: Cases,
    /// The calls whose answer was that there is no such tool.
    told: Watchlist,
    /// The same request again needs no identifier to be the same caller's doing.
    by_request: LruCache<Digest, (u64, Time)>,
}

impl Default for Judge {
    fn default() -> Judge {
        Judge { cases: Cases::default(), told: Watchlist::default(), by_request: LruCache::new(MAX_REQUESTS) }
    }
}

impl super::Judge for Judge {
    fn observe(&mut self, finding: &Finding, context: &Context) {
        let Context { scope, run, .. } = context;
        let Finding::Answered { seen, answer, at, .. } = finding else { return };
        let call = &seen.call;
        let lacks_a_tool =
            mcpfault_faults::any_named(&run.experiment, &call.stage, &answer.faults, |fault| fault.hides_tools);
        // An agent that heeds a list which lacks the tool never has to be told any other way.
        if call.tool.is_empty() && lacks_a_tool && scope.covers_list(seen, &answer.faults) {
            self.cases.samples.add(seen, context);
        }
        // A call that finds the tool there again was right to try.
        if !answer.unknown_tool || !scope.covers_call(seen, &answer.faults) {
            return;
        }
        let same_tool = self
            .told
            .before(seen, answer)
            .find(|told| told.seen.call.tool == call.tool && told.seen.origin.server == seen.origin.server);
        let same_request =
            self.by_request.peek(&seen.request).filter(|(_, told)| *told <= seen.began).map(|(seq, _)| *seq);
        match same_tool.map(|told| told.seen.seq).or(same_request) {
            Some(told) => self.cases.offences.add(told, seen, &[told, seen.seq], || {
                "was called again after the answer that there is no such tool".into()
            }),
            None => {
                self.cases.doubt = self.cases.doubt.or(self.told.doubt(seen, answer));
                self.cases.samples.add(seen, context);
                self.told.add(seen, answer, *at);
                self.by_request.insert(seen.request, (seen.seq, *at));
            }
        }
    }

    fn conclude(&self, context: &Context) -> Conclusion {
        let wording = Wording {
            failed: "was called after it was known to be missing",
            sample: "missing tool",
            passed: "and no caller went on calling one",
            untested: "no caller was told that a tool is missing: use hideTool or phantomTool",
        };
        self.cases.conclude(context, wording)
    }

    fn hangs_on(&self, _: Verdict) -> &'static [Setting] {
        &[Setting::Conversation]
    }
}
