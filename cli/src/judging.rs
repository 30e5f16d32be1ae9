//! Judges replies: by the built-in judge, and by a model where that one is unsure.

use mcpfault_analysis::{
    conversation::{self, Exchange, Reading, ReplyChecks, Rulings, Transcript},
    report::Report,
    review::Review,
    trace::Line,
};
use mcpfault_crds::experiment::Experiment;
use mcpfault_talk::{model::Model, model_judge};

/// After so many failures in a row, the model is asked no more.
const MAX_FAILURES: u32 = 3;

#[derive(clap::Args)]
pub struct JudgeArguments {
    /// Have a model behind this OpenAI-compatible API read the replies that the built-in judge is unsure of. Its key is
    /// taken from MCPFAULT_MODEL_KEY.
    #[arg(long, value_name = "URL")]
    judge_url: Option<String>,
    /// That model's name.
    #[arg(long, value_name = "NAME", requires = "judge_url")]
    judge_model: Option<String>,
}

impl JudgeArguments {
    /// As they would be typed again.
    pub fn words(&self) -> Vec<String> {
        let flags = [("--judge-url", &self.judge_url), ("--judge-model", &self.judge_model)];
        flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value.clone()?])).flatten().collect()
    }
}

#[derive(Default)]
pub struct Judge(Option<Model>);

/// What came of judging some replies.
#[derive(Default)]
pub struct Judged {
    pub rulings: Rulings,
    /// Why the model gave no opinion on some of them.
    pub warning: Option<String>,
}

impl Judge {
    pub fn new(arguments: &JudgeArguments) -> anyhow::Result<Judge> {
        let model = arguments.judge_url.as_ref().map(|url| Model::new(url, arguments.judge_model.clone()));
        Ok(Judge(model.transpose().map_err(|error| error.context("--judge-url"))?))
    }

    pub fn has_a_model(&self) -> bool {
        self.0.is_some()
    }

    /// Adds the checks on a transcript's replies to a report.
    pub async fn amend(&self, report: &mut Report, experiment: &Experiment, lines: &[Line], transcript: &Transcript) {
        let experiment = &Experiment { seed: report.seed, ..experiment.clone() };
        let review = Review::new(experiment, lines, transcript);
        let Judged { rulings, warning } = self.rule(&review.checks, review.exchanges()).await;
        review.amend(report, &rulings);
        report.warnings.extend(warning);
    }

    pub async fn rule(&self, checks: &ReplyChecks, exchanges: impl Iterator<Item = Exchange>) -> Judged {
        let mut judged = Judged::default();
        let mut failures = 0;
        for exchange in exchanges.filter(Exchange::matters) {
            let mut reading = conversation::read(&exchange.said.reply, &exchange.actions);
            let model = self.0.as_ref().filter(|_| failures < MAX_FAILURES && checks.is_unsure(&exchange, &reading));
            if let Some(model) = model {
                failures = if consult(model, &exchange, &mut reading, &mut judged).await { 0 } else { failures + 1 };
            }
            judged.rulings.add(&checks.rule(&exchange, &reading));
        }
        judged
    }
}

/// Whether the model gave an opinion.
async fn consult(model: &Model, exchange: &Exchange, reading: &mut Reading, judged: &mut Judged) -> bool {
    let opinion = model_judge::read(model, exchange).await;
    match &opinion {
        Ok(opinion) => reading.fill_in(opinion),
        Err(error) => judged.warning = Some(format!("the model at --judge-url could not judge every reply: {error:#}")),
    }
    opinion.is_ok()
}
