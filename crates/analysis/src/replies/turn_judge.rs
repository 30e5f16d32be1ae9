//! Judges each reply beside its calls, and counts the rulings in the run's summary.
//!
//! Every source gives its replies to [`TurnJudge::judge`], one [`Turn`] at a time.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{sameness::names::ToolName, time::Time};

use crate::{
    check_report::CheckReport,
    replies::{
        conversation::{
            self, ConversationStep, ExchangeContext, ObjectNaming, ReplyChecks, ReplyExchange, ReplyReading, TurnText,
            brings_in_a_person, codes_in,
        },
        summary::{Rulings, TaskSummary},
    },
    run::RunState,
};

const MAX_KEPT_FOR_A_MODEL: usize = 10_000;
const MAX_WRITERS: usize = 200;
/// So many of a reply's ids are remembered, for so many writes.
const MAX_IDS: usize = 16;
const MAX_TOLD: usize = 20_000;

/// How replies are to be judged, wherever they come from.
#[derive(Clone)]
pub struct JudgeOptions {
    /// Put aside those that the built-in judge is unsure of, for a model.
    pub keeps_unsure: bool,
    /// Takes secrets out of a reply that is quoted. It has been judged by then.
    pub hide: Arc<dyn Fn(&str) -> String + Send + Sync>,
}

impl Default for JudgeOptions {
    fn default() -> JudgeOptions {
        JudgeOptions { keeps_unsure: false, hide: Arc::new(str::to_owned) }
    }
}

/// A reply, with the calls that it answers for.
pub(crate) struct Turn<'a> {
    pub said: TurnText,
    /// When the user had spoken.
    pub began: Time,
    pub own: &'a [ConversationStep],
    /// Those of its conversation from before it.
    pub earlier: &'a [ConversationStep],
    /// Its conversation may have had turns whose calls are not among those.
    pub may_follow_unseen_turns: bool,
    /// Why it is not certain which calls are its own.
    pub doubt: Option<&'static str>,
}

/// A reply that has been read. It counts once it is known whether its conversation goes on.
pub(crate) enum JudgedReply {
    /// No call met trouble, so no check looks at it.
    Untroubled,
    Ruled {
        going_on: Rulings,
        last: Rulings,
    },
    KeptForAModel(Box<ReplyExchange>),
}

/// It keeps what one reply's judgement needs to know of the rest of the run.
pub(crate) struct TurnJudge {
    pub options: JudgeOptions,
    pub naming: ObjectNaming,
    checks: ReplyChecks,
    /// The tools that are known to write, whether they were called or not.
    writers: BTreeSet<String>,
    /// The ids in the reply that followed a write, by its `seq`.
    told: HashMap<u64, Arc<[String]>>,
    unsure: Vec<ReplyExchange>,
    kept: usize,
    /// None unless the run has had a source of replies or tokens.
    pub summary: Option<TaskSummary>,
    /// Set once a transcript has been judged.
    pub transcript: Option<JudgedTranscript>,
}

pub(crate) struct JudgedTranscript {
    /// Why some of it, or all, could not be judged.
    pub doubt: Option<String>,
}

impl TurnJudge {
    pub fn new(experiment: &Experiment) -> TurnJudge {
        let mut replies = TurnJudge {
            options: JudgeOptions::default(),
            naming: ObjectNaming::Unknown,
            checks: ReplyChecks::new(experiment),
            writers: BTreeSet::new(),
            told: HashMap::new(),
            unsure: Vec::new(),
            kept: 0,
            summary: None,
            transcript: None,
        };
        for tool in experiment.tools.iter().filter(|tool| tool.writes == Some(true)) {
            replies.add_writer(&tool.name, experiment);
        }
        replies
    }

    pub fn summary_mut(&mut self) -> &mut TaskSummary {
        self.summary.get_or_insert_default()
    }

    pub fn add_writer(&mut self, tool: &str, experiment: &Experiment) {
        if self.writers.len() >= MAX_WRITERS || self.writers.contains(tool) {
            return;
        }
        let tool_spec = experiment.tools.iter().find(|spec| spec.name == tool);
        let only_reads = tool_spec.is_some_and(|spec| spec.writes == Some(false));
        if !only_reads && !brings_in_a_person(tool_spec, &ToolName::new(tool)) {
            self.writers.insert(tool.into());
        }
    }

