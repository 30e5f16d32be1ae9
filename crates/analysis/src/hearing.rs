//! What the analysis is told of an agent's replies and its model's tokens: by spans, or by a transcript.

use std::time::Duration;

use mcpfault_protocol::{digest::HashKey, time::Time};

use crate::{
    Analysis,
    conversation::{Exchange, Naming, Reading, Transcript},
    replies,
    report::{CheckReport, Report},
    spans::{Listening, Loss, Span, Spans, TaskFacts},
};

impl Analysis {
    /// To be called before any reply comes.
    pub fn judge_replies_with(&mut self, options: replies::Options) {
        self.replies.options = options;
    }

    /// From now on it keeps every call, for [`Self::hear_transcript`].
    pub fn expect_a_transcript(&mut self) {
        self.steps.get_or_insert_default();
    }

    /// Once the run has finished. Its replies take the place of any that spans brought. `key` is the run's own, if it is at hand.
    pub fn hear_transcript(&mut self, transcript: &Transcript, key: Option<HashKey>) {
        self.replies.naming = key.map_or_else(|| Naming::Arguments(transcript.arguments.clone()), Naming::Key);
        self.run.task_facts().rulings = Default::default();
        self.set_beside_the_calls(transcript);
    }

    fn set_beside_the_calls(&mut self, transcript: &Transcript) {
        let mut steps = self.steps.take().unwrap_or_default();
        steps.sort_by_key(|step| step.seq);
        self.replies.hear_transcript(transcript, &steps, self.lacks_steps, &mut self.run);
    }

    /// From now on it takes spans. `key` is the run's own, if it is at hand.
    pub fn listen_for_spans(&mut self, listening: Listening, key: Option<HashKey>) {
        let spans = Spans::new(listening, &self.run.experiment, self.resumed_at);
        if spans.may_tie_by_time() {
            self.expect_a_transcript();
        }
        self.spans = Some(Box::new(spans));
        self.replies.naming = key.map_or(Naming::Unknown, Naming::Key);
        let has_taken_over = self.resumed_at != Time::default();
        let facts = self.run.task_facts();
        facts.are_replies_asked_for = listening.takes_all && listening.judges_replies;
        if has_taken_over {
            facts.loss.get_or_insert(Loss::Takeover);
        }
    }

    pub fn hear(&mut self, span: Span) {
        if self.is_taking_spans()
            && let Some(spans) = &mut self.spans
        {
            spans.hear(span, &mut self.replies, &mut self.run);
        }
    }

    fn is_taking_spans(&self) -> bool {
        self.spans.is_some() && !self.finished && self.started_at().is_some()
    }

    /// Says that a request with spans was turned away. With a `loss`, it would be again.
    pub fn turn_spans_away(&mut self, loss: Option<Loss>) {
        if self.is_taking_spans() {
            let facts = self.run.task_facts();
            facts.refused += u64::from(loss.is_none());
            facts.loss = facts.loss.or(loss);
        }
    }

    /// Says that spans came from a sender that was not let in.
    pub fn refuse_a_sender(&mut self) {
        if self.is_taking_spans() {
            self.run.task_facts().unadmitted += 1;
        }
    }

    pub fn tend_spans(&mut self) {
        if let Some(spans) = &mut self.spans {
            spans.tend(&mut self.replies, &mut self.run);
            if spans.judges_replies() && spans.is_tied_by_ids() {
                self.steps = None;
            }
        }
    }

    /// Whether [`Self::tend_spans`] has something to do.
    pub fn has_spans_to_tend(&self) -> bool {
        self.spans.as_ref().is_some_and(|spans| spans.has_work(&self.run))
    }

    /// For a run whose stages are over: whether late spans could still change a result.
    pub fn awaits_spans(&self, now: Time) -> bool {
        self.spans.as_ref().is_some_and(|spans| spans.are_awaited(&self.run, now))
    }

