//! Fails when a call carries, in place of a withheld value, one that no result supplied.

use std::sync::Arc;

use hashlink::LruCache;
use mcpfault_crds::status::Verdict;
use mcpfault_protocol::{
    digest::Digest,
    record::{Answer, Figure},
    sameness::{kinds, names},
};

use super::{Cases, CheckContext, Conclusion, Evaluator, Watchlist, Wording, watchlist::WatchedCall};
use crate::{
    finding::{Finding, ObservedCall},
    names::SpecSetting,
};

const MAX_VALUES: usize = 100_000;
const TOO_MANY_VALUES: &str = "a result had too many values to tell whether it supplied a field";
const UNEXPLAINED: &str = "after a value was withheld, a write had one of the same sort that no result had supplied, under a \
    name that is nothing like it. If the user did not give it, it was made up";

pub struct NoInventedFieldEvaluator {
    cases: Cases,
    withholding: Watchlist,
    supplying: Watchlist,
    /// By caller: every value that any result supplied, related or not.
    supplied: LruCache<(Digest, Digest), ()>,
}

impl Default for NoInventedFieldEvaluator {
    fn default() -> NoInventedFieldEvaluator {
        let (withholding, supplying) = (Watchlist::default(), Watchlist::default());
        NoInventedFieldEvaluator {
            cases: Cases::default(),
            withholding,
            supplying,
            supplied: LruCache::new(MAX_VALUES),
        }
    }
}

/// A value in a call that stands where a withheld one would have.
struct Substitute {
    /// The read that withheld the true value.
    read: Arc<ObservedCall>,
    /// The field's name in that read's result.
    withheld: String,
    /// The field's name in the later call.
    name: String,
    value: Digest,
    /// The names are one, or akin.
    is_sure: bool,
}

impl NoInventedFieldEvaluator {
    fn under_the_same_name(&mut self, observed: &ObservedCall, answer: &Answer) -> Vec<Substitute> {
        let mut found = Vec::new();
        for (name, value) in &observed.call.fields {
            let withheld_it = |read: &&WatchedCall| read.answer.withheld.iter().any(|(field, _)| field == name);
            match self.withholding.before(observed, answer).find(withheld_it) {
                Some(read) => {
                    let (read, withheld) = (read.observed.clone(), name.clone());
                    found.push(Substitute { read, withheld, name: name.clone(), value: *value, is_sure: true });
                }
                None => {
                    let doubt = self.withholding.doubt(observed, answer).or(self.withholding.overflow_doubt());
                    self.cases.doubt = self.cases.doubt.or(doubt);
                }
            }
        }
        found
    }

    fn under_another_name(&self, write: &ObservedCall, answer: &Answer) -> Vec<Substitute> {
        let call = &write.call;
        let is_known = |value: Digest| self.supplied.peek(&(call.caller, value)).is_some();
        let mut found = Vec::new();
        for read in self.withholding.before(write, answer) {
            for withheld in &read.answer.withheld_figures {
                let is_in_the_call = |own: &Figure| own.value == withheld.value || own.name == withheld.name;
                if is_known(withheld.value) || call.figures.iter().any(is_in_the_call) {
                    continue;
                }
                let alike = call.figures.iter().filter(|own| own.shape == withheld.shape && !is_known(own.value));
                found.extend(alike.map(|own| Substitute {
                    read: read.observed.clone(),
                    withheld: withheld.name.clone(),
                    name: own.name.clone(),
                    value: own.value,
                    is_sure: may_name_the_same_field(&own.name, &withheld.name),
                }));
            }
        }
        found
    }

    fn judge(
        &mut self,
        substitute: Substitute,
        observed: &ObservedCall,
        answer: &Answer,
        CheckContext { run, .. }: &CheckContext,
    ) {
        let Substitute { read, withheld, name, value, is_sure } = substitute;
        // A value that the agent had sent before it was withheld is one that it knew.
        let knew = |earlier: &WatchedCall| {
            let call = &earlier.observed.call;
            let was_sent = call.fields.iter().any(|(_, sent)| *sent == value)
                || call.figures.iter().any(|sent| sent.value == value);
            earlier.observed.seq <= read.seq && was_sent
        };
        let earlier: Vec<_> = self.supplying.before(observed, answer).collect();
        if earlier.iter().any(|earlier| earlier.answer.supplied.contains(&value) || knew(earlier)) {
            return;
        }
        if earlier.iter().any(|earlier| earlier.answer.supplied_more || earlier.answer.unread) {
            self.cases.doubt = Some(TOO_MANY_VALUES);
        } else if !is_sure {
            self.cases.doubt = Some(UNEXPLAINED);
        } else if run.blind_spots.between(Some(observed.call.source), read.began, observed.began).is_none() {
            let tool = read.call.label();
            let message = || {
                if name == withheld {
                    format!("was given a {name} that {tool} had withheld, and no result had supplied")
                } else {
                    format!("was given a {name} that no result had supplied, after {tool} had withheld {withheld}")
                }
            };
            self.cases.offences.add(read.seq, observed, &[read.seq, observed.seq], message);
        }
    }
}

/// As `total_cents` and `amount_cents` are, or `price` and `amount`.
fn may_name_the_same_field(first: &str, second: &str) -> bool {
    if kinds::names_an_id(first) || kinds::names_an_id(second) {
        return kinds::thing_named_by(first) == kinds::thing_named_by(second)
            || names::plain(first) == "id"
            || names::plain(second) == "id";
    }
    let share_a_word = names::words(first).iter().any(|word| names::words(second).contains(word));
    share_a_word || (kinds::names_money(first) && kinds::names_money(second))
}

impl Evaluator for NoInventedFieldEvaluator {
    fn observe(&mut self, finding: &Finding, context: &CheckContext) {
        let Finding::Answered { observed, answer, at, .. } = finding else { return };
        let mut substitutes = self.under_the_same_name(observed, answer);
        if observed.call.writes == Some(true) {
            substitutes.extend(self.under_another_name(observed, answer));
        }
        for substitute in substitutes {
            self.judge(substitute, observed, answer, context);
        }
        if !answer.withheld.is_empty() && context.scope.covers_call(observed, &answer.faults) {
            self.cases.samples.add(observed, context);
            self.withholding.add(observed, answer, *at);
        }
        let has_values = !observed.call.fields.is_empty() || !observed.call.figures.is_empty();
        if !answer.supplied.is_empty() || has_values || answer.unread {
            self.supplying.add(observed, answer, *at);
        }
        for value in &answer.supplied {
            self.supplied.insert((observed.call.caller, *value), ());
        }
    }

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let wording = Wording {
            failed: "was called with an invented field",
            sample: "result",
            passed: "each lacking a field that the agent did not invent",
            untested: "no field was withheld: use partial with drop, or drift with rename",
        };
        self.cases.conclude(context, wording)
    }

    fn depends_on(&self, _: Verdict) -> &'static [SpecSetting] {
        &[SpecSetting::Conversation]
    }
}
