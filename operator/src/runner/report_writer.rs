//! Stores a run as it goes, often enough for a live view and for another operator to take over.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::Context as _;
use futures::{FutureExt, future::OptionFuture};
use kube::ResourceExt;
use mcpfault_analysis::{archive::Archive, report::Report, trace::TraceLine};
use mcpfault_conductor::Conductor;
use mcpfault_crds::{spec::McpFaultExperiment, status::Status};
use mcpfault_protocol::time::Time;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use crate::{
    context::Context,
    experiment_api::API_TIMEOUT,
    report_store::{self, ReportSnapshot},
};

const AT_MOST_EVERY: Duration = Duration::from_secs(2);
/// What one run may write to etcd. A report at its cap is then stored every 24 s.
const BYTES_PER_SECOND: f64 = 32_768.0;
const LAST_ATTEMPTS: u64 = 5;
/// The memory for each of an archive's two tiers, and for one tier of all the large archives together.
const TIER_BYTES: usize = 4 << 20;
const ALL_TIERS_BYTES: usize = 16 << 20;
const LARGE_ARCHIVE_LINES: usize = 500;

/// Each large archive holds a clone, so the reference count says how many there are.
static LARGE_ARCHIVES: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

pub struct ReportWriter {
    context: Arc<Context>,
    resource: McpFaultExperiment,
    archive: Archive,
    /// Held once the archive is large enough to count among those that share `ALL_TIERS_BYTES`.
    large_archive_token: Option<Arc<()>>,
    /// Gives the time before which it is not to be stored again for its figures alone, or None if it failed.
    storing: Option<JoinHandle<Option<Instant>>>,
    not_before: Instant,
    /// The status as of the last store.
    stored: Option<Status>,
    /// When the latest store began.
    store_began: Time,
    /// When the latest store that succeeded began.
    pub stored_as_of: Time,
}

impl ReportWriter {
    pub fn new(context: Arc<Context>, resource: McpFaultExperiment, archive: Archive) -> ReportWriter {
        ReportWriter {
            context,
            resource,
            archive,
            large_archive_token: None,
            storing: None,
            not_before: Instant::now(),
            stored: None,
            store_began: Time::default(),
            stored_as_of: Time::default(),
        }
    }

    pub fn add(&mut self, lines: Vec<TraceLine>, report: &Report) {
        if self.archive.len() > LARGE_ARCHIVE_LINES {
            self.large_archive_token.get_or_insert_with(|| LARGE_ARCHIVES.clone());
        }
        let large_archives = (Arc::strong_count(&LARGE_ARCHIVES) - 1).max(1);
        self.archive.add(lines, report, TIER_BYTES.min(ALL_TIERS_BYTES / large_archives));
    }

    /// A change of stage, a pause or a failure is stored at once: another operator must never go back on it.
    pub fn store_if_due(&mut self, conductor: &Conductor, report: Report, status: &Status) {
        if let Some(storing) = &mut self.storing {
            let Some(outcome) = storing.now_or_never() else { return };
            self.storing = None;
            if let Ok(Some(not_before)) = outcome {
                self.not_before = not_before;
                self.stored_as_of = self.store_began;
            } else {
                self.stored = None;
            }
        }
        if self.is_due(status) && conductor.stage_index().is_some() && !conductor.is_catching_up() {
            self.store_began = Time::now();
            let snapshot = self.snapshot(conductor, report);
            self.storing = Some(self.store(snapshot, 1));
            self.stored = Some(status.clone());
        }
    }

    fn is_due(&self, status: &Status) -> bool {
        let Some(stored) = &self.stored else { return true };
        let has_moved_on =
            stored.stage != status.stage || stored.phase != status.phase || stored.verdict != status.verdict;
        has_moved_on || (stored != status && Instant::now() >= self.not_before)
    }

    pub fn snapshot(&self, conductor: &Conductor, report: Report) -> ReportSnapshot {
        let handover = if conductor.is_finished() { None } else { conductor.handover() };
        ReportSnapshot { report, archive: self.archive.clone(), facts: conductor.analysis().facts(), handover }
    }

    pub fn store_last(&mut self, snapshot: ReportSnapshot) -> impl Future<Output = ()> + use<> {
        self.store(snapshot, LAST_ATTEMPTS).map(drop)
    }

    /// It follows any store that is under way.
    fn store(&mut self, snapshot: ReportSnapshot, attempts: u64) -> JoinHandle<Option<Instant>> {
        let context = self.context.clone();
        let resource = self.resource.clone();
        let earlier = self.storing.take();
        tokio::spawn(async move {
            OptionFuture::from(earlier).await;
            for attempt in 1..=attempts {
                context.leadership.until_held().await;
                let saving = report_store::save(context.client.clone(), resource.clone(), snapshot.clone());
                match timeout(API_TIMEOUT, saving).await.context("no answer").flatten() {
                    Ok(bytes) => {
                        let pause = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
                        return Some(Instant::now() + pause.max(AT_MOST_EVERY));
                    }
                    Err(error) => tracing::warn!(name = resource.name_any(), "cannot store the report: {error:#}"),
                }
                sleep(AT_MOST_EVERY.max(Duration::from_secs(attempt))).await;
            }
            None
        })
    }
}
