//! The terminal while the live view has it: draws each snapshot, and reads the keys.

use std::io::{self, Write};

use crossterm::{
    cursor,
    event::{Event, EventStream, KeyCode, KeyEvent, KeyEventKind, KeyModifiers},
    execute, queue,
    style::{Print, ResetColor, SetForegroundColor},
    terminal::{self, Clear, ClearType},
};
use futures::StreamExt;
use mcpfault_conductor::SteeringAction;
use mcpfault_crds::status::Phase;
use mcpfault_protocol::time::Time;

use super::{RunSnapshot, layout};
use crate::terminal::sanitize;

pub enum KeyCommand {
    Quit,
    Steer(SteeringAction),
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
