//! `mcpfault report`: prints saved runs in any format.

use std::{path::PathBuf, process::ExitCode};

use anyhow::ensure;
use mcpfault_analysis::saved::SavedRun;

use crate::{
    flags,
    flags::ClusterArguments,
    output::OutputFormat,
    pages::{self, RunComparison},
    run_source, summary,
    terminal::{show_document, table, tell},
};

const MAX_COMPARED: usize = 12;

#[derive(clap::Args)]
pub struct Arguments {
    /// An experiment in the cluster, or the --out directory or report.json of a run.
    #[arg(value_name = "NAME|PATH", required = true)]
    sources: Vec<String>,
    /// Set two or more runs side by side.
    #[arg(long)]
    compare: bool,
    /// Write report.json, report.html and junit.xml to this directory, and for a run in the cluster its trace.
    #[arg(long, value_name = "DIR", conflicts_with = "compare")]
    out: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn run(
    Arguments { sources, compare, out, cluster }: Arguments,
    output: OutputFormat,
) -> anyhow::Result<ExitCode> {
    if compare {
        ensure!((2..=MAX_COMPARED).contains(&sources.len()), "--compare takes 2 to {MAX_COMPARED} runs");
    } else {
        ensure!(sources.len() == 1, "for more than one run, add --compare");
    }
    let runs = futures::future::try_join_all(sources.iter().map(|source| run_source::load(source, &cluster))).await?;

    if let Some(out) = flags::claim_out(out.as_deref())? {
        let is_in_cluster = run_source::file_of(&sources[0], "report.json", &cluster).is_none();
        if is_in_cluster {
            out.write_lines("trace.jsonl", &runs[0].lines)?;
        }
        out.write_report(&runs[0])?;
        tell(&format!("wrote {}", out.path.join("report.html").display()));
    }
    if compare {
        show_comparison(&sources, &runs, output);
    } else {
        show_run(&runs[0], output);
    }
    Ok(ExitCode::SUCCESS)
}

fn show_run(run: &SavedRun, output: OutputFormat) {
    let report = &run.report;
    match output {
        OutputFormat::Junit => show_document(&pages::junit(&[report])),
        OutputFormat::Markdown => show_document(&pages::markdown::report(report)),
        OutputFormat::Html => show_document(&pages::report(run)),
        _ => output.show(report, || summary::report_text(report)),
    }
}

fn show_comparison(names: &[String], runs: &[SavedRun], output: OutputFormat) {
    let reports: Vec<_> = runs.iter().map(|run| &run.report).collect();
    let comparison = RunComparison::new(names, &reports);
    match output {
        OutputFormat::Junit => show_document(&pages::junit(&reports)),
        OutputFormat::Markdown => show_document(&pages::markdown::comparison(&comparison)),
        OutputFormat::Html => show_document(&comparison.page()),
        _ => output.show(&reports, || table(&comparison.rows())),
    }
}
