//! `mcpfault trace`

use std::{
    collections::{BTreeSet, HashSet},
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, bail};
use mcpfault_analysis::trace::{self, Line};
use mcpfault_cluster::client::{ClusterRun, POLL_INTERVAL};
use mcpfault_crds::matching::Globs;
use mcpfault_local::saved;
use tokio::time::sleep;

use crate::{
    flags::ClusterArguments,
    output::OutputFormat,
    run_source, summary,
    terminal::{show, show_json, table, tell, warn},
};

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
    let Arguments { agent, tool, fault, stage, outcome, follow, .. } = &arguments;
    let [agents, tools, faults, stages, outcomes] = [agent, tool, fault, stage, outcome]
        .map(|names| Globs::new(Some(&names[..]).filter(|names| !names.is_empty())));
    let wanted = |Line { call, answer, .. }: &Line| {
        agents.matches(&call.agent)
            && tools.matches(&call.label())
            && stages.matches(&call.stage)
            && outcomes.matches(answer.outcome.label())
            && (fault.is_empty() || answer.faults.iter().any(|name| faults.matches(name)))
    };
    let mut heading =
        Some(["SEQ", "TIME (UTC)", "STAGE", "AGENT → SERVER → TOOL", "OUTCOME", "TOOK"].map(String::from).to_vec());
    let mut print = |mut lines: Vec<Line>| {
        lines.retain(wanted);
        match output {
            OutputFormat::Text if lines.is_empty() && heading.is_none() => {}
            OutputFormat::Text => {
                show(&table(&heading.take().into_iter().chain(summary::call_rows(&lines)).collect::<Vec<_>>()))
            }
            OutputFormat::Json if !follow => output.show(&lines, String::new),
            _ => lines.iter().for_each(|line| show_json(&serde_json::to_string(line).unwrap_or_default())),
        }
    };
    match run_source::file_of(&arguments.source, "trace.jsonl", &arguments.cluster) {
        Some(path) => {
            if let Ok(report) = saved::read_report(&path.with_file_name("report.json")) {
                let reached = report.stages.iter().map(|stage| stage.name.as_str());
                check_stages(stage, reached.chain(report.faults.iter().map(|fault| fault.stage.as_str())))?;
            }
            if *follow {
                follow_file(&path, print).await.with_context(|| path.display().to_string())?;
            } else {
                let mut lines: Vec<Line> =
                    saved::read_trace(&path, warn, |text| Ok(trace::json_lines(text, |_| None)?))?;
                lines.sort_by_key(|line| line.seq);
                if !path.with_file_name("report.json").exists() {
                    // The run may yet come to that stage.
                    _ = check_stages(stage, lines.iter().map(|line| line.call.stage.as_str()))
                        .inspect_err(|error| warn(&error.to_string()));
                }
                print(lines);
            }
        }
        None => {
            let run = run_source::in_cluster(&arguments.source, "trace.jsonl", &arguments.cluster).await?;
            check_stages(stage, run.experiment.stages.iter().map(|stage| stage.name.as_str()))?;
            in_cluster(&run, *follow, print).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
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

async fn in_cluster(run: &ClusterRun, follow: bool, mut print: impl FnMut(Vec<Line>)) -> anyhow::Result<()> {
    let mut version = None;
    let mut printed = HashSet::new();
    let mut count = 0;
    let mut made = 0;
    loop {
        let last_look = !follow || run.status().await?.phase.is_final();
        let mut lines = Vec::new();
        if let Some(stored) = run.stored_if_changed(&mut version).await? {
            let earlier = std::mem::replace(&mut printed, stored.lines.iter().map(|line| line.seq).collect());
            made = stored.lines.len() as u64 + stored.report.trace_left_out;
            lines.extend(stored.lines.into_iter().filter(|line| !earlier.contains(&line.seq)));
            count += lines.len() as u64;
        }
        print(lines);
        if last_look {
            break;
        }
        sleep(POLL_INTERVAL * 2).await;
    }
    if made > count {
        tell(&format!("note: the stored trace had no room for {} of {made} calls", made - count));
    }
    Ok(())
}

/// Until the run's report is there.
async fn follow_file(path: &Path, mut print: impl FnMut(Vec<Line>)) -> anyhow::Result<()> {
    // The last line is written again at the end, so each look starts with it.
    let mut last_start = 0;
    let mut last_seq = None;
    // Opened once, since a sorted copy may take its name at the end.
    let mut file = BufReader::new(File::open(path)?);
    loop {
        let mut ended = path.with_file_name("report.json").exists();
        let mut lines = Vec::new();
        let mut text = String::new();
        let mut start = last_start;
        file.seek(SeekFrom::Start(start))?;
        while file.read_line(&mut text)? > 0 && text.ends_with('\n') {
            for line in trace::json_lines::<Line>(&text, |_| None).map_err(|bad| anyhow::anyhow!(bad.problem))? {
                ended |= line.run.is_some();
                last_start = start;
                if last_seq != Some(line.seq) {
                    last_seq = Some(line.seq);
                    lines.push(line);
                }
            }
            start += std::mem::take(&mut text).len() as u64;
        }
        print(lines);
        if ended {
            return Ok(());
        }
        sleep(POLL_INTERVAL).await;
    }
}
