//! A recording as a file: indented JSON in a fixed order, so that it diffs well.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{ModelExchange, RecordedServer, RecordedWrite, Recording, json_text::indented};
use crate::{
    files::{saved, writing::replace_file},
    secrets,
};

const FORMAT: &str = "mcpfault-recording";
/// Raised only with a migration that keeps older recordings readable.
const FORMAT_VERSION: u32 = 1;
const DAMAGED: &str = "it is damaged, or is no recording: make it again with `sweep --record`";

/// What every version has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heading {
    format: String,
    format_version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct StoredRecording {
    format: String,
    format_version: u32,
    writes: Vec<RecordedWrite>,
    servers: BTreeMap<String, RecordedServer>,
    models: BTreeMap<String, Vec<ModelExchange>>,
}

impl Recording {
    pub fn read(path: &Path) -> anyhow::Result<Recording> {
        saved::read(path, Recording::parse)
    }

    pub(super) fn parse(text: &str) -> anyhow::Result<Recording> {
        let Heading { format, format_version } = serde_json::from_str(text).context(DAMAGED)?;
        ensure!(format == FORMAT, DAMAGED);
        ensure!(
            format_version <= FORMAT_VERSION,
            "it is a recording of version {format_version}, from a later mcpfault; this one reads up to version {FORMAT_VERSION}"
        );
        let StoredRecording { writes, servers, models, .. } =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).context(DAMAGED)?;
        let recording = Recording { servers, writes, models };
        recording.check().context(DAMAGED)?;
        Ok(recording)
    }

    fn check(&self) -> anyhow::Result<()> {
        for (index, write) in self.writes.iter().enumerate() {
            ensure!(self.servers.contains_key(&write.server), "writes[{index}].server: there is no such server");
        }
        for (name, server) in &self.servers {
            for (index, read) in server.reads.iter().enumerate() {
                let location = format!("servers.{name}.reads[{index}]");
                ensure!(read.after_writes <= self.writes.len(), "{location}.afterWrites: there are fewer writes");
                ensure!(!read.answers.is_empty(), "{location}.answers: is empty");
            }
        }
        Ok(())
    }

    /// If it fails, the file is as it was.
    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let text = self.text()?;
        let written = replace_file(path, |file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write the recording {}", path.display()))
    }

    pub(super) fn text(&self) -> serde_json::Result<String> {
        let mut stored = StoredRecording {
            format: FORMAT.into(),
            format_version: FORMAT_VERSION,
            writes: self.writes.clone(),
            servers: self.servers.clone(),
            models: self.models.clone(),
        };
        let was_written_to = |name: &String| self.writes.iter().any(|write| write.server == *name);
        stored.servers.retain(|name, server| !server.reads.is_empty() || was_written_to(name));
        stored.models.retain(|_, exchanges| !exchanges.is_empty());
        // Runs that are side by side add to it in any order.
        for server in stored.servers.values_mut() {
            server
                .reads
                .sort_by(|one, other| (one.after_writes, &one.request).cmp(&(other.after_writes, &other.request)));
            for read in &mut server.reads {
                while matches!(&read.answers[..], [.., before, last] if before == last) {
                    read.answers.pop();
                }
            }
        }
        for exchanges in stored.models.values_mut() {
            // The sort is stable, so the steps of the task stay first, in their order.
            exchanges.sort_by_cached_key(|exchange| Some((exchange.seed?, exchange.request.clone(), exchange.repeat)));
        }
        Ok(indented(&secrets::hide(&serde_json::to_string(&stored)?)))
    }
}

/// Fails now, and not after the task's writes, if no recording could be put at this path. It changes no file.
pub fn check_writable(path: &Path) -> anyhow::Result<()> {
    if path.is_dir() {
        bail!("{} is a directory", path.display());
    }
    let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let made = fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
    made.map(drop).with_context(|| format!("cannot write to {}", directory.display()))
}
