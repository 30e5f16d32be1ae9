//! The `-f` flag that most commands share.

use std::path::PathBuf;

use anyhow::{anyhow, bail};
use mcpfault_crds::file::{self, FileError, Manifest, Venue};

#[derive(clap::Args)]
pub struct ExperimentFile {
    /// The experiment: the same file that `kubectl apply` takes, or - for standard input.
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub path: PathBuf,
}

impl ExperimentFile {
    pub fn bytes(&self) -> anyhow::Result<Vec<u8>> {
        file::bytes_of(&self.path).map_err(|error| self.with_path(&error))
    }

    pub fn all(&self, venue: Venue) -> anyhow::Result<Vec<Manifest>> {
        self.parse(&self.bytes()?, venue)
    }

    /// Parses bytes that have been read already, since standard input can be read only once.
    pub fn parse(&self, bytes: &[u8], venue: Venue) -> anyhow::Result<Vec<Manifest>> {
        file::parse_for(venue, bytes, getrandom::u32()?.into()).map_err(|error| self.with_path(&error))
    }

    fn with_path(&self, error: &FileError) -> anyhow::Error {
        anyhow!("{} {error}", self.path.display())
    }

    /// The file's only experiment, for a command that has no `--name`.
    pub fn only(&self, venue: Venue) -> anyhow::Result<Manifest> {
        self.choose(venue, None, "Give a file with one")
    }

    /// The file's only experiment, or the one that `--name` names.
    pub fn one(&self, venue: Venue, name: Option<&str>) -> anyhow::Result<Manifest> {
        self.choose(venue, name, "Choose one with --name")
    }

    fn choose(&self, venue: Venue, name: Option<&str>, advice: &str) -> anyhow::Result<Manifest> {
        let mut manifests = self.all(venue)?;
        let names = manifests.iter().map(|manifest| manifest.experiment.name.as_str()).collect::<Vec<_>>().join(", ");
        if let Some(name) = name {
            manifests.retain(|manifest| manifest.experiment.name == name);
        }
        if manifests.len() != 1 {
            bail!("{} holds these experiments: {names}. {advice}", self.path.display());
        }
        Ok(manifests.remove(0))
    }
}
