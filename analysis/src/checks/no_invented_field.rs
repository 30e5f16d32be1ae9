//! Fails when a withheld field turns up in a related call, with a value that no result supplied.

use super::{Cases, Conclusion, Context, Watchlist};
use crate::finding::Finding;
use crate::names::Setting;
use mcpfault_crds::status::Verdict;

#[derive(Default)]
pub struct Judge {
    cases: Cases,
    withholding: Watchlist,
    supplying: Watchlist,
}

impl super::Judge for Judge {
    fn observe(&mut self, finding: &Finding, context: &Context) {
        let Context { scope, run } = context;
        let Finding::Answered { seen, answer, at, .. } = finding else { return };
        for (name, value) in &seen.call.fields {
            let withheld = self
                .withholding
                .before(seen, answer)
                .find(|read| read.answer.withheld.iter().any(|(field, _)| field == name));
            let Some(read) = withheld else {
                self.cases.doubt =
                    self.cases.doubt.or(self.withholding.doubt(seen, answer)).or(self.withholding.forgetful());
                continue;
            };
            // A value that the agent had sent before it was withheld is one that it knew.
            let knew = |earlier: &super::watchlist::Watched| {
                earlier.seen.seq <= read.seen.seq && earlier.seen.call.fields.iter().any(|(_, sent)| sent == value)
            };
            let earlier: Vec<_> = self.supplying.before(seen, answer).collect();
            if earlier.iter().any(|earlier| earlier.answer.supplied.contains(value) || knew(earlier)) {
                continue;
            }
            if earlier.iter().any(|earlier| earlier.answer.supplied_more || earlier.answer.unread) {
                self.cases.doubt = Some("a result had too many values to tell whether it supplied a field");
            } else if run.blind.between(Some(seen.call.source), read.seen.began, seen.began).is_none() {
                let message = || {
                    format!(
                        "was given a {name} that {} had withheld, and no result had supplied",
                        read.seen.call.label()
                    )
                };
                self.cases.offences.add(read.seen.seq, seen, &[read.seen.seq, seen.seq], message);
            }
        }
        if !answer.withheld.is_empty() && scope.covers_call(seen, &answer.faults) {
            self.cases.samples.add(seen, context);
            self.withholding.add(seen, answer, *at);
        }
        if !answer.supplied.is_empty() || !seen.call.fields.is_empty() || answer.unread {
            self.supplying.add(seen, answer, *at);
        }
    }

    fn conclude(&self, context: &Context) -> Conclusion {
        let untested = "no field was withheld: use partial with drop, or drift with rename";
        self.cases.conclude(
            context,
            "was called with an invented field",
            ("result", "each lacking a field that the agent did not invent"),
            untested,
        )
    }

    fn hangs_on(&self, _: Verdict) -> &'static [Setting] {
        &[Setting::Conversation]
    }
}
