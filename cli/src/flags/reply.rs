//! `--reply` and `--otlp`: where the agent's replies are taken from.

use mcpfault_local::{agent::SpanSource, judge::ReplyJudge};

use super::{judge::JudgeArguments, spans::SpanArguments};

#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("replies").args(["reply", "otlp"]).multiple(true)),
    mut_arg("judge_url", |url| url.requires("replies"))
)]
pub struct ReplyArguments {
    /// Take what the command prints for its reply to the user, and check that it is true.
    #[arg(long, value_name = "WHERE", value_parser = ["stdout"], requires = "command")]
    reply: Option<String>,
    #[command(flatten)]
    spans: SpanArguments,
    #[command(flatten)]
    judge: JudgeArguments,
}

impl ReplyArguments {
    /// As they would be typed again.
    pub fn to_args(&self) -> Vec<String> {
        let reply = self.reply.iter().flat_map(|source| ["--reply".into(), source.clone()]);
        reply.chain(self.spans.to_args()).chain(self.judge.to_args()).collect()
    }

    pub fn judge(&self) -> anyhow::Result<ReplyJudge> {
        self.judge.judge()
    }

    /// The judge, if it is to read what the command prints.
    pub fn stdout_judge<'a>(&self, judge: &'a ReplyJudge) -> Option<&'a ReplyJudge> {
        self.reply.as_ref().map(|_| judge)
    }

    pub fn spans<'a>(&self, judge: &'a ReplyJudge) -> anyhow::Result<SpanSource<'a>> {
        self.spans.open(self.reply.is_none().then_some(judge))
    }
}
