//! Notes each write on the experiment before its reply is hidden, until the stored run has it.
//!
//! If the operator is killed, and the pods are replaced before another leads, nothing else would tell of the last few.

use std::{collections::VecDeque, time::Duration};

use kube::{Client, ResourceExt};
use mcpfault_conductor::{JournalEntry, MAX_JOURNAL_ENTRIES, SidecarId};
use mcpfault_crds::spec::McpFaultExperiment;
use mcpfault_protocol::{hidden::HiddenWrite, time::Time};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::experiment_api::{self, API_TIMEOUT};

const ANNOTATION: &str = "mcpfault.dev/last-hidden";
/// Writes that come meanwhile are noted together.
const AT_MOST_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A slow API server must not hold up a call, or keep a fault from firing.
const MAX_WAIT: Duration = Duration::from_millis(300);

pub struct Journal {
    wanted: watch::Sender<JournalContents>,
    /// The version that is on the experiment.
    written: watch::Receiver<u64>,
}

#[derive(Default)]
struct JournalContents {
    version: u64,
    lines: VecDeque<JournalLine>,
}

struct JournalLine {
    entry: JournalEntry,
    added: Time,
    /// The sidecar that asked to hide it, and the id of its `Notice::Share`.
    share: Option<(SidecarId, u64)>,
}

/// What an earlier operator noted.
pub fn entries_on(experiment: &McpFaultExperiment) -> Vec<JournalEntry> {
    experiment.annotations().get(ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Journal {
    pub fn new(client: Client, experiment: McpFaultExperiment) -> Journal {
        let earlier = |entry| JournalLine { entry, added: Time::now(), share: None };
        let lines = entries_on(&experiment).into_iter().map(earlier).collect();
        let (wanted, to_write) = watch::channel(JournalContents { version: 0, lines });
        let (done, written) = watch::channel(0);
        tokio::spawn(keep_written(client, experiment, to_write, done));
        Journal { wanted, written }
    }

    pub fn add(&self, share: (SidecarId, u64), write: &HiddenWrite, now: Time) {
        self.wanted.send_modify(|contents| {
            if contents.lines.len() >= MAX_JOURNAL_ENTRIES {
                contents.lines.pop_front();
            }
            contents.lines.push_back(JournalLine {
                entry: JournalEntry::of(write, now),
                added: now,
                share: Some(share),
            });
            contents.version += 1;
        });
    }

    /// For a write whose reply is not to be hidden after all.
    pub fn withdraw(&self, share: (SidecarId, u64)) {
        self.retain(|line| line.share != Some(share));
    }

    pub fn forget_before(&self, stored: Time) {
        self.retain(|line| line.added >= stored);
    }

    /// What the answer to this share has to wait for. None if it is about no write of the journal's.
    pub fn until_written(&self, share: (SidecarId, u64)) -> Option<impl Future<Output = ()> + use<>> {
        let contents = self.wanted.borrow();
        let is_in_the_journal = contents.lines.iter().rev().any(|line| line.share == Some(share));
        if !is_in_the_journal {
            return None;
        }
        let version = contents.version;
        let mut written = self.written.clone();
        Some(async move { drop(timeout(MAX_WAIT, written.wait_for(|written| *written >= version)).await) })
    }

    fn retain(&self, is_kept: impl Fn(&JournalLine) -> bool) {
        self.wanted.send_if_modified(|contents| {
            let before = contents.lines.len();
            contents.lines.retain(is_kept);
            contents.lines.len() < before
        });
    }
}

/// It ends with the journal, once the last change is written.
async fn keep_written(
    client: Client,
    experiment: McpFaultExperiment,
    mut wanted: watch::Receiver<JournalContents>,
    written: watch::Sender<u64>,
) {
    while wanted.changed().await.is_ok() {
        let (version, text) = {
            let contents = wanted.borrow_and_update();
            let entries: Vec<_> = contents.lines.iter().map(|line| &line.entry).collect();
            let text = if entries.is_empty() { None } else { Some(serde_json::json!(entries).to_string()) };
            (contents.version, text)
        };
        let writing = timeout(API_TIMEOUT, experiment_api::annotate(&client, &experiment, ANNOTATION, text.as_deref()));
        match writing.await {
            Ok(Ok(())) => {
                written.send_replace(version);
                sleep(AT_MOST_EVERY).await;
            }
            Ok(Err(kube::Error::Api(refusal))) if experiment_api::is_gone(refusal.code) => return,
            _ => {
                if written.is_closed() {
                    return;
                }
                tracing::warn!(name = experiment.name_any(), "cannot note the last hidden writes");
                wanted.mark_changed();
                sleep(RETRY_AFTER).await;
            }
        }
    }
}
