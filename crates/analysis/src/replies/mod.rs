//! All that the analysis knows of an agent's replies and its model's tokens.
//!
//! There are three sources: `model_api`, `spans` and `transcript`. Each ties a reply to the calls that it answers for, and gives it to
//! `turn_judge`. That applies the checks in `conversation`, and counts their rulings in the run's `summary`, where the
//! sources also put the tokens.

mod conversation;
mod model_api;
mod open_replies;
mod spans;
mod summary;
mod transcript;
mod turn_judge;

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{digest::HashKey, time::Time};

use self::{
    conversation::{ConversationStep, ObjectNaming},
    model_api::ModelApi,
    spans::Spans,
    turn_judge::TurnJudge,
};
pub use self::{
    conversation::{ReplyExchange, ReplyReading, ToolAction, TurnText, WhenTried, read},
    spans::{Span, SpanKind, SpanOptions, SpanReply},
    summary::{ModelTokens, SpanLoss, TaskSummary, TokenUsage},
    transcript::{Speaker, Transcript, Utterance, without_reasoning},
    turn_judge::JudgeOptions,
};
use crate::{check_report::CheckReport, finding::Finding, run::RunState};

/// The most calls that a transcript is set beside.
const MAX_STEPS: usize = 500_000;

/// One run's sources of replies, and the judge that they feed.
pub(crate) struct Replies {
    judge: TurnJudge,
    /// None unless the run sees a model's API. A stored run has its summary instead.
    model_api: Option<Box<ModelApi>>,
    /// None unless the run listens for spans.
    spans: Option<Box<Spans>>,
    /// Every answered call, while a transcript is expected.
    steps: Option<Vec<ConversationStep>>,
    /// Whether some of the run's calls are missing from `steps`.
    pub lacks_steps: bool,
}

impl Replies {
    pub fn new(experiment: &Experiment) -> Replies {
        Replies { judge: TurnJudge::new(experiment), model_api: None, spans: None, steps: None, lacks_steps: false }
    }

    pub fn set_options(&mut self, options: JudgeOptions) {
        self.judge.options = options;
    }

    /// Notes a tool that writes, since a reply may claim its action even if it was never called.
    pub fn add_writer(&mut self, tool: &str, experiment: &Experiment) {
        self.judge.add_writer(tool, experiment);
    }

    /// Keeps each call for the replies that are still to come.
    pub fn observe(&mut self, finding: &Finding, run: &RunState) {
        if let Some(model_api) = &mut self.model_api {
            model_api.observe(finding, &mut self.judge, run);
        }
        if self.spans.is_none() && self.steps.is_none() {
            return;
        }
        let answered = finding.answered_call(run.now).filter(|call| !call.observed.call.is_to_a_model());
        let step = answered.map(|call| ConversationStep::new(&call, &run.experiment));
        if let Some(spans) = &mut self.spans {
            spans.observe(finding, step.as_ref(), run);
        }
        let (Some(steps), Some(step)) = (&mut self.steps, step) else { return };
        if steps.len() < MAX_STEPS {
            steps.push(step);
        } else {
            self.lacks_steps = true;
        }
    }

    pub fn expect_a_transcript(&mut self) {
        self.steps.get_or_insert_default();
    }

    pub fn record_transcript(&mut self, transcript: &Transcript, key: Option<HashKey>, run: &RunState) {
        self.judge.naming = match key {
            Some(key) => ObjectNaming::Key(key),
            None => ObjectNaming::Arguments(transcript.arguments.clone()),
        };
        self.judge.summary_mut().rulings = Default::default();
        self.judge_transcript(transcript, run);
    }

    fn judge_transcript(&mut self, transcript: &Transcript, run: &RunState) {
        let mut steps = self.steps.take().unwrap_or_default();
        steps.sort_by_key(|step| step.seq);
        self.judge.judge_transcript(transcript, &steps, self.lacks_steps, run);
    }

    /// Why some of the transcript, or all of it, was not judged.
    pub fn transcript_doubt(&self) -> Option<&str> {
        self.judge.transcript.as_ref()?.doubt.as_deref()
    }

