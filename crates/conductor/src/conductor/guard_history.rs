//! Finds the hidden writes that were exposed, to a retry on a pod with no guard, while no operator led.
//!
//! The stored handover has the earlier ones. The pods recall the later ones, and where they cannot, the journal names them.

use std::collections::BTreeSet;

use mcpfault_analysis::RecordOrigin;
use mcpfault_protocol::{digest::Digest, hidden::HiddenWrite, time::Time};
use serde::{Deserialize, Serialize};

use super::Conductor;

/// They have to fit in an annotation.
pub const MAX_JOURNAL_ENTRIES: usize = 300;
const MAX_TOOL_CHARS: usize = 128;

/// A write that was hidden after the handover was stored. It is enough to list that write, and not to guard it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    id: Digest,
    sent: Time,
    server: String,
    tool: String,
}

impl JournalEntry {
    pub fn of(write: &HiddenWrite, now: Time) -> JournalEntry {
        JournalEntry {
            id: Digest(write.id),
            sent: write.sent_at(now),
            server: write.server.clone(),
            tool: write.tool.chars().take(MAX_TOOL_CHARS).collect(),
        }
    }
}

/// What a conductor that has taken over knows of the guard in the time before it.
#[derive(Clone, Default)]
pub(super) struct GuardHistory {
    /// The processes that had the guard.
    pub guarded: BTreeSet<String>,
    /// The pods that had joined.
    pub pods: Vec<RecordOrigin>,
    /// There was no room to store or to note every write.
    pub is_incomplete: bool,
    pub journal: Vec<JournalEntry>,
    /// The pods have had their chance to tell of the later writes. They get none if the run is ended first.
    pub is_reviewed: bool,
    /// The pods that took calls with no guard before that.
    pub served_unguarded: Vec<RecordOrigin>,
}

impl Conductor {
    /// After a takeover: gives what the operator before had noted.
    pub fn set_journal(&mut self, journal: Vec<JournalEntry>) {
        if let Some(history) = &mut self.guard_history {
            if journal.len() >= MAX_JOURNAL_ENTRIES {
                history.is_incomplete = true;
            }
            history.journal = journal;
        }
    }

    /// After a takeover, until the sidecars have come back: whether this pod's process had the guard before.
    pub fn was_guarded(&self, pod: &str, process: &str) -> bool {
        let Some(history) = self.guard_history.as_ref().filter(|history| !history.is_reviewed) else {
            return false;
        };
        // A stored run may name only its pods.
        if history.guarded.is_empty() {
            return history.pods.iter().any(|origin| origin.pod == pod);
        }
        history.guarded.contains(process)
    }

    pub(super) fn note_open_after_takeover(&mut self, open: &[RecordOrigin], now: Time) {
        let Some(history) = self.guard_history.as_mut().filter(|history| !history.is_reviewed) else {
            return;
        };
        let new: Vec<RecordOrigin> =
            open.iter().filter(|pod| !history.served_unguarded.contains(pod)).cloned().collect();
        history.served_unguarded.extend_from_slice(&new);
        if self.has_ended() && self.guard_closes_at().is_some_and(|closes| now <= closes) {
            self.note_journal_exposures(&new);
        }
    }

    /// Once the pods have recalled what they hid last.
    pub(super) fn note_exposures_during_takeover(&mut self, now: Time) {
        let Some(GuardHistory { served_unguarded, pods, .. }) = self.guard_history.clone() else { return };
        self.note_exposures(&served_unguarded, now);
        let joined: Vec<RecordOrigin> =
            self.sidecars.values().map(|sidecar| RecordOrigin::clone(&sidecar.origin)).collect();
        let has_a_survivor = |server: &str| joined.iter().any(|pod| pod.server == server && pods.contains(pod));
        // Even a pod that waited has been told nothing of those writes.
        let uninformed = joined.iter().filter(|pod| !has_a_survivor(&pod.server));
        let unguarded: Vec<RecordOrigin> = served_unguarded.iter().chain(uninformed).cloned().collect();
        self.note_journal_exposures(&unguarded);
        if !self.has_ended()
            && let Some(history) = &mut self.guard_history
        {
            history.is_reviewed = true;
        }
    }

    fn note_journal_exposures(&mut self, pods: &[RecordOrigin]) {
        let Some(first) = pods.first() else { return };
        let Some(GuardHistory { journal, is_incomplete, .. }) = self.guard_history.clone() else { return };
        for JournalEntry { id, sent, server, tool } in journal {
            if let Some(pod) = pods.iter().find(|pod| self.may_be_retried_on(&server, pod)) {
                self.analysis.exposures_mut().add(id, sent.into(), (&server, &tool), &pod.pod);
            }
        }
        if is_incomplete {
            self.analysis.exposures_mut().add_unknown(&first.pod);
        }
    }
}
