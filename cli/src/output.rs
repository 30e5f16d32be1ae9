//! The `-o` flag, and the exit status that goes with a verdict.

use std::process::ExitCode;

use clap::ValueEnum;
use mcpfault_analysis::report::Report;
use mcpfault_crds::status::Verdict;
use mcpfault_local::Streams;

use crate::{summary, terminal};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
    Jsonl,
    Html,
    Junit,
    #[value(alias = "md")]
    Markdown,
}

/// The exit status for bad input, or for a result that could not be written.
pub const BAD_INPUT: u8 = 2;

/// A run that has no verdict exits as an inconclusive one does.
pub fn exit_status(verdict: Option<Verdict>) -> ExitCode {
    ExitCode::from(match verdict {
        Some(Verdict::Passed) => 0,
        Some(Verdict::Failed) => 1,
        Some(Verdict::Inconclusive) | None => 3,
    })
}

impl OutputFormat {
    /// Prints a result in this format. The text is made only if it is wanted.
    pub fn show(self, json: &impl serde::Serialize, text: impl FnOnce() -> String) {
        match self {
            OutputFormat::Text => terminal::show(&text()),
            _ => terminal::show_json(&serde_json::to_string_pretty(json).unwrap_or_default()),
        }
    }

    /// Where a command that we start is to print. It must stay off standard output when that carries JSON.
    pub fn streams(self) -> Streams {
        if self == OutputFormat::Text { Streams::Inherited } else { Streams::AllToStderr }
    }

    /// Shows a report, and gives the exit status that goes with its verdict.
    pub fn show_report(self, report: &Report) -> ExitCode {
        self.show(report, || summary::report_text(report));
        exit_status(report.verdict)
    }
}
