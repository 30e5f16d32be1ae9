//! `mcpfault report`: prints saved runs in any format.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::ensure;
use mcpfault_analysis::saved::SavedRun;
use mcpfault_sweep::SweepResults;

use crate::{
    flags,
    flags::ClusterArguments,
    output::OutputFormat,
    pages::{self, RunComparison, SweepComparison},
    run_source, summary, sweep_summary,
    terminal::{show_document, table, tell},
};

const MAX_COMPARED: usize = 12;

#[derive(clap::Args)]
pub struct Arguments {
    /// An experiment in the cluster, or the --out directory, report.json or sweep.json of a run or a sweep.
    #[arg(value_name = "NAME|PATH", required = true)]
    sources: Vec<String>,
    /// Set two or more runs, or sweeps, side by side.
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
    let sweep_files = Vec::from_iter(sources.iter().filter_map(|source| run_source::sweep_file_of(source, &cluster)));
    if !sweep_files.is_empty() {
        ensure!(sweep_files.len() == sources.len(), "--compare takes runs or sweeps, and not both");
        ensure!(out.is_none(), "--out is for a run: a sweep has its pages beside its sweep.json");
        show_sweeps(&sources, &sweep_files, output)?;
        return Ok(ExitCode::SUCCESS);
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

fn show_sweeps(names: &[String], files: &[PathBuf], output: OutputFormat) -> anyhow::Result<()> {
    let sweeps = files.iter().map(|file| SweepResults::read(file)).collect::<anyhow::Result<Vec<_>>>()?;
    if output == OutputFormat::Junit {
        show_document(&pages::sweep_junit(&Vec::from_iter(&sweeps)));
    } else if let [sweep] = &sweeps[..] {
        match output {
            OutputFormat::Markdown => show_document(&pages::sweep_markdown(sweep)),
            OutputFormat::Html => show_document(&pages::sweep(sweep)),
            _ => output.show(sweep, || sweep_summary::text(sweep, files[0].parent().unwrap_or(Path::new("")))),
        }
    } else {
        let comparison = SweepComparison::new(names, &sweeps);
        match output {
            OutputFormat::Markdown => show_document(&comparison.markdown()),
            OutputFormat::Html => show_document(&comparison.page()),
            _ => output.show(&sweeps, || comparison.text()),
        }
    }
    Ok(())
}
