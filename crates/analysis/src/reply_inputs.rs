//! How the analysis is told of an agent's replies and its model's tokens: by the model's API, by spans, or by a transcript.
//! The work is done in [`crate::replies`].

use std::time::Duration;

use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::Page,
    time::Time,
};

use crate::{
    Analysis,
    replies::{JudgeOptions, ReplyExchange, ReplyReading, Span, SpanLoss, SpanOptions, Transcript},
};

impl Analysis {
    /// To be called before any reply comes.
    pub fn judge_replies_with(&mut self, options: JudgeOptions) {
        self.replies.set_options(options);
    }

    /// From now on it keeps every call, for [`Self::record_transcript`].
    pub fn expect_a_transcript(&mut self) {
        self.replies.expect_a_transcript();
    }

    /// To be called once the run has finished. The transcript's replies take the place of any that spans brought.
    /// `key` is the run's own, if it is at hand.
    pub fn record_transcript(&mut self, transcript: &Transcript, key: Option<HashKey>) {
        self.replies.record_transcript(transcript, key, &self.run);
    }

    /// From now on, the requests to a model give the bill and, if it `judges_replies`, the replies.
    pub fn listen_to_models(&mut self, judges_replies: bool, key: HashKey) {
        self.replies.listen_to_models(judges_replies, key);
    }

    /// `advice` is what the report is to say if no request comes to this server.
    pub fn add_model_api(&mut self, server: &str, advice: String) {
        self.add_list(server, &[], Page { is_first: true, is_last: true });
        self.run.model_apis.insert(server.into(), advice);
    }

    pub fn is_a_model_api(&self, server: &str) -> bool {
        self.run.model_apis.contains_key(server)
    }

    /// A request to a model does not name its agent, so it takes the name that the same source has given a server.
    pub fn name_agent(&mut self, source: Digest, name: &str) {
        self.tasks.name_agent(source, name);
    }

    /// From now on it takes spans. `key` is the run's own, if it is at hand.
    pub fn listen_for_spans(&mut self, options: SpanOptions, key: Option<HashKey>) {
        self.replies.listen_for_spans(options, key, &self.run.experiment, self.resumed_at);
    }

    pub fn record_span(&mut self, span: Span) {
        if self.is_taking_spans() {
            self.replies.record_span(span, &self.run);
        }
    }

    /// Says that a request with spans was turned away. With a `loss`, its sender's retry would be turned away too.
    pub fn count_refused_spans(&mut self, loss: Option<SpanLoss>) {
        if self.is_taking_spans() {
            self.replies.count_refused_spans(loss);
        }
    }

    /// Says that spans came from a sender that was not let in.
    pub fn count_unadmitted_sender(&mut self) {
        if self.is_taking_spans() {
            self.replies.count_unadmitted_sender();
        }
    }

    /// Bills and judges a few of the tasks whose calls have been analysed.
    pub fn process_due_spans(&mut self) {
        self.replies.process_due_spans(&self.run);
    }

    /// Whether [`Self::process_due_spans`] has something to do.
    pub fn has_due_spans(&self) -> bool {
        self.replies.spans().is_some_and(|spans| spans.has_work(&self.run))
    }

    /// For a run whose stages are over: whether late spans could still change a result.
    pub fn awaits_spans(&self, now: Time) -> bool {
        self.replies.spans().is_some_and(|spans| spans.are_awaited(&self.run, now))
    }

    pub fn stop_waiting_for_spans(&mut self, now: Time) {
        if self.awaits_spans(now) {
            self.count_refused_spans(Some(SpanLoss::NotAwaited));
        }
        self.replies.stop_waiting_for_spans();
    }

    /// For how long calls have been made with no span to tell of them.
    pub fn time_without_spans(&self) -> Duration {
        let since = match self.replies.spans() {
            Some(spans) => spans.silent_since(),
            None => self.started_at(),
        };
        since.map_or(Duration::ZERO, |since| self.run.now - since)
    }

    /// Once the run has finished: the replies that were put aside for a model. Each is to be given to
    /// [`Self::record_model_reading`].
    pub fn take_unsure_replies(&mut self) -> Vec<ReplyExchange> {
        self.replies.take_unsure()
    }

    /// Counts a reply that was put aside, with the model's reading of it if the model gave one.
    pub fn record_model_reading(&mut self, exchange: &ReplyExchange, opinion: Option<&ReplyReading>) {
        self.replies.record_model_reading(exchange, opinion);
    }

    fn is_taking_spans(&self) -> bool {
        self.replies.spans().is_some() && !self.finished && self.started_at().is_some()
    }
}
