//! `mcpfault trace`: prints a run's calls.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, bail};
use mcpfault_analysis::trace::{self, TraceLine};
use mcpfault_cluster::client::{POLL_INTERVAL, calls::CallReader};
use mcpfault_crds::matching::Globs;
use mcpfault_local::saved;
use tokio::time::sleep;

use crate::{
    flags::ClusterArguments,
    output::OutputFormat,
    run_source, summary,
    terminal::{show, show_json, table, tell, warn},
};

const HEADING: [&str; 6] = ["SEQ", "TIME (UTC)", "STAGE", "AGENT → SERVER → TOOL", "OUTCOME", "TOOK"];

#[derive(clap::Args)]
#[command(after_help = "Each filter may be repeated, and takes the wildcards * and ?.")]
pub struct Arguments {
    /// An experiment in the cluster, or the --out directory or trace.jsonl of a run.
    #[arg(value_name = "NAME|PATH")]
    source: String,
    /// Only calls from this agent.
    #[arg(long)]
    agent: Vec<String>,
    /// Only calls of this tool.
    #[arg(long)]
    tool: Vec<String>,
    /// Only calls that this fault hit.
    #[arg(long)]
    fault: Vec<String>,
    /// Only calls that began in this stage.
    #[arg(long)]
    stage: Vec<String>,
    /// Only calls for which the agent got this.
    #[arg(long, value_parser = ["ok", "tool_error", "rpc_error", "http_error", "no_reply"])]
    outcome: Vec<String>,
    /// Go on until the run ends. JSON then comes as one call a line.
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let mut printer = CallPrinter {
        filter: CallFilter::new(&arguments),
        output,
        is_following: arguments.follow,
        has_printed_heading: false,
    };
    match run_source::file_of(&arguments.source, "trace.jsonl", &arguments.cluster) {
        Some(path) => print_from_file(&arguments, &path, &mut printer).await?,
        None => print_from_cluster(&arguments, &mut printer).await?,
    }
    Ok(ExitCode::SUCCESS)
}

struct CallFilter {
    agents: Globs,
    tools: Globs,
    stages: Globs,
    outcomes: Globs,
    /// None lets through the calls that no fault hit, too.
    faults: Option<Globs>,
}

impl CallFilter {
    fn new(arguments: &Arguments) -> CallFilter {
        let globs = |patterns: &[String]| Globs::new(if patterns.is_empty() { None } else { Some(patterns) });
        CallFilter {
            agents: globs(&arguments.agent),
            tools: globs(&arguments.tool),
            stages: globs(&arguments.stage),
            outcomes: globs(&arguments.outcome),
            faults: if arguments.fault.is_empty() { None } else { Some(globs(&arguments.fault)) },
        }
    }

    fn matches(&self, TraceLine { call, answer, .. }: &TraceLine) -> bool {
        self.agents.matches(&call.agent)
            && self.tools.matches(&call.label())
            && self.stages.matches(&call.stage)
            && self.outcomes.matches(answer.outcome.label())
            && self.faults.as_ref().is_none_or(|faults| answer.faults.iter().any(|name| faults.matches(name)))
    }
}

struct CallPrinter {
    filter: CallFilter,
    output: OutputFormat,
    is_following: bool,
    has_printed_heading: bool,
}

impl CallPrinter {
    fn print(&mut self, mut lines: Vec<TraceLine>) {
        lines.retain(|line| self.filter.matches(line));
        match self.output {
            OutputFormat::Text => self.print_table(&lines),
            OutputFormat::Json if !self.is_following => self.output.show(&lines, String::new),
            _ => {
                for line in &lines {
                    show_json(&serde_json::to_string(line).unwrap_or_default());
                }
            }
        }
    }

    fn print_table(&mut self, lines: &[TraceLine]) {
        let mut rows = Vec::new();
        if !self.has_printed_heading {
            rows.push(HEADING.map(String::from).to_vec());
            self.has_printed_heading = true;
        }
        rows.extend(summary::call_rows(lines));
        if !rows.is_empty() {
            show(&table(&rows));
        }
    }
}

async fn print_from_file(arguments: &Arguments, path: &Path, printer: &mut CallPrinter) -> anyhow::Result<()> {
    let report_path = path.with_file_name("report.json");
    if let Ok(report) = saved::read_report(&report_path) {
        let reached = report.stages.iter().map(|stage| stage.name.as_str());
        let with_faults = report.faults.iter().map(|fault| fault.stage.as_str());
        check_stages(&arguments.stage, reached.chain(with_faults))?;
    }
    if arguments.follow {
        return follow_file(path, printer).await.with_context(|| path.display().to_string());
    }
    let mut lines: Vec<TraceLine> = saved::read_trace(path, warn, |text| Ok(trace::json_lines(text, |_| None)?))?;
    lines.sort_by_key(|line| line.seq);
    // With no report, the run may yet come to that stage, so this is only a warning.
    if !report_path.exists()
        && let Err(error) = check_stages(&arguments.stage, lines.iter().map(|line| line.call.stage.as_str()))
    {
        warn(&error.to_string());
    }
    printer.print(lines);
    Ok(())
}

async fn print_from_cluster(arguments: &Arguments, printer: &mut CallPrinter) -> anyhow::Result<()> {
    let run = run_source::in_cluster(&arguments.source, "trace.jsonl", &arguments.cluster).await?;
    check_stages(&arguments.stage, run.experiment.stages.iter().map(|stage| stage.name.as_str()))?;
    let mut reader = CallReader::new(&run);
    if arguments.follow {
        reader.follow(|lines| printer.print(lines)).await?;
    } else {
        printer.print(reader.read_new().await?);
    }
    let CallReader { calls_made, calls_read, .. } = reader;
    if calls_made > calls_read {
        tell(&format!("note: the stored trace had no room for {} of {calls_made} calls", calls_made - calls_read));
    }
    Ok(())
}

/// A mistyped stage would look like one that had no calls.
fn check_stages<'a>(wanted: &[String], known: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
    let known: BTreeSet<&str> = known.collect();
    for pattern in wanted {
        let globs = Globs::new(Some(std::slice::from_ref(pattern)));
        if !known.iter().any(|name| globs.matches(name)) {
            bail!("--stage: the run has no stage {pattern:?}; it has: {}", Vec::from_iter(known).join(", "));
        }
    }
    Ok(())
}

/// Prints calls as they are written, until the run's report or the trace's closing line is there.
async fn follow_file(path: &Path, printer: &mut CallPrinter) -> anyhow::Result<()> {
    // The last line is written again at the end of the run, so each read starts with it.
    let mut last_start = 0;
    let mut last_seq = None;
    // The file is opened once, since a sorted copy may take its name at the end.
    let mut file = BufReader::new(File::open(path)?);
    loop {
        let mut ended = path.with_file_name("report.json").exists();
        let mut lines = Vec::new();
        let mut text = String::new();
        let mut start = last_start;
        file.seek(SeekFrom::Start(start))?;
        while file.read_line(&mut text)? > 0 && text.ends_with('\n') {
            for line in trace::json_lines::<TraceLine>(&text, |_| None).map_err(|bad| anyhow::anyhow!(bad.problem))? {
                ended |= line.run.is_some();
                last_start = start;
                if last_seq != Some(line.seq) {
                    last_seq = Some(line.seq);
                    lines.push(line);
                }
            }
            start += text.len() as u64;
            text.clear();
        }
        printer.print(lines);
        if ended {
            return Ok(());
        }
        sleep(POLL_INTERVAL).await;
    }
}
