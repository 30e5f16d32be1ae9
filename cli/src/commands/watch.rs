//! `mcpfault watch`

use std::process::ExitCode;

use anyhow::Context;
use futures::future::OptionFuture;
use mcpfault_crds::status::Status;
use mcpfault_local::{Interrupts, Recent};
use tokio::{sync::mpsc, time::sleep};

use super::steer::Named;
use crate::{
    Output,
    cluster::{self, ClusterRun},
    summary,
    terminal::{show, show_json, tell},
    view::{self, Key, Progress, Scene, Screen},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    named: Named,
    /// Exit with 0 for Passed, 1 for Failed and 3 for Inconclusive, or for a watch that is left before the end.
    #[arg(long)]
    exit_status: bool,
    /// Give lines of progress in place of the live view.
    #[arg(long)]
    plain: bool,
}

pub async fn run(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let run = arguments.named.find().await?;
    let mut interrupts = Interrupts::new()?;
    let mut screen =
        (!arguments.plain && output == Output::Text && view::is_possible()).then(Screen::open).transpose()?;
    let (sender, mut scenes) = mpsc::channel(1);
    let live = screen.is_some();
    let mut progress = Progress::default();
    let mut last = None::<Status>;
    let mut refusal = None;
    let watch = async {
        loop {
            let mut scene: Scene = tokio::select! {
                _ = interrupts.next() => return false,
                Some(key) = OptionFuture::from(screen.as_mut().map(Screen::key)) => {
                    let Key::Steer(action) = key else { return false };
                    refusal = run.steer(&action).await.err().map(|error| format!("{error:#}"));
                    continue;
                }
                Some(scene) = scenes.recv() => scene,
            };
            let is_news = last.as_ref() != Some(&scene.status);
            let is_final = scene.status.phase.is_final();
            last = Some(scene.status.clone());
            scene.notes.extend(refusal.clone());
            if let Some(screen) = &mut screen {
                screen.draw(scene);
            } else if output == Output::Text {
                if let Some(line) = progress.line(&scene.status) {
                    show(&line);
                }
            } else if is_news {
                show_json(&serde_json::json!(scene.status).to_string());
            }
            if is_final {
                return true;
            }
        }
    };
    let ended = tokio::select! {
        ended = watch => ended,
        Err(error) = follow(&run, live, sender) => return Err(error),
    };
    drop(screen);
    if ended && output == Output::Text {
        // Someone may watch an experiment who may not read its report.
        match run.saved().await {
            Ok(saved) => show(&summary::of(&saved.report)),
            Err(error) => {
                if let Some(verdict) = last.as_ref().and_then(|last| last.verdict) {
                    show(&format!("{}: {verdict}", run.experiment.name));
                }
                tell(&format!("warning: its report cannot be read: {error:#}"));
            }
        }
    }
    let verdict = last.and_then(|status| status.verdict).filter(|_| ended);
    Ok(if arguments.exit_status { crate::exit_status(verdict) } else { ExitCode::SUCCESS })
}

/// Goes on through trouble with the API server, since a game day is when there is some.
async fn follow(run: &ClusterRun, live: bool, scenes: mpsc::Sender<Scene>) -> anyhow::Result<std::convert::Infallible> {
    let mut resource = run.resource().await?;
    let mut recent = Recent::default();
    let mut version = None;
    let mut last_trouble = None;
    loop {
        let look = async {
            resource = run.resource().await?;
            if live && let Some(stored) = run.stored(&mut version).await? {
                recent = Recent::default();
                recent.add(&stored.lines);
            }
            anyhow::Ok(())
        };
        let trouble = look.await.err().map(|error| format!("{error:#}"));
        if !live
            && trouble != last_trouble
            && let Some(trouble) = &trouble
        {
            tell(&format!("warning: {trouble}"));
        }
        last_trouble.clone_from(&trouble);
        let resource = resource.as_ref().context("the experiment was deleted")?;
        let (written, steering) = cluster::read(resource);
        let status = resource.status.clone().unwrap_or_default();
        drop(
            scenes
                .send(Scene {
                    experiment: steering.toggled(written),
                    status,
                    recent: recent.clone(),
                    notes: Vec::from_iter(trouble),
                })
                .await,
        );
        sleep(view::DRAW_EVERY).await;
    }
}
