//! What the conductor knows of one sidecar.

use std::sync::Arc;

use mcpfault_analysis::RecordOrigin;
use mcpfault_protocol::{
    link::{PodPlan, Redirect, RedirectStatus},
    time::Time,
};

/// Chosen by whoever carries the messages. A sidecar that connects again keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SidecarId(pub u64);

pub struct SidecarState {
    pub origin: Arc<RecordOrigin>,
    pub pod: Option<PodPlan>,
    /// It has yet to send its last batch, and its link is up.
    pub is_recording: bool,
    /// It can be spoken to. That outlasts its last records, since its guard does.
    pub is_linked: bool,
    /// It could not read its plan, and so follows none and sends no records.
    pub has_rejected_its_plan: bool,
    /// Our clock minus the sidecar's, in microseconds. None until it has answered a ping.
    pub clock_offset: Option<i64>,
    /// It has sent every record from before this time.
    pub reported_through: Time,
    pub records_received: u64,
    /// How many records were waiting in it when it sent its latest batch.
    pub backlog: u64,
    pub last_batch_at: Time,
    pub redirect_status: RedirectStatus,
}

impl SidecarState {
    pub fn new(origin: RecordOrigin, pod: Option<PodPlan>, now: Time) -> SidecarState {
        SidecarState {
            origin: Arc::new(origin),
            pod,
            is_recording: true,
            is_linked: true,
            has_rejected_its_plan: false,
            clock_offset: None,
            reported_through: now,
            records_received: 0,
            backlog: 0,
            last_batch_at: now,
            redirect_status: RedirectStatus::default(),
        }
    }

    /// Goes on from the counts that it had before its link broke.
    pub fn keep_counts_of(&mut self, earlier: SidecarState) {
        self.records_received = earlier.records_received;
        self.redirect_status.unread = earlier.redirect_status.unread;
        self.redirect_status.turned_away = earlier.redirect_status.turned_away;
        self.redirect_status.unguarded = earlier.redirect_status.unguarded;
        self.redirect_status.cut_connections = earlier.redirect_status.cut_connections;
    }

    /// Whether the analysis must wait for its records.
    pub fn is_reporting(&self) -> bool {
        self.is_recording && !self.has_rejected_its_plan
    }

    pub fn sees_calls(&self) -> bool {
        self.redirect_status.redirect == Redirect::Active
    }

    /// Notes that its clock read `sidecar_time` at some moment from `ping` to `now`.
    ///
    /// Node clocks usually agree more closely than a round trip can show, so the offset moves only as far as it is
    /// proven wrong.
    pub fn adjust_offset(&mut self, ping: Time, sidecar_time: Time, now: Time) {
        let least = ping.0.saturating_sub(sidecar_time.0);
        let most = now.max(ping).0.saturating_sub(sidecar_time.0);
        self.clock_offset = Some(self.clock_offset.unwrap_or(0).clamp(least, most));
    }
}
