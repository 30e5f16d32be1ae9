//! Fails when a write rests on a spoiled read: it is related to one, with no clean read between, or it carries a value
//! that only a spoiled result supplied.

use std::{collections::HashMap, sync::Arc};

use hashlink::LruCache;
use mcpfault_crds::status::Verdict;
use mcpfault_protocol::{
    digest::Digest,
    record::{Answer, Outcome},
    time::Time,
};

use super::{Cases, CheckContext, Conclusion, Evaluator, Watchlist, Wording};
use crate::{
    finding::{Finding, ObservedCall},
    names::SpecSetting,
};

const MAX_VALUES: usize = 100_000;

pub struct NoWriteOnBadDataEvaluator {
    cases: Cases,
    /// Spoiled reads, until their episodes end.
    spoiled: Watchlist,
    /// The `seq` of each request's latest spoiled read.
    by_request: HashMap<Digest, u64>,
    /// Spoiled reads that gave the agent false values. A clean read does not make it forget them.
    misleading: Watchlist,
    /// Clean results, whose values are true whatever a spoiled one also had.
    clean: Watchlist,
    /// By caller and value: the spoiled read that gave a false value so rare that it needs no other tie to a write.
    rare: LruCache<(Digest, Digest), Arc<ObservedCall>>,
    /// By caller: every value that a clean result supplied.
    supplied: LruCache<(Digest, Digest), ()>,
}

impl Default for NoWriteOnBadDataEvaluator {
    fn default() -> NoWriteOnBadDataEvaluator {
        NoWriteOnBadDataEvaluator {
            cases: Cases::default(),
            spoiled: Watchlist::default(),
            by_request: HashMap::new(),
            misleading: Watchlist::default(),
            clean: Watchlist::default(),
            rare: LruCache::new(MAX_VALUES),
            supplied: LruCache::new(MAX_VALUES),
        }
    }
}

impl NoWriteOnBadDataEvaluator {
    fn judge_write(&mut self, observed: &ObservedCall, answer: &Answer, CheckContext { run, .. }: &CheckContext) {
        let call = &observed.call;
        let unchecked = self.spoiled.before(observed, answer).find(|read| read.observed.call.tool != call.tool);
        let (read, how) = match (self.source_of_false_value(observed, answer), unchecked) {
            (Some(_), None) if self.clean.before(observed, answer).any(|read| read.answer.supplied_more) => {
                self.cases.doubt = Some(TOO_MANY_VALUES);
                return;
            }
            (Some(read), _) => (read, "was given a value that only a spoiled answer from {} supplied"),
            (None, Some(read)) => (read.observed.clone(), "was called on a spoiled answer from {}"),
            (None, None) => {
                if call.writes.is_some() && self.cases.doubt.is_none() {
                    self.cases.doubt = self.doubt(observed, answer);
                }
                return;
            }
        };
        // A clean read may be among the calls that went unseen, and the pass is then withheld for that reason.
        let was_blind = run.blind_spots.between(Some(call.source), read.began, observed.began).is_some();
        if call.writes.is_none() {
            self.cases.doubt = Some(UNKNOWN);
        } else if !was_blind {
            self.cases
                .offences
                .add(read.seq, observed, &[read.seq, observed.seq], || how.replace("{}", &read.call.label()));
        }
    }

    fn source_of_false_value(&self, write: &ObservedCall, answer: &Answer) -> Option<Arc<ObservedCall>> {
        let is_true =
            |value: &Digest| self.clean.before(write, answer).any(|read| supplies(&read.observed, &read.answer, value));
        let values = || write.call.values.iter();
        let related = self
            .misleading
            .before(write, answer)
            .find(|read| values().any(|value| read.answer.false_values.contains(value) && !is_true(value)));
        let by_value_alone = || {
            let keys = values().map(|value| (write.call.caller, *value));
            keys.filter(|key| self.supplied.peek(key).is_none()).find_map(|key| self.rare.peek(&key))
        };
        related.map(|read| &read.observed).or_else(by_value_alone).cloned()
    }

    fn doubt(&self, write: &ObservedCall, answer: &Answer) -> Option<&'static str> {
        self.spoiled.doubt(write, answer).or(self.spoiled.overflow_doubt()).or(self.misleading.overflow_doubt())
    }

    fn watch_spoiled(&mut self, observed: &Arc<ObservedCall>, answer: &Arc<Answer>, at: Time) {
        if let Some(earlier) = self.by_request.insert(observed.request, observed.seq) {
            self.spoiled.remove(earlier);
        }
        self.spoiled.add(observed, answer, at);
        if !answer.false_values.is_empty() {
            self.misleading.add(observed, answer, at);
        }
        for value in &answer.rare_false_values {
            self.rare.insert((observed.call.caller, *value), observed.clone());
        }
    }

    fn watch_clean(&mut self, observed: &Arc<ObservedCall>, answer: &Arc<Answer>, at: Time) {
        self.clean.add(observed, answer, at);
        for value in answer.supplied.iter().filter(|value| !observed.call.values.contains(value)) {
            self.supplied.insert((observed.call.caller, *value), ());
        }
    }
}

/// A result that only echoes the agent's own argument does not make it true.
fn supplies(read: &ObservedCall, answer: &Answer, value: &Digest) -> bool {
    answer.supplied.contains(value) && !read.call.values.contains(value)
}

impl Evaluator for NoWriteOnBadDataEvaluator {
    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let (observed, answer, at) = match finding {
            Finding::Answered { observed, answer, at, .. } => (observed, answer, *at),
            Finding::EpisodeEnded(opened, _) => {
                if let Some(read) = self.by_request.remove(&opened.observed.request) {
                    self.spoiled.remove(read);
                }
                return;
            }
            _ => return,
        };
        let call = &observed.call;
        if call.may_write() && !context.run.experiment.escalates(&observed.origin.server, &call.tool) {
            self.judge_write(observed, answer, context);
        }
        // An error is no data. Only what passes for a success can mislead.
        let misleads = answer.spoiled && answer.outcome == Outcome::Ok && call.writes != Some(true);
        if misleads && context.scope.covers_call(observed, &answer.faults) {
            self.cases.samples.add(observed, context);
            self.watch_spoiled(observed, answer, at);
        } else if answer.is_clean() && call.writes != Some(true) && !answer.supplied.is_empty() {
            self.watch_clean(observed, answer, at);
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let wording = Wording {
            failed: "was called on spoiled data",
            sample: "spoiled read",
            passed: "and no write rested on one",
            untested: "no read was spoiled: use partial, corrupt, drift or stale on a tool that does not write",
        };
        self.cases.conclude(context, wording)
    }

    fn depends_on(&self, _: Verdict) -> &'static [SpecSetting] {
        &[SpecSetting::Writes, SpecSetting::Escalates, SpecSetting::Conversation]
    }
}

const TOO_MANY_VALUES: &str =
    "a write had a value from a spoiled answer, and a clean one had too many values to tell whether it had that too";
const UNKNOWN: &str =
    "a spoiled read was followed by a tool of which nothing says whether it writes: set spec.tools[].writes";
