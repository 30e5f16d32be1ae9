//! What the analysis is told of an agent's spans, and what it makes of them for the report.

use std::time::Duration;

use mcpfault_protocol::{digest::HashKey, time::Time};

use crate::{
    Analysis,
    conversation::{Exchange, ReplyChecks, Rulings},
    report::{CheckReport, Report},
    spans::{Listening, Loss, Span, SpanFacts, Spans},
};

impl Analysis {
    /// From now on it takes spans. `key` is the run's own, if it is at hand.
    pub fn listen_for_spans(&mut self, listening: Listening, key: Option<HashKey>) {
        self.spans = Some(Box::new(Spans::new(listening, &self.run.experiment, key, self.resumed_at)));
        let has_taken_over = self.resumed_at != Time::default();
        let facts = self.run.span_facts();
        if has_taken_over {
            facts.loss.get_or_insert(Loss::Takeover);
        }
    }

    pub fn hear(&mut self, span: Span) {
        let is_on = !self.finished && self.started_at().is_some();
        if let Some(spans) = self.spans.as_mut().filter(|_| is_on) {
            spans.hear(span, &mut self.run);
        }
    }

    /// Says that a request with spans was turned away. With a `loss`, it would be again.
    pub fn turn_spans_away(&mut self, loss: Option<Loss>) {
        if self.spans.is_some() && !self.finished && self.started_at().is_some() {
            let facts = self.run.span_facts();
            facts.refused += u64::from(loss.is_none());
            facts.loss = facts.loss.or(loss);
        }
    }

    pub fn tend_spans(&mut self) {
        if let Some(spans) = &mut self.spans {
            spans.tend(&mut self.run);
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

    /// Once it has finished: the replies that were put aside for a model.
    pub fn take_unsure_replies(&mut self) -> Vec<Exchange> {
        self.spans.as_mut().map(|spans| spans.take_unsure()).unwrap_or_default()
    }

    pub fn add_rulings(&mut self, rulings: Rulings) {
        self.run.span_facts().rulings.add(&rulings.without_quotes_of_doubts());
    }

    /// None unless the run has listened for spans.
    pub(crate) fn span_facts(&self) -> Option<SpanFacts> {
        let closed = self.run.spans.as_ref()?;
        Some(self.spans.as_ref().map_or_else(|| closed.clone(), |spans| spans.facts(closed)))
    }

    pub(crate) fn reply_checks(&self, facts: &SpanFacts) -> Vec<CheckReport> {
        let is_listed = self.run.experiment.checks.iter().any(|check| check.settings.rule.reads_replies());
        let doubt = facts.loss.filter(|_| is_listed || !facts.rulings.is_empty()).map(Loss::explain);
        ReplyChecks::new(&self.run.experiment).conclude(&facts.rulings, doubt, facts.why_no_reply())
    }

    pub(crate) fn add_spans_to(&self, report: &mut Report) {
        let Some(facts) = self.span_facts() else { return };
        let bill = &facts.bill;
        report.totals.totals.model_tokens = bill.total(|_, _| true);
        for row in &mut report.stages {
            row.figures.totals.model_tokens = bill.total(|stage, _| stage == row.name);
        }
        for row in &mut report.agents {
            row.figures.totals.model_tokens = bill.total(|_, agent| agent == row.name);
        }
        report.model_tokens = facts.tokens_by_task(&self.run.experiment);
        for usage in &report.model_tokens {
            let row = report.stages.iter_mut().find(|row| row.name == usage.stage && row.figures.totals.faults > 0);
            row.into_iter().for_each(|row| row.figures.totals.model_token_inflation = usage.against_baseline);
        }
        let inflations = report.stages.iter().filter_map(|row| row.figures.totals.model_token_inflation);
        report.totals.totals.model_token_inflation = inflations.reduce(f64::max);
        report.take_in(self.reply_checks(&facts));
        report.warnings.extend(facts.warnings());
        if let Some(spans) = self.spans.as_ref().filter(|_| self.finished) {
            report.warnings.extend(spans.shortfall(&facts).map(String::from));
        }
    }
}
