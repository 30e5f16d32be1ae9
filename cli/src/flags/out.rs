//! `--out`: the directory that a run's files are written to.

use std::path::Path;

use mcpfault_local::OutDir;

use crate::frontend::CommandLine;

/// Claims the directory for this run. It gives None if the flag was not given.
pub fn claim_out(path: Option<&Path>) -> anyhow::Result<Option<OutDir>> {
    path.map(|path| OutDir::claim(path, &CommandLine)).transpose()
}