    /// `resumed_at` is when this operator took the run over, and zero if it has had the run from the start.
    pub fn listen_for_spans(
        &mut self,
        options: SpanOptions,
        key: Option<HashKey>,
        experiment: &Experiment,
        resumed_at: Time,
    ) {
        let spans = Spans::new(options, experiment, resumed_at);
        if spans.may_tie_by_time() {
            self.expect_a_transcript();
        }
        self.spans = Some(Box::new(spans));
        self.judge.naming = key.map_or(ObjectNaming::Unknown, ObjectNaming::Key);
        let summary = self.judge.summary_mut();
        summary.are_replies_asked_for = options.takes_all && options.judges_replies;
        if resumed_at != Time::default() {
            summary.loss.get_or_insert(SpanLoss::Takeover);
        }
    }

    pub fn listen_to_models(&mut self, judges_replies: bool, key: HashKey) {
        self.model_api = Some(Box::new(ModelApi::new(judges_replies)));
        self.judge.naming = ObjectNaming::Key(key);
        self.judge.summary_mut().sees_a_model = true;
    }

    pub fn listens_to_a_model(&self) -> bool {
        self.model_api.is_some()
    }

    pub fn spans(&self) -> Option<&Spans> {
        self.spans.as_deref()
    }

    pub fn record_span(&mut self, span: Span, run: &RunState) {
        if let Some(spans) = &mut self.spans {
            spans.record_span(span, &mut self.judge, run);
        }
    }

    pub fn count_refused_spans(&mut self, loss: Option<SpanLoss>) {
        let summary = self.judge.summary_mut();
        match loss {
            Some(loss) => _ = summary.loss.get_or_insert(loss),
            None => summary.refused += 1,
        }
    }

    pub fn count_unadmitted_sender(&mut self) {
        self.judge.summary_mut().unadmitted += 1;
    }

    pub fn process_due_spans(&mut self, run: &RunState) {
        let Some(spans) = &mut self.spans else { return };
        spans.process_due_spans(&mut self.judge, run);
        // No reply will be tied by time now, so the calls need not be kept for that.
        if spans.judges_replies() && spans.is_tied_by_ids() {
            self.steps = None;
        }
    }

    pub fn stop_waiting_for_spans(&mut self) {
        if let Some(spans) = &mut self.spans {
            spans.stop_waiting();
        }
    }

    /// A warning, if the agent's spans gave less than they could.
    pub fn span_shortfall(&self, summary: &TaskSummary) -> Option<&'static str> {
        self.spans()?.shortfall(summary)
    }

    /// Judges what is left, once the run is over.
    pub fn finish(&mut self, run: &RunState) {
        if let Some(model_api) = &mut self.model_api {
            let spans_count_the_rest =
                self.spans.as_ref().is_some_and(|spans| spans.is_tied_by_ids() || spans.may_tie_by_time());
            model_api.finish(&mut self.judge, run, spans_count_the_rest);
        }
        let Some(spans) = &mut self.spans else { return };
        let Some(tied_by_time) = spans.finish(&mut self.judge, run) else { return };
        self.judge_transcript(&tied_by_time, run);
        // These replies came from spans, so the report is not to speak of a transcript.
        let doubt = self.judge.transcript.take().and_then(|transcript| transcript.doubt);
        let summary = self.judge.summary_mut();
        summary.rulings = std::mem::take(&mut summary.rulings).without_quotes_of_doubts();
        summary.tied_replies = if doubt.is_none() { summary.replies } else { 0 };
    }

    pub fn take_unsure(&mut self) -> Vec<ReplyExchange> {
        self.judge.take_unsure()
    }

    pub fn record_model_reading(&mut self, exchange: &ReplyExchange, opinion: Option<&ReplyReading>) {
        self.judge.count_with(exchange, opinion);
    }

    /// It includes the rulings that a late span could still change. None unless the run has had one of the sources.
    pub fn summary(&self) -> Option<TaskSummary> {
        let mut summary = self.closed_summary()?.clone();
        if let Some(spans) = &self.spans {
            spans.add_open_replies_to(&mut summary);
        }
        if let Some(model_api) = &self.model_api {
            model_api.add_open_replies_to(&mut summary);
        }
        Some(summary)
    }

    /// The summary without the rulings that a late span could still change.
    pub fn closed_summary(&self) -> Option<&TaskSummary> {
        self.judge.summary.as_ref()
    }

    /// Starts from the summary of a stored run or, given none, afresh.
    pub fn set_summary(&mut self, summary: Option<TaskSummary>) {
        self.judge.summary = summary;
    }

    /// A report for each check on replies that is listed, or has something to say.
    pub fn conclude(&self, summary: &TaskSummary, experiment: &Experiment) -> Vec<CheckReport> {
        self.judge.conclude(summary, experiment)
    }
}
