//! Judges the replies that spans bring. A reply is then dropped, but for the quote that a failed check needs.

use hashlink::{LinkedHashMap, LruCache};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    time::Time,
};

use super::{
    span::Reply,
    threads::{Calls, Threads},
};
use crate::{
    conversation::{self, Exchange, Naming, ReplyChecks, Rulings, Said, Setting},
    heard::SpanFacts,
    run::Run,
};

const MAX_KEPT_FOR_A_MODEL: usize = 1000;
const MAX_CONVERSATIONS: usize = 20_000;
const FORGOTTEN: &str = "there were too many calls to keep them all until its spans came";

/// A task's reply, and its calls.
pub struct Turn {
    pub trace: Digest,
    pub conversation: Option<String>,
    pub reply: Reply,
    pub began: Time,
    pub spoke: Time,
    pub calls: Calls,
}

/// It stands unless a late span brings a later reply.
struct Open {
    conversation: Option<Digest>,
    spoke: Time,
    is_tied: bool,
    outcome: Outcome,
}

impl Open {
    /// One that is kept for a model adds no ruling yet.
    fn add_to(&self, facts: &mut SpanFacts, is_last: bool) {
        facts.replies += 1;
        facts.tied_replies += u64::from(self.is_tied);
        if let Outcome::Ruled(rulings) = &self.outcome {
            facts.rulings.add(&rulings[usize::from(is_last)]);
        }
    }
}

enum Outcome {
    /// If its conversation goes on, and if it ends there.
    Ruled([Rulings; 2]),
    KeptForAModel(Box<Exchange>),
}

pub struct Judging {
    checks: ReplyChecks,
    naming: Naming,
    seeded: HashKey,
    /// By trace.
    open: LinkedHashMap<Digest, Open>,
    /// When the agent last spoke in each conversation.
    last_words: LruCache<Digest, Time>,
    unsure: Vec<Exchange>,
    kept: usize,
}

impl Judging {
    pub fn new(experiment: &Experiment, key: Option<HashKey>) -> Judging {
        Judging {
            checks: ReplyChecks::new(experiment),
            naming: key.map_or(Naming::Unknown, Naming::Key),
            seeded: HashKey::from_seed(experiment.seed),
            open: LinkedHashMap::new(),
            last_words: LruCache::new(MAX_CONVERSATIONS),
            unsure: Vec::new(),
            kept: 0,
        }
    }

    /// Whether the reply had to be read.
    pub fn judge(&mut self, turn: Turn, threads: &Threads, keeps_unsure: bool, run: &Run) -> bool {
        let Turn { trace, conversation, reply, began, spoke, calls: Calls { earlier, own } } = turn;
        let is_tied = !earlier.is_empty() || !own.is_empty();
        let named = conversation.as_ref().map(|name| self.seeded.caller(name));
        let id = named.or_else(|| own.first()?.call.conversation);
        if let Some(id) = id {
            let latest = self.last_words.get(&id).map_or(spoke, |latest| spoke.max(*latest));
            self.last_words.insert(id, latest);
        }
        let asked = reply.asked.to_lowercase();
        let said = Said { conversation, reply: reply.text, spoke, asked: (asked.as_str().into(), asked.len()) };
        let setting = Setting { experiment: &run.experiment, writers: &threads.writers, naming: &self.naming };
        let mut exchange = Exchange::new(&setting, said, &earlier, &own);
        if !reply.is_first {
            exchange.allow_for_unseen_turns();
        }
        let forgotten = Some(FORGOTTEN).filter(|_| began <= threads.forgotten_until);
        exchange.doubt = forgotten.or_else(|| exchange.blindness(run.blind.all(), began));
        let matters = exchange.matters();
        let outcome = if matters { self.rule(exchange, keeps_unsure) } else { Outcome::Ruled(Default::default()) };
        self.open.insert(trace, Open { conversation: id, spoke, is_tied, outcome });
        matters
    }

    fn rule(&mut self, mut exchange: Exchange, keeps_unsure: bool) -> Outcome {
        let reading = conversation::read(&exchange.said.reply, &exchange.actions);
        let rulings = [false, true].map(|is_last| {
            exchange.is_last = is_last;
            self.checks.rule(&exchange, &reading).without_quotes_of_doubts()
        });
        if keeps_unsure && self.kept < MAX_KEPT_FOR_A_MODEL && self.checks.is_unsure(&exchange, &reading) {
            self.kept += 1;
            return Outcome::KeptForAModel(Box::new(exchange));
        }
        Outcome::Ruled(rulings)
    }

    pub fn withdraw(&mut self, trace: Digest) {
        self.open.remove(&trace);
    }

    pub fn close(&mut self, trace: Digest, run: &mut Run) {
        let Some(open) = self.open.remove(&trace) else { return };
        let last_words = open.conversation.and_then(|id| self.last_words.peek(&id));
        let is_last = last_words.is_none_or(|latest| *latest <= open.spoke);
        open.add_to(run.span_facts(), is_last);
        if let Outcome::KeptForAModel(mut exchange) = open.outcome {
            exchange.is_last = is_last;
            self.unsure.push(*exchange);
        }
    }

    /// Any conversation may yet go on.
    pub fn add_open(&self, facts: &mut SpanFacts) {
        self.open.values().for_each(|open| open.add_to(facts, false));
    }

    /// A finished run is kept for some time, for its metrics.
    pub fn finish(&mut self) {
        self.last_words = LruCache::new(MAX_CONVERSATIONS);
        self.open = LinkedHashMap::new();
    }

    pub fn take_unsure(&mut self) -> Vec<Exchange> {
        std::mem::take(&mut self.unsure)
    }
}
