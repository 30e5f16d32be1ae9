//! A process that outlives this one, to clear up after it even if it is killed.
//!
//! The warden waits for the end of a pipe whose other end only we hold. It then kills every process that bears our mark,
//! and removes our private directories.

mod mark;
mod private_directory;

use std::{
    io::{self, PipeWriter},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::LazyLock,
};

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;

pub use self::{mark::Mark, private_directory::PrivateDirectory};

/// The command of ours that calls [`detach`] or [`keep_watch`].
pub const COMMAND: &str = "warden";
/// It differs from our own name, so that `pkill mcpfault` leaves the warden to clear up.
const PROCESS_NAME: &str = "run-warden";

/// It is started when it is first needed.
static WARDEN: LazyLock<anyhow::Result<Warden>> = LazyLock::new(Warden::start);

pub struct Warden {
    mark: Mark,
    starting: Mutex<()>,
    _pipe: PipeWriter,
}

impl Warden {
    pub fn get() -> anyhow::Result<&'static Warden> {
        WARDEN.as_ref().map_err(|error| anyhow!("cannot start the process that clears up after a kill: {error:#}"))
    }

    fn start() -> anyhow::Result<Warden> {
        let mark = Mark::new()?;
        let (wardens_end, pipe) = io::pipe()?;
        let mut command = command(mark, &std::path::absolute(std::env::temp_dir())?)?;
        let status = command
            .arg("--detach")
            .process_group(0)
            .stdin(wardens_end)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()?;
        ensure!(status.success(), "{status}");
        Ok(Warden { mark, starting: Mutex::new(()), _pipe: pipe })
    }

    /// The warden is to kill the process that `start` starts, with all that it starts in turn.
    pub fn mark<T>(&self, start: impl FnOnce() -> T) -> T {
        let _one_at_a_time = self.starting.lock();
        self.mark.bear(start)
    }

    pub fn private_directory(&self) -> io::Result<PrivateDirectory> {
        PrivateDirectory::new(self.mark)
    }
}

fn command(mark: Mark, temp_dir: &Path) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(PROCESS_NAME).arg(COMMAND).arg(mark.to_string()).arg(temp_dir);
    command.current_dir("/");
    Ok(command)
}

/// Starts the warden, for a process that then exits. So the warden is no child of the run's, and is not killed with its tree.
pub fn detach(mark: Mark, temp_dir: &Path) -> io::Result<()> {
    Mark::shed_any();
    command(mark, temp_dir)?.spawn().map(drop)
}

/// The warden's whole job: waits until the run is gone, and then removes what it left.
pub fn keep_watch(mark: Mark, temp_dir: &Path) {
    _ = rustix::process::setsid();
    _ = std::fs::write("/proc/self/comm", PROCESS_NAME);
    private_directory::remove_abandoned(temp_dir);
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    mark.kill_marked();
    private_directory::remove_marked(temp_dir, mark);
}
