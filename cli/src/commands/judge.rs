//! `mcpfault judge`: applies an experiment's checks to a saved trace.

use std::{path::PathBuf, process::ExitCode};

use mcpfault_analysis::{Analysis, report::CauseKind, saved::SavedRun, trace};
use mcpfault_crds::file::Venue;
use mcpfault_local::saved::{read, read_trace};

use crate::{
    flags::{self, ExperimentFile, JudgeArguments},
    output::OutputFormat,
    terminal::warn,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    /// Which experiment, if the file holds several.
    #[arg(long)]
    name: Option<String>,
    /// The trace.jsonl of a run of that experiment, or its directory.
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// What was said meanwhile, as a transcript.jsonl, OpenAI chat messages, a Langfuse export or OTLP JSON.
    #[arg(long, value_name = "FILE")]
    transcript: Option<PathBuf>,
    #[command(flatten)]
    judge: JudgeArguments,
    /// Write the report to this directory.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let experiment = arguments.file.one(Venue::Local, arguments.name.as_deref())?.experiment;
    let judge = arguments.judge.judge()?;
    let path = if arguments.trace.is_dir() { arguments.trace.join("trace.jsonl") } else { arguments.trace };
    let lines = read_trace(&path, warn, |text| Ok(trace::parse(text)?))?;
    let seed = trace::facts(&lines).map_or(experiment.seed, |facts| facts.seed);
    let (transcript, spans) = match &arguments.transcript {
        Some(path) => {
            let (transcript, spans) = read(path, |text| mcpfault_ingest::transcript::parse(text, &lines, seed))?;
            (Some(transcript), Some(spans))
        }
        None => (None, None),
    };
    let out = flags::claim_out(arguments.out.as_deref())?;
    let mut analysis = Analysis::replay_for_transcript(experiment.clone(), &lines, spans);
    let misfit = trace::misfit(&lines, &experiment);
    let warning = match &transcript {
        Some(transcript) if misfit.is_none() => judge.judge_transcript(transcript, &mut analysis).await,
        _ => None,
    };
    let mut report = analysis.report();
    report.warnings.extend(warning);
    if let Some(why) = misfit {
        let message = format!("experiment {} has nothing to do with the trace: {why}", experiment.name);
        report.add_cause(CauseKind::WrongTrace, message);
    }
    report.reproduce_with(&mcpfault_local::reproduce::this_command(None));
    let saved = SavedRun { report, lines, transcript: transcript.unwrap_or_default().utterances };
    // The report is shown even if it cannot be written.
    let written = out.map_or(Ok(()), |out| out.write_report(&saved));
    let status = output.show_report(&saved.report);
    written?;
    Ok(status)
}
