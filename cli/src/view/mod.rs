//! The live view of a run, and the lines of progress that stand in for it where there is no terminal.

mod layout;

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use crossterm::{
    cursor,
    event::{Event, EventStream, KeyCode, KeyEvent, KeyEventKind, KeyModifiers},
    execute, queue,
    style::{Print, ResetColor, SetForegroundColor},
    terminal::{self, Clear, ClearType},
};
use futures::StreamExt;
use mcpfault_conductor::SteeringAction;
use mcpfault_crds::{
    experiment::Experiment,
    status::{ConditionType, Phase, Status},
};
use mcpfault_local::Recent;
use mcpfault_protocol::time::Time;

use crate::{
    summary,
    terminal::{sanitize, tell},
};

pub const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

pub enum KeyCommand {
    Quit,
    Steer(SteeringAction),
}

pub struct RunSnapshot {
    /// With its toggles.
    pub experiment: Experiment,
    pub status: Status,
    pub recent: Recent,
    /// Further lines, for the foot.
    pub notes: Vec<String>,
}

pub fn is_supported() -> bool {
    io::stdout().is_terminal()
        && io::stdin().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Has the terminal until it is dropped.
pub struct Screen {
    events: EventStream,
    shown: Option<RunSnapshot>,
}

impl Screen {
    pub fn open() -> io::Result<Screen> {
        terminal::enable_raw_mode()?;
        let screen = Screen { events: EventStream::new(), shown: None };
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide).map(|()| screen)
    }

    pub fn draw(&mut self, snapshot: RunSnapshot) {
        let (width, height) =
            terminal::size().ok().filter(|(width, height)| *width > 0 && *height > 0).unwrap_or((80, 24));
        let mut frame = Vec::new();
        for (row, (colour, text)) in (0..).zip(layout::lines(&snapshot, (width.into(), height.into()), Time::now())) {
            let text: String = sanitize(&text.replace('\n', " ")).chars().take(width.into()).collect();
            queue!(
                frame,
                cursor::MoveTo(0, row),
                Clear(ClearType::CurrentLine),
                SetForegroundColor(colour),
                Print(text),
                ResetColor
            )
            .ok();
        }
        drop(io::stdout().write_all(&frame).and_then(|()| io::stdout().flush()));
        self.shown = Some(snapshot);
    }

    /// The next key that means something.
    pub async fn key(&mut self) -> KeyCommand {
        while let Some(Ok(event)) = self.events.next().await {
            let Event::Key(KeyEvent { code, modifiers, kind: KeyEventKind::Press, .. }) = event else {
                continue;
            };
            let action = match (code, &self.shown) {
                (KeyCode::Char('c'), _) if modifiers == KeyModifiers::CONTROL => break,
                (KeyCode::Char('q'), _) => break,
                _ if modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => None,
                (KeyCode::Char('a'), _) => {
                    Some(SteeringAction::Abort { reason: "someone pressed the abort key".into() })
                }
                (KeyCode::Char('n'), _) => Some(SteeringAction::Next),
                (KeyCode::Char('p'), Some(snapshot)) if snapshot.status.phase == Phase::Paused => {
                    Some(SteeringAction::Resume)
                }
                (KeyCode::Char('p'), Some(_)) => Some(SteeringAction::Pause),
                (KeyCode::Char(digit @ '1'..='9'), Some(snapshot)) => layout::faults(snapshot)
                    .get(digit as usize - '1' as usize)
                    .map(|fault| SteeringAction::Toggle { fault: fault.name.clone(), on: !fault.enabled }),
                _ => None,
            };
            if let Some(action) = action {
                return KeyCommand::Steer(action);
            }
        }
        KeyCommand::Quit
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        drop(execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen));
        drop(terminal::disable_raw_mode());
    }
}

/// A line when the run's state changes, and now and then while its figures do.
#[derive(Default)]
pub struct ProgressLines {
    told: Option<PrintedLine>,
}

struct PrintedLine {
    state: String,
    figures: String,
    at: Instant,
}

impl ProgressLines {
    pub fn update(&mut self, status: &Status) {
        if let Some(line) = self.line(status) {
            tell(&line);
        }
    }

    pub fn line(&mut self, status: &Status) -> Option<String> {
        let obstacle = status.condition(ConditionType::Attached).filter(|attached| attached.status == "False");
        let held_back = status.condition(ConditionType::FaultsAllowed).filter(|allowed| allowed.status == "False");
        let (mut state, figures) = match (&status.stage, status.phase) {
            _ if status.is_settling() => ("waiting for the agent to react".into(), summary::progress(&status.totals)),
            (Some(stage), Phase::Running) => (format!("stage {stage}"), summary::progress(&status.totals)),
            (Some(stage), phase) => (format!("{phase:?} in stage {stage}"), summary::progress(&status.totals)),
            (None, phase) => (
                format!("{phase:?}"),
                obstacle.map_or("waiting for the operator".into(), |obstacle| obstacle.message.clone()),
            ),
        };
        if let Some(held_back) = held_back {
            state += &format!(" ({})", held_back.message);
        }
        let quiet = Duration::from_secs(if status.stage.is_some() { 5 } else { 0 });
        let is_news = self
            .told
            .as_ref()
            .is_none_or(|told| told.state != state || (told.figures != figures && told.at.elapsed() >= quiet));
        if !is_news {
            return None;
        }
        let line = format!("{state}: {figures}");
        self.told = Some(PrintedLine { state, figures, at: Instant::now() });
        Some(line)
    }
}
