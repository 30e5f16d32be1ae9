//! A command that a local run starts, with every process that it starts in turn.

use std::{
    collections::HashSet,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
    time::Duration,
};

use anyhow::Context;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group};
use tokio::{
    signal::unix::{self, SignalKind},
    time::{Instant, sleep},
};

use crate::process::{descendants, printing::OutputForwarder, warden::Warden};

/// How long the processes have to exit after a signal.
const GRACE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Only one may be waited for at a time, since it reaps every child of ours. Dropping it kills its processes, and so does
/// our own death.
pub struct Child {
    pid: Pid,
    group: ProcessGroup,
    status: Option<ExitStatus>,
    /// Our descendants from before this command started, such as a server that another command left running.
    excluded: HashSet<Pid>,
    exits: unix::Signal,
    forwarders: Vec<OutputForwarder>,
}

/// The process group that a command runs in.
#[derive(Clone, Copy, PartialEq)]
pub enum ProcessGroup {
    Own,
    /// Our own group, so that the command can read from the terminal, and gets the signals that are sent to us.
    Shared,
}

impl Child {
    pub fn spawn(mut command: Command, group: ProcessGroup) -> anyhow::Result<Child> {
        // The warden starts first, so that we do not adopt it as an orphan.
        let warden = Warden::get()?;
        descendants::adopt_orphans();
        let excluded = descendants::alive(&HashSet::new());
        let exits = unix::signal(SignalKind::child())?;
        if group == ProcessGroup::Own {
            command.process_group(0);
        }
        let process = warden
            .mark(|| command.spawn())
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Child { pid: Pid::from_child(&process), group, status: None, excluded, exits, forwarders: Vec::new() })
    }

    pub(crate) fn with_forwarders(mut self, forwarders: Vec<OutputForwarder>) -> Child {
        self.forwarders = forwarders;
        self
    }

    /// Waits for the command's own process, and not for its descendants. It may be dropped and called again.
    pub async fn wait(&mut self) -> ExitStatus {
        loop {
            self.reap();
            if let Some(status) = self.status {
                return status;
            }
            self.exits.recv().await;
        }
    }

    /// Signals the command's own process, and not its descendants.
    pub fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            _ = kill_process(self.pid, signal);
        }
    }

    /// Asks all of its processes to exit, kills those that do not, and waits until their output has been forwarded.
    pub async fn stop(&mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            let deadline = Instant::now() + GRACE;
            let mut signalled = HashSet::new();
            while self.signal_all(signal, &mut signalled) && Instant::now() < deadline {
                sleep(POLL_INTERVAL).await;
            }
        }
        for forwarder in std::mem::take(&mut self.forwarders) {
            forwarder.finish().await;
        }
    }

    /// Signals each live process that has not been `signalled` yet. Returns whether any is alive.
    fn signal_all(&mut self, signal: Signal, signalled: &mut HashSet<Pid>) -> bool {
        self.reap();
        let alive = descendants::alive(&self.excluded);
        // Where orphans cannot be adopted, their group is all that leads to them.
        if cfg!(not(target_os = "linux")) && self.group == ProcessGroup::Own && signalled.is_empty() {
            _ = kill_process_group(self.pid, signal);
        }
        for pid in &alive {
            if signalled.insert(*pid) {
                _ = kill_process(*pid, signal);
            }
        }
        !alive.is_empty()
    }

    /// Adopted orphans are reaped too, or whoever waits for one to be gone would wait in vain.
    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if pid == self.pid {
                self.status = Some(ExitStatus::from_raw(status.as_raw()));
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal_all(Signal::KILL, &mut HashSet::new());
    }
}
