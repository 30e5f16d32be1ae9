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
    view::{self, Key, Progress, Scene, Screen},
};

/// An operator is looked for only when the status has stood still for so long.
const LOOK_FOR_OPERATOR_AFTER: Duration = Duration::from_secs(5);

/// How the run is shown meanwhile.
#[derive(Clone, Copy, PartialEq)]
pub enum Display {
    LiveView,
    Lines,
    LinesOnStderr,
    JsonLines,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    RunEnded,
    /// By a signal, or a key.
    Interrupted,
    TimedOut(GoDuration),
    /// So the run will never end.
    NoOperator,
}

pub struct Followed {
    pub ending: Ending,
    pub last_status: Status,
}

pub async fn follow(
    run: &ClusterRun,
    display: Display,
    timeout: Option<GoDuration>,
    interrupts: &mut Interrupts,
) -> anyhow::Result<Followed> {
    let mut screen = if display == Display::LiveView { Some(Screen::open()?) } else { None };
    let (sender, mut scenes) = mpsc::channel(1);
    let mut progress = Progress::default();
    let mut last = None::<Status>;
    let mut refusal = None;
    let showing = async {
        loop {
            let mut scene: Scene = tokio::select! {
                Some(key) = OptionFuture::from(screen.as_mut().map(Screen::key)) => {
                    let Key::Steer(action) = key else { return Ending::Interrupted };
                    refusal = run.steer(&action).await.err().map(|error| format!("{error:#}"));
                    continue;
                }
                scene = scenes.recv() => match scene {
                    Some(scene) => scene,
                    None => return Ending::NoOperator,
                },
            };
            let is_news = last.as_ref() != Some(&scene.status);
            let is_final = scene.status.phase.is_final();
            last = Some(scene.status.clone());
            scene.notes.extend(refusal.clone());
            if let Some(screen) = &mut screen {
                screen.draw(scene);
            } else if display == Display::LinesOnStderr {
                progress.update(&scene.status);
            } else if display == Display::Lines {
                if let Some(line) = progress.line(&scene.status) {
                    show(&line);
                }
            } else if is_news {
                show_json(&serde_json::json!(scene.status).to_string());
            }
            if is_final {
                return Ending::RunEnded;
            }
        }
    };
    let time_is_up = OptionFuture::from(timeout.map(|limit| sleep(limit.0)));
    let ending = tokio::select! {
        ending = showing => ending,
        _ = interrupts.next() => Ending::Interrupted,
        Some(()) = time_is_up => Ending::TimedOut(timeout.unwrap_or_default()),
        Err(error) = poll(run, display == Display::LiveView, sender) => return Err(error),
    };
    Ok(Followed { ending, last_status: last.unwrap_or_default() })
}

/// Sends scenes for as long as there is an operator. It goes on through trouble with the API server, since a game day is
/// when there is some.
async fn poll(run: &ClusterRun, is_live: bool, scenes: mpsc::Sender<Scene>) -> anyhow::Result<()> {
    let mut resource = Some(run.as_found.clone());
    let mut recent = Recent::default();
    let mut version = None;
    let mut last_trouble = None;
    let mut last_status = Status::default();
    let mut last_sign_of_operator = Instant::now();
    loop {
        let look = async {
            resource = run.resource().await?;
            if is_live && let Some(stored) = run.stored(&mut version).await? {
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
        let (written, steering) = client::read(resource);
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
        drop(scenes.send(Scene { experiment, status, recent: recent.clone(), notes: Vec::from_iter(trouble) }).await);
        sleep(view::DRAW_EVERY).await;
    }
}
