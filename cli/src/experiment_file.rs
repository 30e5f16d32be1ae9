//! The `-f` flag that most commands share.

use std::path::PathBuf;

use anyhow::{anyhow, bail};
use mcpfault_crds::file::{self, Manifest, Venue};

#[derive(clap::Args)]
pub struct ExperimentFile {
    /// The experiment: the same file that `kubectl apply` takes, or - for standard input.
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub path: PathBuf,
}

impl ExperimentFile {
    pub fn all(&self, venue: Venue) -> anyhow::Result<Vec<Manifest>> {
        file::read(&self.path, getrandom::u32()?.into(), venue)
            .map_err(|error| anyhow!("{} {error}", self.path.display()))
    }

    /// The file's only experiment, or the one with this name.
    pub fn one(&self, venue: Venue, name: Option<&str>) -> anyhow::Result<Manifest> {
        let mut manifests = self.all(venue)?;
        let names = manifests.iter().map(|manifest| manifest.experiment.name.as_str()).collect::<Vec<_>>().join(", ");
        manifests.retain(|manifest| name.is_none_or(|name| manifest.experiment.name == name));
        match (manifests.pop(), manifests.is_empty()) {
            (Some(manifest), true) => Ok(manifest),
            _ => bail!("{} holds these experiments: {names}. Choose one with --name", self.path.display()),
        }
    }
}
