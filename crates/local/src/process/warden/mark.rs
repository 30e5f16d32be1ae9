//! Marks processes, so that they can be found once their parent is dead.
//!
//! The mark is a process's limit on file locks. Linux keeps that limit and has long ceased to apply it. Unlike a variable, a
//! group or a session, it passes to every descendant, and programs have no reason to change it. Other systems get no mark.

use std::{
    collections::HashSet,
    fmt, io,
    num::ParseIntError,
    str::FromStr,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::process::descendants::ProcessTree;

/// A process that is another user's, or stuck in the kernel, is given up on after this.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub struct Mark(u64);

impl Mark {
    /// The value is far above any limit that a person would set, and below the one that means "unlimited".
    pub(super) fn new() -> io::Result<Mark> {
        Ok(Mark((getrandom::u64()? >> 2) | (1 << 62)))
    }

    /// We bear the mark only for this moment, so that nothing else which we start gets it.
    #[cfg(target_os = "linux")]
    pub(super) fn bear<T>(self, start: impl FnOnce() -> T) -> T {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let own = getrlimit(Resource::Locks);
        if setrlimit(Resource::Locks, Rlimit { current: Some(self.0), ..own }).is_err() {
            tracing::warn!("there is a hard limit on file locks (ulimit -x), so the command would outlive a SIGKILL");
        }
        let child = start();
        _ = setrlimit(Resource::Locks, own);
        child
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn bear<T>(self, start: impl FnOnce() -> T) -> T {
        start()
    }

    /// For a warden whose run bears another run's mark. It has to outlive that run too, to clear up after its own.
    pub(super) fn shed_any() {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
            let inherited = getrlimit(Resource::Locks);
            _ = setrlimit(Resource::Locks, Rlimit { current: inherited.maximum, ..inherited });
        }
    }

    /// Kills them with no warning, since an agent that had time to wind down could retry a write with no guard.
    pub(super) fn kill_marked(self) {
        let deadline = Instant::now() + KILL_TIMEOUT;
        while Instant::now() < deadline {
            let processes = ProcessTree::alive();
            let marked: Vec<Pid> = processes.all().filter(|pid| self.is_on(*pid)).collect();
            if marked.is_empty() {
                return;
            }
            // Some descendants lack the mark: a nested run gives them its own, and `sudo` resets it.
            let descendants = processes.descendants(&marked, &HashSet::new());
            for pid in marked.into_iter().chain(descendants) {
                _ = kill_process(pid, Signal::KILL);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn is_on(self, process: Pid) -> bool {
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", process.as_raw_pid())).unwrap_or_default();
        let locks = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
        locks.and_then(|limits| limits.split_whitespace().next()) == Some(&self.0.to_string())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl FromStr for Mark {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Mark, ParseIntError> {
        u64::from_str_radix(text, 16).map(Mark)
    }
}