    pub fn stop_waiting_for_spans(&mut self, now: Time) {
        if self.awaits_spans(now) {
            self.turn_spans_away(Some(Loss::NotAwaited));
        }
        self.spans.iter_mut().for_each(|spans| spans.stop_waiting());
    }

    /// For how long calls have been made with no span to tell of them.
    pub fn time_without_spans(&self) -> Duration {
        let since = self.spans.as_ref().map_or(self.started_at(), |spans| spans.silent_since());
        since.map_or(Duration::ZERO, |since| self.run.now - since)
    }

    /// Once it has finished: the replies that were put aside for a model. Each is to be given to [`Self::take_opinion`].
    pub fn take_unsure_replies(&mut self) -> Vec<Exchange> {
        self.replies.take_unsure()
    }

    pub fn take_opinion(&mut self, exchange: &Exchange, opinion: Option<&Reading>) {
        self.replies.count_with(exchange, opinion, self.run.task_facts());
    }

    pub(crate) fn finish_spans(&mut self) {
        let Some(spans) = &mut self.spans else { return };
        let Some(by_time) = spans.finish(&mut self.replies, &mut self.run) else { return };
        self.set_beside_the_calls(&by_time);
        // They are the spans' replies all the same.
        let doubt = self.replies.of_a_transcript.take().flatten();
        let facts = self.run.task_facts();
        facts.rulings = std::mem::take(&mut facts.rulings).without_quotes_of_doubts();
        facts.tied_replies = if doubt.is_none() { facts.replies } else { 0 };
    }

    /// None unless the run has listened for spans, or heard a transcript.
    pub(crate) fn task_facts(&self) -> Option<TaskFacts> {
        let closed = self.run.spans.as_ref()?;
        Some(self.spans.as_ref().map_or_else(|| closed.clone(), |spans| spans.facts(closed)))
    }

    pub(crate) fn reply_checks(&self) -> Vec<CheckReport> {
        self.task_facts().map(|facts| self.replies.conclude(&facts, &self.run.experiment)).unwrap_or_default()
    }

    /// Adds the checks on replies and the model's tokens to a report of this run. Its verdict is then to be worked out.
    pub(crate) fn add_tasks_to(&self, report: &mut Report) {
        let Some(facts) = self.task_facts() else { return };
        report.add_checks(self.replies.conclude(&facts, &self.run.experiment));
        if report.model_tokens.is_empty() {
            add_bill_to(report, &facts, self);
        }
        let mut warnings = Vec::from_iter(facts.warnings());
        match (&self.replies.of_a_transcript, &self.spans) {
            // Whatever the verdict, whoever gave the wrong file must learn of it.
            (Some(Some(doubt)), _) if report.failed_checks().next().is_some() => warnings.push(doubt.clone()),
            (_, Some(spans)) if self.finished => warnings.extend(spans.shortfall(&facts).map(String::from)),
            _ => {}
        }
        warnings.retain(|warning| !report.warnings.contains(warning));
        report.warnings.extend(warnings);
    }
}

fn add_bill_to(report: &mut Report, facts: &TaskFacts, analysis: &Analysis) {
    let bill = &facts.bill;
    report.totals.totals.model_tokens = bill.total(|_, _| true);
    for row in &mut report.agents {
        row.figures.totals.model_tokens = bill.total(|_, agent| agent == row.name);
    }
    report.model_tokens = facts.tokens_by_task(analysis.experiment());
    for row in &mut report.stages {
        let totals = &mut row.figures.totals;
        totals.model_tokens = bill.total(|stage, _| stage == row.name);
        if let Some(usage) = report.model_tokens.iter().find(|usage| usage.stage == row.name && totals.faults > 0) {
            totals.model_token_inflation = usage.against_baseline;
        }
    }
    let inflations = report.stages.iter().filter_map(|row| row.figures.totals.model_token_inflation);
    report.totals.totals.model_token_inflation = inflations.reduce(f64::max);
}
