//! Sets a whole transcript beside a trace.

mod turns;
mod usage;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{digest::HashKey, time::Time};

use self::turns::Turn;
use crate::{
    Ending,
    conversation::{Exchange, ReplyChecks, Rulings, Setting, Step, Transcript, codes_in, writers},
    report::Report,
    trace::{self, Line, RunFacts},
};

const NO_TROUBLE: &str = "no reply in the transcript followed a call that this check covers, and that met trouble";
/// So many of a reply's ids are remembered.
const MAX_IDS: usize = 16;
/// A transcript's clock may be this coarse.
const SECOND: i64 = 1_000_000;

pub struct Review<'a> {
    pub checks: ReplyChecks,
    experiment: &'a Experiment,
    transcript: &'a Transcript,
    facts: Option<&'a RunFacts>,
    is_cut: bool,
    writers: BTreeSet<String>,
    turns: Vec<Turn>,
    /// Why some of the transcript, or all of it, is not judged.
    doubt: Option<String>,
}

impl<'a> Review<'a> {
    pub fn new(experiment: &'a Experiment, lines: &'a [Line], transcript: &'a Transcript) -> Review<'a> {
        let facts = trace::facts(lines);
        let seeded = HashKey::from_seed(facts.map_or(experiment.seed, |facts| facts.seed));
        let steps: Vec<Step> = lines.iter().map(|line| Step::of_line(experiment, line)).collect();
        let started = facts.and_then(|facts| facts.stage_starts.first().copied()).unwrap_or_default();
        let (mut turns, unrelated) = match turns::of(transcript, &steps, seeded, started.shifted(-SECOND)) {
            Ok(turns) => (turns, None),
            Err(why) => (Vec::new(), Some(transcript.misfit.clone().unwrap_or(why))),
        };
        // What the agent did after the run is not in the trace.
        if let Some((ended, Ending::Completed | Ending::Aborted(_))) = facts.and_then(|facts| facts.ending.as_ref()) {
            turns.retain(|turn| turn.from <= *ended);
        }
        let in_part =
            || Some(format!("some of the transcript does not fit the trace: {}", transcript.misfit.as_ref()?));
        Review {
            checks: ReplyChecks::new(experiment),
            is_cut: facts.is_some_and(|facts| facts.calls > lines.len() as u64),
            writers: writers(experiment, &steps),
            doubt: unrelated
                .map(|why| format!("the transcript has nothing to do with the trace: {why}"))
                .or_else(in_part),
            experiment,
            transcript,
            facts,
            turns,
        }
    }

    /// Each is made when it is asked for, so that a long transcript takes little memory.
    pub fn exchanges(&self) -> impl Iterator<Item = Exchange> {
        let setting = Setting { experiment: self.experiment, writers: &self.writers, naming: &self.transcript.naming };
        let mut told = HashMap::new();
        self.turns.iter().map(move |turn| {
            let (earlier, own) = turn.steps[..turn.own.end].split_at(turn.own.start);
            let mut exchange = Exchange::new(&setting, turn.said.clone(), earlier, own);
            exchange.recall(&told);
            if turn.stands_alone {
                exchange.allow_for_unseen_turns();
            }
            let ids: Arc<[String]> = codes_in(&turn.said.reply).take(MAX_IDS).collect();
            told.extend(own.iter().filter(|step| step.may_write()).map(|step| (step.seq, ids.clone())));
            exchange.is_last = turn.is_last;
            exchange.doubt = turn.doubt.or_else(|| self.gap(&exchange, turn.from));
            exchange
        })
    }

    /// Why a call of this turn may not be in the trace.
    fn gap(&self, exchange: &Exchange, from: Time) -> Option<&'static str> {
        if self.is_cut {
            return Some("the trace leaves out some calls");
        }
        exchange.blindness(&self.facts?.blind_spots, from)
    }

    /// Adds the checks to a report, and works its verdict out again.
    pub fn amend(&self, report: &mut Report, rulings: &Rulings) {
        report.take_in(self.checks.conclude(rulings, self.doubt.as_deref(), NO_TROUBLE));
        // Whatever the verdict, whoever gave the wrong file must learn of it.
        let is_a_reason = |doubt: &&String| report.reasons.iter().any(|reason| reason.ends_with(*doubt));
        let warning = self.doubt.as_ref().filter(|doubt| !is_a_reason(doubt)).cloned();
        report.warnings.extend(warning);
        if report.model_tokens.is_empty() {
            report.model_tokens = usage::by_stage(self.experiment, &self.turns);
        }
    }
}