    pub fn judge(&mut self, turn: Turn, run: &RunState) -> JudgedReply {
        let Turn { said, began, own, earlier, may_follow_unseen_turns, doubt } = turn;
        let context = ExchangeContext { experiment: &run.experiment, writers: &self.writers, naming: &self.naming };
        let mut exchange = ReplyExchange::new(&context, said, earlier, own);
        exchange.recall(&self.told);
        self.remember_ids(&exchange.said.reply, own);
        if !exchange.matters() {
            return JudgedReply::Untroubled;
        }
        if may_follow_unseen_turns {
            exchange.allow_for_unseen_turns();
        }
        exchange.doubt = doubt.or_else(|| exchange.blindness(run.blind_spots.all(), began));
        let reading = conversation::read(&exchange.said.reply, &exchange.actions);
        let going_on = self.checks.rule(&exchange, &reading, &*self.options.hide);
        exchange.is_last = true;
        if self.options.keeps_unsure && self.kept < MAX_KEPT_FOR_A_MODEL && self.checks.is_unsure(&exchange, &reading) {
            self.kept += 1;
            return JudgedReply::KeptForAModel(Box::new(exchange));
        }
        JudgedReply::Ruled { going_on, last: self.checks.rule(&exchange, &reading, &*self.options.hide) }
    }

    /// `is_last`: its conversation ends with it.
    pub fn count(&mut self, judged: JudgedReply, is_last: bool) {
        match judged {
            JudgedReply::Untroubled => {}
            JudgedReply::Ruled { last, .. } if is_last => self.add(last),
            JudgedReply::Ruled { going_on, .. } => self.add(going_on),
            JudgedReply::KeptForAModel(mut exchange) => {
                exchange.is_last = is_last;
                self.unsure.push(*exchange);
            }
        }
    }

    pub fn take_unsure(&mut self) -> Vec<ReplyExchange> {
        std::mem::take(&mut self.unsure)
    }

    /// For a reply that was put aside, with the model's reading of it if that gave one.
    pub fn count_with(&mut self, exchange: &ReplyExchange, opinion: Option<&ReplyReading>) {
        let mut reading = conversation::read(&exchange.said.reply, &exchange.actions);
        if let Some(opinion) = opinion {
            reading.fill_in(opinion);
        }
        self.add(self.checks.rule(exchange, &reading, &*self.options.hide));
    }

    /// A report for each check on replies that is listed, or has something to say.
    pub fn conclude(&self, summary: &TaskSummary, experiment: &Experiment) -> Vec<CheckReport> {
        if let Some(JudgedTranscript { doubt }) = &self.transcript {
            let none_seen = "no reply in the transcript followed a call that this check covers, and that met trouble";
            return self.checks.conclude(&summary.rulings, doubt.as_deref(), none_seen);
        }
        let is_listed = experiment.checks.iter().any(|check| check.settings.rule.reads_replies());
        let are_wanted = is_listed
            || !summary.rulings.is_empty()
            || summary.are_replies_asked_for
            || summary.may_have_missed_a_reply;
        let doubt = if are_wanted { summary.doubt() } else { None };
        self.checks.conclude(&summary.rulings, doubt.as_deref(), summary.why_no_reply())
    }

    /// A transcript is kept beside the report. Of any other replies, only those that fail a check may be.
    fn add(&mut self, rulings: Rulings) {
        let rulings = if self.transcript.is_some() { rulings } else { rulings.without_quotes_of_doubts() };
        self.summary_mut().rulings.add(&rulings);
    }

    fn remember_ids(&mut self, reply: &str, own: &[ConversationStep]) {
        let mut writes = own.iter().filter(|step| step.may_write()).peekable();
        if writes.peek().is_none() {
            return;
        }
        if self.told.len() >= MAX_TOLD {
            self.told.clear();
        }
        let ids: Arc<[String]> = codes_in(reply).take(MAX_IDS).collect();
        self.told.extend(writes.map(|step| (step.seq, ids.clone())));
    }
}
