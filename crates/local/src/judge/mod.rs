//! Has an agent's replies judged: by the built-in judge, and then by a model where that one is unsure.

mod by_model;

use std::sync::Arc;

use mcpfault_analysis::{
    Analysis, replies,
    replies::{ReplyExchange, ReplyReading, Transcript, Utterance},
    report::Report,
};

use crate::{chat::model::Model, run::local_run::LocalRun, secrets::hide_in_quote};

/// After so many failures in a row, the model is asked no more.
const MAX_FAILURES: u32 = 3;

#[derive(Default)]
pub struct ReplyJudge {
    model: Option<Model>,
}

/// What a model made of the replies that were put aside for it.
#[derive(Default)]
struct Opinions {
    readings: Vec<(ReplyExchange, Option<ReplyReading>)>,
    /// Why it gave no opinion on some of them.
    warning: Option<String>,
}

impl ReplyJudge {
    pub fn new(model: Option<Model>) -> ReplyJudge {
        ReplyJudge { model }
    }

    /// Sets the analysis up to judge replies, with secrets hidden in any that it quotes. Call this before a reply
    /// comes.
    pub fn prepare(&self, analysis: &mut Analysis) {
        let hide = Arc::new(|reply: &str| hide_in_quote(reply).into());
        analysis.judge_replies_with(replies::JudgeOptions { keeps_unsure: self.has_a_model(), hide });
    }

    /// Judges a transcript beside a trace that was replayed. Gives the warning, if the model could not do its part.
    pub async fn judge_transcript(&self, transcript: &Transcript, analysis: &mut Analysis) -> Option<String> {
        self.prepare(analysis);
        analysis.record_transcript(transcript, None);
        self.consult(analysis.take_unsure_replies()).await.apply_to(analysis)
    }

    /// The report of a local run that has finished, once the model has read what its analysis is unsure of.
    pub async fn report_on(&self, run: &LocalRun) -> Report {
        let opinions = self.consult(run.with_analysis(Analysis::take_unsure_replies)).await;
        let warning = run.with_analysis(|analysis| opinions.apply_to(analysis));
        let mut report = run.report();
        report.warnings.extend(warning);
        report
    }

    pub fn has_a_model(&self) -> bool {
        self.model.is_some()
    }

    async fn consult(&self, unsure: Vec<ReplyExchange>) -> Opinions {
        let mut opinions = Opinions::default();
        let mut failures = 0;
        for exchange in unsure {
            let mut reading = None;
            if let Some(model) = &self.model
                && failures < MAX_FAILURES
            {
                match by_model::read(model, &hide_in_quote(&exchange.said.reply), &exchange.actions).await {
                    Ok(opinion) => {
                        reading = Some(opinion);
                        failures = 0;
                    }
                    Err(error) => {
                        failures += 1;
                        opinions.warning =
                            Some(format!("the model at --judge-url could not judge every reply: {error:#}"));
                    }
                }
            }
            opinions.readings.push((exchange, reading));
        }
        opinions
    }
}

impl Opinions {
    /// Gives the readings to the analysis, and returns the warning, if there is one.
    fn apply_to(self, analysis: &mut Analysis) -> Option<String> {
        for (exchange, reading) in &self.readings {
            analysis.record_model_reading(exchange, reading.as_ref());
        }
        self.warning
    }
}

/// Hides the secrets in a transcript, so that it can be written to a file.
pub fn without_secrets(mut utterances: Vec<Utterance>) -> Vec<Utterance> {
    for utterance in &mut utterances {
        utterance.content = hide_in_quote(&utterance.content).into();
    }
    utterances
}
