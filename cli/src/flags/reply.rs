//! `--reply` and `--otlp`: where the agent's replies are taken from.

use mcpfault_local::{agent::SpanSource, judge::ReplyJudge};

use super::{judge::JudgeArguments, spans::SpanArguments};

#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("replies").args(["reply", "otlp", "model_api"]).multiple(true)),
    mut_arg("judge_url", |url| url.requires("replies"))
)]
pub struct ReplyArguments {
    /// Take what the command prints for its reply to the user, and check that it is true.
    #[arg(long, value_name = "WHERE", value_parser = ["stdout"], requires = "command")]
    reply: Option<String>,
    #[command(flatten)]
    pub spans: SpanArguments,
    #[command(flatten)]
    judge: JudgeArguments,
}

impl ReplyArguments {
    /// These flags as command-line words, for the command that reproduces a run.
    pub fn to_args(&self) -> Vec<String> {
        let mut args = Vec::new();
        if let Some(source) = &self.reply {
            args.extend(["--reply".into(), source.clone()]);
        }
        args.extend(self.spans.to_args());
        args.extend(self.judge.to_args());
        args
    }

    pub fn judge(&self) -> anyhow::Result<ReplyJudge> {
        self.judge.judge()
    }

    /// The judge, if it is to read what the command prints.
    pub fn stdout_judge<'a>(&self, judge: &'a ReplyJudge) -> Option<&'a ReplyJudge> {
        if self.reply.is_some() { Some(judge) } else { None }
    }

    pub fn spans<'a>(&self, judge: &'a ReplyJudge) -> anyhow::Result<SpanSource<'a>> {
        // With --reply, the reply comes from standard output, so those in the spans are not judged.
        let span_judge = if self.reply.is_some() { None } else { Some(judge) };
        self.spans.open(span_judge)
    }
}
