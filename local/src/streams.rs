//! Where a command's input and output go.

use std::{
    fs::File,
    io::{self, IsTerminal},
    process::{Command, Stdio},
};

use crate::child::{Child, Group};

pub enum Streams {
    Ours,
    /// Its standard output joins our standard error, so that ours holds only JSON.
    Aside,
    /// It reads nothing, and the terminal stays ours.
    Into(File),
}

impl Streams {
    pub fn spawn(self, mut command: Command) -> anyhow::Result<Child> {
        let group = self.connect(&mut command)?;
        Child::spawn(command, group)
    }

    /// Gives the process group that goes with them.
    pub fn connect(self, command: &mut Command) -> io::Result<Group> {
        let reads_the_terminal = !matches!(self, Streams::Into(_)) && io::stdin().is_terminal();
        match self {
            Streams::Ours => command,
            Streams::Aside => command.stdout(io::stderr()),
            Streams::Into(file) => command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file),
        };
        Ok(if reads_the_terminal { Group::Ours } else { Group::Own })
    }
}

/// A command from its words, with some more variables in its environment.
pub fn command(words: &[String], environment: &[(String, String)]) -> Command {
    let mut command = Command::new(words.first().map_or("", String::as_str));
    command.args(words.iter().skip(1)).envs(environment.iter().cloned());
    command
}
