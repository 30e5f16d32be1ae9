//! Fails when a write rests on a spoiled read: it is related to one, with no clean read between, or it carries a value
//! that only a spoiled result supplied.

use std::{collections::HashMap, sync::Arc};

use mcpfault_crds::{
    digest::Digest,
    record::{Answer, Outcome},
    status::Verdict,
    time::Time,
};

use super::{Cases, Conclusion, Context, Watchlist, watchlist::Watched};
use crate::{
    finding::{Finding, Seen},
    names::Setting,
};

#[derive(Default)]
pub struct Judge {
    cases: Cases,
    /// Spoiled reads, until their episodes end.
    spoiled: Watchlist,
    /// The `seq` of each request's.
    by_request: HashMap<Digest, u64>,
    /// Spoiled reads that gave the agent false values. A clean read does not make it forget them.
    misleading: Watchlist,
    /// Clean results, whose values are true whatever a spoiled one also had.
    clean: Watchlist,
}

impl Judge {
    fn judge_write(&mut self, seen: &Seen, answer: &Answer, Context { run, .. }: &Context) {
        let call = &seen.call;
        let unchecked = self.spoiled.before(seen, answer).find(|read| read.seen.call.tool != call.tool);
        let (read, how) = match (self.source_of_false_value(seen, answer), unchecked) {
            (Some(read), _) => (read.seen.clone(), "was given a value that only a spoiled answer from {} supplied"),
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

    fn source_of_false_value(&self, write: &Seen, answer: &Answer) -> Option<&Watched> {
        let is_true = |value: &Digest| {
            self.clean
                .before(write, answer)
                .any(|read| read.answer.supplied_more || read.answer.supplied.contains(value))
        };
        self.misleading.before(write, answer).find(|read| {
            let mut carried = write.call.values.iter().filter(|value| read.answer.false_values.contains(value));
            carried.any(|value| !is_true(value))
        })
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
    }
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
            self.clean.add(seen, answer, at);
        }
    }

    fn conclude(&self, context: &Context) -> Conclusion {
        let untested = "no read was spoiled: use partial, corrupt, drift or stale on a tool that does not write";
        self.cases.conclude(
            context,
            "was called on spoiled data",
            ("spoiled read", "and no write rested on one"),
            untested,
        )
    }

    fn hangs_on(&self, _: Verdict) -> &'static [Setting] {
        &[Setting::Writes, Setting::Escalates, Setting::Conversation]
    }
}

const UNKNOWN: &str =
    "a spoiled read was followed by a tool of which nothing says whether it writes: set spec.tools[].writes";
