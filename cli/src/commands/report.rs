//! `mcpfault report`

use std::{path::PathBuf, process::ExitCode};

use anyhow::ensure;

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
    ensure!(compare || sources.len() == 1, "for more than one run, add --compare");
    ensure!(!compare || (2..=MAX_COMPARED).contains(&sources.len()), "--compare takes 2 to {MAX_COMPARED} runs");
    let runs = futures::future::try_join_all(sources.iter().map(|source| run_source::load(source, &cluster))).await?;
    let reports: Vec<_> = runs.iter().map(|run| &run.report).collect();
    let comparison = compare.then(|| RunComparison::of(&sources, &reports));
    if let Some(out) = flags::claim_out(out.as_deref())? {
        if run_source::file_of(&sources[0], "report.json", &cluster).is_none() {
            out.write_lines("trace.jsonl", &runs[0].lines)?;
        }
        out.write_report(&runs[0])?;
        tell(&format!("wrote {}", out.path.join("report.html").display()));
    }
    match (output, comparison) {
        (OutputFormat::Junit, _) => show_document(&pages::junit(&reports)),
        (OutputFormat::Markdown, None) => show_document(&pages::markdown::report(reports[0])),
        (OutputFormat::Markdown, Some(comparison)) => show_document(&pages::markdown::comparison(&comparison)),
        (OutputFormat::Html, None) => show_document(&pages::report(&runs[0])),
        (OutputFormat::Html, Some(comparison)) => show_document(&comparison.page()),
        (_, None) => output.show(reports[0], || summary::report_text(reports[0])),
        (_, Some(comparison)) => output.show(&reports, || table(&comparison.rows())),
    }
    Ok(ExitCode::SUCCESS)
}
