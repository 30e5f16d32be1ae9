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

use super::{
    RunSnapshot,
    layout::{self, ColouredLine},
};
use crate::terminal::sanitize;

pub enum KeyCommand {
    Quit,
    Steer(SteeringAction),
}

/// Holds the terminal in raw mode, on its alternate screen, until it is dropped.
pub struct Screen {
    events: EventStream,
    shown: Option<RunSnapshot>,
}

impl Screen {
    pub fn open() -> io::Result<Screen> {
        terminal::enable_raw_mode()?;
        let screen = Screen { events: EventStream::new(), shown: None };
        // If this fails, dropping the screen puts the terminal back.
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(screen)
    }

    pub fn draw(&mut self, snapshot: RunSnapshot) {
        let (width, height) = match terminal::size() {
            Ok((width, height)) if width > 0 && height > 0 => (width, height),
            _ => (80, 24),
        };
        let mut frame = Vec::new();
        let lines = layout::lines(&snapshot, width.into(), height.into(), Time::now());
        for (row, ColouredLine { colour, text }) in (0..).zip(lines) {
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

    /// Waits for a key that means something. The end of input counts as quitting.
    pub async fn key(&mut self) -> KeyCommand {
        while let Some(Ok(event)) = self.events.next().await {
            let Event::Key(KeyEvent { code: KeyCode::Char(key), modifiers, kind: KeyEventKind::Press, .. }) = event
            else {
                continue;
            };
            if key == 'q' || (key == 'c' && modifiers == KeyModifiers::CONTROL) {
                break;
            }
            if modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
                continue;
            }
            if let Some(action) = self.action_for(key) {
                return KeyCommand::Steer(action);
            }
        }
        KeyCommand::Quit
    }

    /// Pausing and toggling go by what is on the screen, so they do nothing before the first frame.
    fn action_for(&self, key: char) -> Option<SteeringAction> {
        match key {
            'a' => Some(SteeringAction::Abort { reason: "someone pressed the abort key".into() }),
            'n' => Some(SteeringAction::Next),
            'p' => {
                let is_paused = self.shown.as_ref()?.status.phase == Phase::Paused;
                Some(if is_paused { SteeringAction::Resume } else { SteeringAction::Pause })
            }
            '1'..='9' => {
                let faults = layout::faults_with_keys(self.shown.as_ref()?);
                let fault = faults.get(key as usize - '1' as usize)?;
                Some(SteeringAction::Toggle { fault: fault.name.clone(), on: !fault.enabled })
            }
            _ => None,
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        drop(execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen));
        drop(terminal::disable_raw_mode());
    }
}
