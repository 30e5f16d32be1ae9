//! Follows an experiment in the cluster to its end, for `watch` and `start`.

use std::time::Duration;

use anyhow::Context;
use futures::future::OptionFuture;
use mcpfault_cluster::client::{self, ClusterRun};
use mcpfault_crds::{duration::GoDuration, status::Status};
use mcpfault_local::{Interrupts, Recent};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{
    terminal::{show, show_json, tell},
    view::{self, KeyCommand, ProgressLines, RunSnapshot, Screen},
};

/// An operator is looked for only when the status has stood still for so long.
const LOOK_FOR_OPERATOR_AFTER: Duration = Duration::from_secs(5);

/// How the run is shown meanwhile.
#[derive(Clone, Copy, PartialEq)]
pub enum ProgressFormat {
    LiveView,
    Lines,
    LinesOnStderr,
    JsonLines,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FollowEnd {
    RunEnded,
    /// By a signal, or a key.
    Interrupted,
    TimedOut(GoDuration),
    /// So the run will never end.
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
    let mut screen = if format == ProgressFormat::LiveView { Some(Screen::open()?) } else { None };
    let (sender, mut snapshots) = mpsc::channel(1);
    let mut progress = ProgressLines::default();
    let mut last = None::<Status>;
    let mut refusal = None;
    let showing = async {
        loop {
            let mut snapshot: RunSnapshot = tokio::select! {
                Some(key) = OptionFuture::from(screen.as_mut().map(Screen::key)) => {
                    let KeyCommand::Steer(action) = key else { return FollowEnd::Interrupted };
                    refusal = run.steer(&action).await.err().map(|error| format!("{error:#}"));
                    continue;
                }
                snapshot = snapshots.recv() => match snapshot {
                    Some(snapshot) => snapshot,
                    None => return FollowEnd::NoOperator,
                },
            };
            let is_news = last.as_ref() != Some(&snapshot.status);
            let is_final = snapshot.status.phase.is_final();
            last = Some(snapshot.status.clone());
            snapshot.notes.extend(refusal.clone());
            if let Some(screen) = &mut screen {
                screen.draw(snapshot);
            } else if format == ProgressFormat::LinesOnStderr {
                progress.update(&snapshot.status);
            } else if format == ProgressFormat::Lines {
                if let Some(line) = progress.line(&snapshot.status) {
                    show(&line);
                }
            } else if is_news {
                show_json(&serde_json::json!(snapshot.status).to_string());
            }
            if is_final {
                return FollowEnd::RunEnded;
            }
        }
    };
    let time_is_up = OptionFuture::from(timeout.map(|limit| sleep(limit.0)));
    let end = tokio::select! {
        end = showing => end,
        _ = interrupts.next() => FollowEnd::Interrupted,
        Some(()) = time_is_up => FollowEnd::TimedOut(timeout.unwrap_or_default()),
        Err(error) = poll(run, format == ProgressFormat::LiveView, sender) => return Err(error),
    };
    Ok(FollowResult { end, last_status: last.unwrap_or_default() })
}

/// Sends scenes for as long as there is an operator. It goes on through trouble with the API server, since a game day is
/// when there is some.
async fn poll(run: &ClusterRun, is_live: bool, snapshots: mpsc::Sender<RunSnapshot>) -> anyhow::Result<()> {
    let mut resource = Some(run.as_found.clone());
    let mut recent = Recent::default();
    let mut version = None;
    let mut last_trouble = None;
    let mut last_status = Status::default();
    let mut last_sign_of_operator = Instant::now();
    loop {
        let look = async {
            resource = run.resource().await?;
            if is_live && let Some(stored) = run.stored_if_changed(&mut version).await? {
                recent = Recent::default();
                recent.add(&stored.lines);
            }
            anyhow::Ok(())
        };
        let trouble = look.await.err().map(|error| format!("{error:#}"));
        if !is_live
            && trouble != last_trouble
            && let Some(trouble) = &trouble
        {
            tell(&format!("warning: {trouble}"));
        }
        last_trouble.clone_from(&trouble);
        let resource = resource.as_ref().context("the experiment was deleted")?;
        let (written, steering) = client::parse_resource(resource);
        let status = resource.status.clone().unwrap_or_default();
        if status != last_status {
            last_status = status.clone();
            last_sign_of_operator = Instant::now();
        } else if last_sign_of_operator.elapsed() > LOOK_FOR_OPERATOR_AFTER {
            if run.lacks_an_operator().await {
                return Ok(());
            }
            last_sign_of_operator = Instant::now();
        }
        let experiment = steering.toggled(written);
        drop(
            snapshots
                .send(RunSnapshot { experiment, status, recent: recent.clone(), notes: Vec::from_iter(trouble) })
                .await,
        );
        sleep(view::REDRAW_INTERVAL).await;
    }
}
