//! `--judge-url`: has a model read the replies that the built-in judge is unsure of.

use anyhow::Context;
use mcpfault_local::{judge::ReplyJudge, model::Model};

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
    pub fn judge(&self) -> anyhow::Result<ReplyJudge> {
        let model = self.judge_url.as_ref().map(|url| Model::new(url, self.judge_model.clone()));
        Ok(ReplyJudge::new(model.transpose().context("--judge-url")?))
    }

    /// These flags as command-line words, for the command that reproduces a run.
    pub fn to_args(&self) -> Vec<String> {
        let mut args = Vec::new();
        if let Some(url) = &self.judge_url {
            args.extend(["--judge-url".into(), url.clone()]);
        }
        if let Some(model) = &self.judge_model {
            args.extend(["--judge-model".into(), model.clone()]);
        }
        args
    }
}
