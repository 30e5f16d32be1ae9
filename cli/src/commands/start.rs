//! `mcpfault start`: one command that gates a release on a run in the cluster.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::ensure;
use mcpfault_analysis::saved::SavedRun;
use mcpfault_cluster::client::{
    ClusterRun,
    abort::{self, AbortWait},
    launch, series,
};
use mcpfault_crds::{duration::GoDuration, file::Venue, status::Status};
use mcpfault_local::Interrupts;

use crate::{
    flags,
    flags::{ClusterArguments, ExperimentFile},
    follow::{self, FollowEnd, ProgressFormat},
    output::OutputFormat,
    terminal::{tell, warn},
    view,
};

/// If this command is killed outright, its run must not start hours later.
const DEFAULT_START_DEADLINE: GoDuration = GoDuration(Duration::from_secs(300));

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    /// Which experiment, in a file that has several.
    #[arg(long)]
    name: Option<String>,
    /// Abort the run if it has not ended after this long. It then cannot pass.
    #[arg(long, value_name = "DURATION", value_parser = flags::time_limit)]
    timeout: Option<GoDuration>,
    /// Write report.json, report.html, junit.xml and trace.jsonl to this directory.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Give lines of progress in place of the live view.
    #[arg(long)]
    plain: bool,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let manifest = arguments.file.one(Venue::Cluster, arguments.name.as_deref())?;
    let name = &manifest.experiment.name;
    ensure!(manifest.next_run.is_none(), "{name} is a schedule: apply it, and use `mcpfault trigger {name}`");
    let mut experiment = series::started_from(&manifest)?;
    experiment.spec.start_deadline.get_or_insert(arguments.timeout.unwrap_or(DEFAULT_START_DEADLINE));
    let out = flags::claim_out(arguments.out.as_deref())?;
    let client = arguments.cluster.for_manifest(&manifest)?.connect().await?;

    // From here on, a signal has a run to abort.
    let mut interrupts = Interrupts::new()?;
    let run = launch::create(&client, &experiment).await?;
    tell(&format!("started {}/{}", client.default_namespace(), run.experiment.name));

    let is_live = output == OutputFormat::Text && !arguments.plain && view::is_supported();
    let format = if is_live { ProgressFormat::LiveView } else { ProgressFormat::LinesOnStderr };
    let following = async {
        if let Some(out) = &out {
            out.clear()?;
        }
        follow::until_end(&run, format, arguments.timeout, &mut interrupts).await
    };
    let followed = match following.await {
        Ok(followed) => followed,
        Err(error) => {
            abort(&run, "`mcpfault start` could not follow it", FollowEnd::Interrupted, &mut interrupts).await;
            return Err(error);
        }
    };
    let status = match abort_reason(followed.end) {
        Some(reason) => abort(&run, &reason, followed.end, &mut interrupts).await.unwrap_or(followed.last_status),
        None => followed.last_status,
    };
    let saved = report_or_status(&run, &status).await;
    if let Some(out) = out {
        out.write_lines("trace.jsonl", &saved.lines)?;
        out.write_report(&saved)?;
    }
    Ok(output.show_report(&saved.report))
}

fn abort_reason(end: FollowEnd) -> Option<String> {
    match end {
        FollowEnd::RunEnded => None,
        FollowEnd::Interrupted => Some("`mcpfault start` was stopped".into()),
        FollowEnd::TimedOut(limit) => Some(format!("it had not ended after {limit}, which was its --timeout")),
        FollowEnd::NoOperator => Some("no operator is installed for its namespace".into()),
    }
}

/// Gives the run's last status, unless that does not come in time.
async fn abort(run: &ClusterRun, reason: &str, end: FollowEnd, interrupts: &mut Interrupts) -> Option<Status> {
    tell(&format!("aborting: {reason}"));
    let wait = if end == FollowEnd::NoOperator { AbortWait::UntilAnnotated } else { AbortWait::UntilEnded };
    let result = abort::with_retries(run, reason, wait, interrupts.next()).await;
    if !result.is_stopping {
        let (name, namespace) = (&run.experiment.name, &run.experiment.namespace);
        warn(&format!("the run could not be aborted, and may go on. Try: mcpfault abort -n {namespace} {name}"));
    }
    result.last_status
}

/// The verdict is in the status, so it stands even if the report cannot be read.
async fn report_or_status(run: &ClusterRun, status: &Status) -> SavedRun {
    if status.phase.is_final() {
        match run.saved().await {
            Ok(saved) => return saved,
            Err(error) => warn(&format!("only the status is given, since the report cannot be read: {error:#}")),
        }
    }
    SavedRun { report: run.report_from(status), ..SavedRun::default() }
}
