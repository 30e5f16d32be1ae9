//! Reads a run's calls from the trace that the operator stores, each call once.

use std::collections::HashSet;

use mcpfault_analysis::trace::TraceLine;
use tokio::time::sleep;

use super::run::{ClusterRun, POLL_INTERVAL};

pub struct CallReader<'a> {
    run: &'a ClusterRun,
    report_version: Option<String>,
    /// The sequence numbers in the trace as it was last read.
    last_seen: HashSet<u64>,
    pub calls_read: u64,
    /// It includes the calls that the stored trace had no room for.
    pub calls_made: u64,
}

impl<'a> CallReader<'a> {
    pub fn new(run: &'a ClusterRun) -> CallReader<'a> {
        CallReader { run, report_version: None, last_seen: HashSet::new(), calls_read: 0, calls_made: 0 }
    }

    /// The calls that have been stored since the last time.
    pub async fn read_new(&mut self) -> anyhow::Result<Vec<TraceLine>> {
        let Some(stored) = self.run.stored_if_changed(&mut self.report_version).await? else { return Ok(Vec::new()) };
        self.calls_made = stored.lines.len() as u64 + stored.report.trace_left_out;
        let mut lines = stored.lines;
        let seen_now = lines.iter().map(|line| line.seq).collect();
        lines.retain(|line| !self.last_seen.contains(&line.seq));
        self.last_seen = seen_now;
        self.calls_read += lines.len() as u64;
        Ok(lines)
    }

    /// Hands over each batch of new calls until the run has ended.
    pub async fn follow(&mut self, mut on_calls: impl FnMut(Vec<TraceLine>)) -> anyhow::Result<()> {
        loop {
            // The status is read first, so that the last read of the trace comes after the end.
            let has_ended = self.run.status().await?.phase.is_final();
            on_calls(self.read_new().await?);
            if has_ended {
                return Ok(());
            }
            sleep(POLL_INTERVAL * 2).await;
        }
    }
}
