//! Shows an experiment in the cluster until it ends, for `watch` and `start`.

use futures::future::OptionFuture;
use mcpfault_cluster::client::{
    ClusterRun,
    poller::{PolledRun, RunPoller},
};
use mcpfault_crds::{duration::GoDuration, status::Status};
use mcpfault_local::{Interrupts, RecentCalls};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    terminal::{show, show_json, tell},
    view::{self, KeyCommand, ProgressLines, RunSnapshot, Screen},
};

/// How the run is shown while it goes on.
#[derive(Clone, Copy, PartialEq)]
pub enum ProgressFormat {
    LiveView,
    Lines,
    LinesOnStderr,
    JsonLines,
}

/// Why the run is no longer followed.
#[derive(Clone, Copy, PartialEq)]
pub enum FollowEnd {
    RunEnded,
    /// A signal came, or the user pressed the key to quit.
    Interrupted,
    TimedOut(GoDuration),
    /// No operator is installed, so the run will never end.
    NoOperator,
}

pub struct FollowResult {
    pub end: FollowEnd,
    pub last_status: Status,
}

pub async fn until_end(
    run: &ClusterRun,
    format: ProgressFormat,
    timeout: Option<GoDuration>,
    interrupts: &mut Interrupts,
) -> anyhow::Result<FollowResult> {
    let screen = if format == ProgressFormat::LiveView { Some(Screen::open()?) } else { None };
    let mut view = ClusterRunView { run, format, screen, progress: ProgressLines::default(), last_status: None };
    let (sender, snapshots) = mpsc::channel(1);
    let time_is_up = OptionFuture::from(timeout.map(|limit| sleep(limit.0)));
    let end = tokio::select! {
        end = view.show_all(snapshots) => end,
        _ = interrupts.next() => FollowEnd::Interrupted,
        Some(()) = time_is_up => FollowEnd::TimedOut(timeout.unwrap_or_default()),
        Err(error) = send_snapshots(run, format, sender) => return Err(error),
    };
    Ok(FollowResult { end, last_status: view.last_status.unwrap_or_default() })
}

struct ClusterRunView<'a> {
    run: &'a ClusterRun,
    format: ProgressFormat,
    /// Only the live view has one.
    screen: Option<Screen>,
    progress: ProgressLines,
    last_status: Option<Status>,
}

impl ClusterRunView<'_> {
    /// Shows each snapshot, and steers the run by the keys that are pressed meanwhile.
    async fn show_all(&mut self, mut snapshots: mpsc::Receiver<RunSnapshot>) -> FollowEnd {
        let mut steering_error = None;
        loop {
            tokio::select! {
                Some(key) = OptionFuture::from(self.screen.as_mut().map(Screen::key)) => {
                    let KeyCommand::Steer(action) = key else { return FollowEnd::Interrupted };
                    steering_error = self.run.steer(&action).await.err().map(|error| format!("{error:#}"));
                }
                snapshot = snapshots.recv() => {
                    let Some(mut snapshot) = snapshot else { return FollowEnd::NoOperator };
                    let has_ended = snapshot.status.phase.is_final();
                    snapshot.notes.extend(steering_error.clone());
                    self.show(snapshot);
                    if has_ended {
                        return FollowEnd::RunEnded;
                    }
                }
            }
        }
    }

    fn show(&mut self, snapshot: RunSnapshot) {
        let has_changed = self.last_status.as_ref() != Some(&snapshot.status);
        self.last_status = Some(snapshot.status.clone());
        if let Some(screen) = &mut self.screen {
            screen.draw(snapshot);
        } else if self.format == ProgressFormat::LinesOnStderr {
            self.progress.update(&snapshot.status);
        } else if self.format == ProgressFormat::Lines {
            if let Some(line) = self.progress.next_line(&snapshot.status) {
                show(&line);
            }
        } else if has_changed {
            show_json(&serde_json::json!(snapshot.status).to_string());
        }
    }
}

/// Sends snapshots for as long as there is an operator. An error from the API server is shown, and does not end it.
async fn send_snapshots(
    run: &ClusterRun,
    format: ProgressFormat,
    snapshots: mpsc::Sender<RunSnapshot>,
) -> anyhow::Result<()> {
    let is_live = format == ProgressFormat::LiveView;
    let mut poller = RunPoller::new(run);
    let mut recent = RecentCalls::default();
    let mut last_error = None;
    loop {
        let refreshing = async {
            poller.refresh().await?;
            if is_live && let Some(lines) = poller.trace_if_changed().await? {
                recent = RecentCalls::default();
                recent.add(&lines);
            }
            anyhow::Ok(())
        };
        let error = refreshing.await.err().map(|error| format!("{error:#}"));
        // The live view shows the error among its notes instead.
        if !is_live
            && error != last_error
            && let Some(error) = &error
        {
            tell(&format!("warning: {error}"));
        }
        last_error.clone_from(&error);
        let Some(PolledRun { experiment, status }) = poller.latest().await? else { return Ok(()) };
        let snapshot = RunSnapshot { experiment, status, recent: recent.clone(), notes: Vec::from_iter(error) };
        _ = snapshots.send(snapshot).await;
        sleep(view::REDRAW_INTERVAL).await;
    }
}
