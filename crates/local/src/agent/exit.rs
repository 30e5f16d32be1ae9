//! How a command ends.

use std::process::ExitStatus;

use futures::future::OptionFuture;
use mcpfault_crds::duration::GoDuration;
use tokio::time::{Instant, sleep_until};

use crate::process::{child::Child, interrupts::Interrupts};

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Status(ExitStatus),
    TimedOut(GoDuration),
    /// It was ended early, since it was certain to time out.
    Stuck,
    /// It was ended, since a stand-in had no answer for it.
    Unanswered,
    Interrupted,
}

impl Exit {
    /// How the command failed, in words for a report. None if it succeeded.
    pub fn failure(self) -> Option<String> {
        match self {
            Exit::Status(status) if status.success() => None,
            Exit::Status(status) => Some(status.to_string()),
            Exit::TimedOut(limit) => Some(format!("it took longer than {limit}")),
            Exit::Stuck => Some("it hung, with no timeout that would have ended its wait".into()),
            Exit::Unanswered => None,
            Exit::Interrupted => Some("interrupted".into()),
        }
    }

    /// Whether the status is a shell's code for a command that it cannot run. That says nothing about the agent.
    pub fn could_not_run(self) -> bool {
        matches!(self, Exit::Status(status) if matches!(status.code(), Some(126 | 127)))
    }
}

/// A command that has been started, and how long it may take.
pub struct TimedCommand {
    /// None if the agent is started by hand. Then only an interrupt or the timeout ends the wait.
    child: Option<Child>,
    started: Instant,
    timeout: Option<GoDuration>,
}

impl TimedCommand {
    pub fn new(child: Option<Child>, timeout: Option<GoDuration>) -> TimedCommand {
        TimedCommand { child, started: Instant::now(), timeout }
    }

    /// It may be dropped and called again.
    pub async fn until_exit(&mut self, interrupts: &mut Interrupts) -> Exit {
        let limit = self.timeout.unwrap_or_default();
        tokio::select! {
            biased;
            _ = interrupts.next() => Exit::Interrupted,
            Some(status) = OptionFuture::from(self.child.as_mut().map(Child::wait)) => Exit::Status(status),
            () = sleep_until(self.started + limit.0), if self.timeout.is_some() => Exit::TimedOut(limit),
        }
    }

    /// Ends the command and all that it has started.
    pub async fn stop(&mut self) {
        if let Some(child) = &mut self.child {
            child.stop().await;
        }
    }
}
