//! `--out`

use std::path::Path;

use mcpfault_local::OutDir;

use crate::frontend::CommandLine;

/// None if the flag was not given.
pub fn claim_out(path: Option<&Path>) -> anyhow::Result<Option<OutDir>> {
    path.map(|path| OutDir::claim(path, &CommandLine)).transpose()
}
