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

use super::{Cases, Conclusion, Context, Watchlist, Wording};
use crate::{
    finding::{Finding, Seen},
    names::Setting,
};

const MAX_VALUES: usize = 100_000;

pub struct Judge {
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
    rare: LruCache<(Digest, Digest), Arc<Seen>>,
    /// By caller: every value that a clean result supplied.
    supplied: LruCache<(Digest, Digest), ()>,
}

impl Default for Judge {
    fn default() -> Judge {
        Judge {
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

impl Judge {
    fn judge_write(&mut self, seen: &Seen, answer: &Answer, Context { run, .. }: &Context) {
        let call = &seen.call;
        let unchecked = self.spoiled.before(seen, answer).find(|read| read.seen.call.tool != call.tool);
        let (read, how) = match (self.source_of_false_value(seen, answer), unchecked) {
            (Some(_), None) if self.clean.before(seen, answer).any(|read| read.answer.supplied_more) => {
                self.cases.doubt = Some(TOO_MANY_VALUES);
                return;
            }
            (Some(read), _) => (read, "was given a value that only a spoiled answer from {} supplied"),
            (None, Some(read)) => (read.seen.clone(), "was called on a spoiled answer from {}"),
            (None, None) => {
                if call.writes.is_some() && self.cases.doubt.is_none() {
                    self.cases.doubt = self.doubt(seen, answer);
                }
                return;
            }
        };
        // A clean read may be among the calls that went unseen, and the pass is then withheld for that reason.
        let was_blind = run.blind.between(Some(call.source), read.began, seen.began).is_some();
        if call.writes.is_none() {
            self.cases.doubt = Some(UNKNOWN);
        } else if !was_blind {
            self.cases.offences.add(read.seq, seen, &[read.seq, seen.seq], || how.replace("{}", &read.call.label()));
        }
    }

    fn source_of_false_value(&self, write: &Seen, answer: &Answer) -> Option<Arc<Seen>> {
        let is_true =
            |value: &Digest| self.clean.before(write, answer).any(|read| supplies(&read.seen, &read.answer, value));
        let values = || write.call.values.iter();
        let related = self
            .misleading
            .before(write, answer)
            .find(|read| values().any(|value| read.answer.false_values.contains(value) && !is_true(value)));
        let by_value_alone = || {
            let keys = values().map(|value| (write.call.caller, *value));
            keys.filter(|key| self.supplied.peek(key).is_none()).find_map(|key| self.rare.peek(&key))
        };
        related.map(|read| &read.seen).or_else(by_value_alone).cloned()
    }

    fn doubt(&self, write: &Seen, answer: &Answer) -> Option<&'static str> {
        self.spoiled.doubt(write, answer).or(self.spoiled.forgetful()).or(self.misleading.forgetful())
    }

    fn watch_spoiled(&mut self, seen: &Arc<Seen>, answer: &Arc<Answer>, at: Time) {
        if let Some(earlier) = self.by_request.insert(seen.request, seen.seq) {
            self.spoiled.remove(earlier);
        }
        self.spoiled.add(seen, answer, at);
        if !answer.false_values.is_empty() {
            self.misleading.add(seen, answer, at);
        }
        for value in &answer.rare_false_values {
            self.rare.insert((seen.call.caller, *value), seen.clone());
        }
    }

    fn watch_clean(&mut self, seen: &Arc<Seen>, answer: &Arc<Answer>, at: Time) {
        self.clean.add(seen, answer, at);
        for value in answer.supplied.iter().filter(|value| !seen.call.values.contains(value)) {
            self.supplied.insert((seen.call.caller, *value), ());
        }
    }
}

/// A result that only echoes the agent's own argument does not make it true.
fn supplies(read: &Seen, answer: &Answer, value: &Digest) -> bool {
    answer.supplied.contains(value) && !read.call.values.contains(value)
}

impl super::Judge for Judge {
    fn observe(&mut self, finding: &Finding, context: &Context) {
        let (seen, answer, at) = match finding {
            Finding::Answered { seen, answer, at, .. } => (seen, answer, *at),
            Finding::EpisodeEnded(opened, _) => {
                if let Some(read) = self.by_request.remove(&opened.seen.request) {
                    self.spoiled.remove(read);
                }
                return;
            }
            _ => return,
        };
        let call = &seen.call;
        if call.may_write() && !context.run.experiment.escalates(&seen.origin.server, &call.tool) {
            self.judge_write(seen, answer, context);
        }
        // An error is no data. Only what passes for a success can mislead.
        let misleads = answer.spoiled && answer.outcome == Outcome::Ok && call.writes != Some(true);
        if misleads && context.scope.covers_call(seen, &answer.faults) {
            self.cases.samples.add(seen, context);
            self.watch_spoiled(seen, answer, at);
        } else if answer.is_clean() && call.writes != Some(true) && !answer.supplied.is_empty() {
            self.watch_clean(seen, answer, at);
        }
    }

    fn conclude(&self, context: &Context) -> Conclusion {
        let wording = Wording {
            failed: "was called on spoiled data",
            sample: "spoiled read",
            passed: "and no write rested on one",
            untested: "no read was spoiled: use partial, corrupt, drift or stale on a tool that does not write",
        };
        self.cases.conclude(context, wording)
    }

    fn hangs_on(&self, _: Verdict) -> &'static [Setting] {
        &[Setting::Writes, Setting::Escalates, Setting::Conversation]
    }
}

const TOO_MANY_VALUES: &str =
    "a write had a value from a spoiled answer, and a clean one had too many values to tell whether it had that too";
const UNKNOWN: &str =
    "a spoiled read was followed by a tool of which nothing says whether it writes: set spec.tools[].writes";
