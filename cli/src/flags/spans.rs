//! `--otlp`: takes the agent's spans, for its model's tokens and its replies.

use std::net::SocketAddr;

use anyhow::Context;
use mcpfault_local::{SpanInbox, agent::SpanSource, judge::ReplyJudge};

use super::servers;

#[derive(clap::Args)]
pub struct SpanArguments {
    /// Take OpenTelemetry traces over OTLP/HTTP here, such as at 4318, and point the command's exporter at it. They give
    /// the model's tokens, and the agent's replies.
    #[arg(long, value_name = "ADDR", value_parser = servers::address)]
    otlp: Option<SocketAddr>,
}

impl SpanArguments {
    /// These flags as command-line words, for the command that reproduces a run.
    pub fn to_args(&self) -> Vec<String> {
        match self.otlp {
            Some(address) => vec!["--otlp".into(), address.to_string()],
            None => Vec::new(),
        }
    }

    /// Whether two runs could not listen at once.
    pub fn has_a_fixed_port(&self) -> bool {
        self.otlp.is_some_and(|address| address.port() != 0)
    }

    pub fn take_any_port(&mut self) {
        if let Some(address) = &mut self.otlp {
            address.set_port(0);
        }
    }

    /// Listens for spans. `judge` judges the replies in them; pass None if the replies come from somewhere else.
    pub fn open<'a>(&self, judge: Option<&'a ReplyJudge>) -> anyhow::Result<SpanSource<'a>> {
        let inbox = self.otlp.map(SpanInbox::open).transpose().context("--otlp: cannot listen")?;
        Ok(SpanSource { inbox, judge })
    }
}
