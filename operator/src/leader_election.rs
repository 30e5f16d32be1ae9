//! Leader election on a Lease. Holding it also proves that the API server answers, so that a run could be stopped.
//!
//! kube has no election, and the crates that add one say only who leads. Runs also need to know until when that is certain,
//! whether anyone else has led in between, and when the API server has come back.

use std::{convert::Infallible, ops::Range, sync::Arc, time::Duration};

use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch},
};
use mcpfault_protocol::time::Time;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

/// The metrics Service selects on it, so that it always reaches the replica that has the figures.
const LEADER_LABEL: &str = "mcpfault.dev/leader";
/// Another replica takes over when it has seen no renewal for this long, by its own clock.
const LEASE_DURATION: Duration = Duration::from_secs(10);
/// A leader that cannot renew stops acting after this long, a little before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(8);
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(4);
/// After the API server has been out of reach, this lets the watches start again and bring any abort that was missed.
const RESYNC_DELAY: Duration = Duration::from_secs(3);
/// After so long with no leader, nobody can be assumed to be expecting faults.
pub const LONG_LEADER_GAP: Duration = Duration::from_secs(30);

pub struct Leadership {
    leases: Api<Lease>,
    pods: Api<Pod>,
    name: String,
    pod: String,
    /// From when until when this replica may act.
    may_act: Mutex<Option<Range<Instant>>>,
    /// When this replica last renewed the lead.
    renewed_at: Mutex<Option<Time>>,
    leader_gap: Mutex<Option<LeaderGap>>,
    /// Changes when the lead is taken, and each time that the API server is back.
    pub acquired: watch::Sender<bool>,
}

/// A time of more than [`LONG_LEADER_GAP`] in which no operator led.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeaderGap {
    pub since: Time,
    pub until: Time,
}

/// Another replica has led since this one did, so what this one holds in memory is out of date.
pub struct LeadershipLost;

impl Leadership {
    pub fn new(client: &Client, name: &str, pod: &str) -> Arc<Leadership> {
        Arc::new(Leadership {
            leases: Api::default_namespaced(client.clone()),
            pods: Api::default_namespaced(client.clone()),
            name: name.into(),
            pod: pod.into(),
            may_act: Mutex::default(),
            renewed_at: Mutex::default(),
            leader_gap: Mutex::default(),
            acquired: watch::Sender::new(false),
        })
    }

    pub fn is_held(&self) -> bool {
        self.may_act.lock().as_ref().is_some_and(|period| period.contains(&Instant::now()))
    }

    /// The latest gap that this replica has ended by taking the lead.
    pub fn leader_gap(&self) -> Option<LeaderGap> {
        *self.leader_gap.lock()
    }

    pub async fn until_held(&self) {
        while !self.is_held() {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Takes the lead when it is free, and keeps it.
    pub async fn campaign(&self) -> Result<Infallible, LeadershipLost> {
        let mut observed = None;
        let mut own_term = None;
        // What this pod's label says, if that is known.
        let mut labelled_as_leader = None;
        loop {
            let began = Instant::now();
            match timeout(RENEWAL_TIMEOUT, self.try_acquire_or_renew(&mut observed, own_term)).await {
                Ok(Ok(Some(term))) => {
                    own_term = Some(term);
                    self.extend(began);
                }
                Ok(Ok(None)) if own_term.is_some() => return Err(LeadershipLost),
                Ok(Ok(None)) => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot hold the lead"),
                Err(_) => tracing::warn!("cannot hold the lead: the API server does not answer"),
            }
            let is_leader = own_term.is_some();
            if labelled_as_leader != Some(is_leader) {
                let was_written = self.write_leader_label(is_leader).await;
                labelled_as_leader = if was_written { Some(is_leader) } else { None };
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) {
        let has_led = self.may_act.lock().take().is_some();
        if !has_led {
            return;
        }
        let Ok(mut lease) = self.leases.get(&self.name).await else { return };
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() == Some(&self.pod) {
            spec.holder_identity = None;
            drop(self.leases.replace(&self.name, &Default::default(), &lease).await);
        }
    }

    /// True if it was written.
    async fn write_leader_label(&self, is_leader: bool) -> bool {
        let value = if is_leader { Some("true") } else { None };
        let label = Patch::Merge(json!({"metadata": {"labels": {LEADER_LABEL: value}}}));
        let patched = timeout(RETRY_PERIOD, self.pods.patch(&self.pod, &Default::default(), &label)).await;
        matches!(patched, Ok(Ok(_)))
    }

    fn extend(&self, asked_at: Instant) {
        let mut may_act = self.may_act.lock();
        let now = Instant::now();
        let until = asked_at + RENEW_DEADLINE;
        if let Some(period) = may_act.as_mut()
            && now < period.end
        {
            period.end = until;
            return;
        }
        let has_led_before = may_act.is_some();
        let from = if has_led_before { now + RESYNC_DELAY } else { now };
        *may_act = Some(from..until);
        tracing::info!("leading");
        self.acquired.send_replace(true);
    }

    /// The number of our term, or None if the lead is another's. `observed` is the last renewal, and when it was first seen.
    async fn try_acquire_or_renew(
        &self,
        observed: &mut Option<(LeaseSpec, Instant)>,
        own_term: Option<i32>,
    ) -> kube::Result<Option<i32>> {
        let stored = self.leases.get_opt(&self.name).await?;
        let spec = stored.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let unchanged_since = match observed {
            Some((last, since)) if *last == spec => *since,
            _ => Instant::now(),
        };
        *observed = Some((spec.clone(), unchanged_since));
        let silent_for = unchanged_since.elapsed();
        let Some(term) = term_to_take(&spec, &self.pod, own_term, silent_for) else { return Ok(None) };
        let last_renewal = spec.renew_time.map(|time| Time(time.0.as_microsecond()));
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.pod.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            lease_transitions: Some(term),
            renew_time: Some(MicroTime(k8s_openapi::jiff::Timestamp::now())),
            ..LeaseSpec::default()
        });
        // Either write fails if another replica got in between.
        match stored {
            Some(Lease { metadata, .. }) => {
                self.leases.replace(&self.name, &Default::default(), &Lease { metadata, spec }).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.leases.create(&Default::default(), &Lease { metadata, spec }).await?
            }
        };
        self.note_renewal(last_renewal);
        Ok(Some(term))
    }

    /// `stored` is when the Lease had last been renewed, by the clock of whoever did so.
    fn note_renewal(&self, stored: Option<Time>) {
        let until = Time::now();
        let own = self.renewed_at.lock().replace(until);
        let since = own.or(stored).unwrap_or_default();
        if until - since > LONG_LEADER_GAP {
            *self.leader_gap.lock() = Some(LeaderGap { since, until });
        }
    }
}

/// The number of the term in which this pod may hold the Lease. None if it may not.
fn term_to_take(lease: &LeaseSpec, pod: &str, own_term: Option<i32>, silent_for: Duration) -> Option<i32> {
    let holder = lease.holder_identity.as_deref().unwrap_or_default();
    let is_free_or_ours = holder.is_empty() || holder == pod;
    if let Some(own_term) = own_term {
        let has_another_led = lease.lease_transitions.is_some_and(|stored| stored != own_term);
        return if is_free_or_ours && !has_another_led { Some(own_term) } else { None };
    }
    match lease.lease_transitions {
        // Someone deleted the Lease, or there has been none. A leader that is alive gets the time to write it again.
        None if silent_for >= RETRY_PERIOD * 2 => Some(0),
        Some(stored) if is_free_or_ours || silent_for > LEASE_DURATION => Some(stored.wrapping_add(1)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lead_is_taken_only_when_free_and_kept_only_if_nobody_came_between() {
        for (holder, stored, own_term, silent, wanted) in [
            (None, None, None, 0, None),
            (None, None, None, 2, Some(0)),
            (None, Some(4), None, 0, Some(5)),
            (Some("other"), Some(4), None, 9, None),
            (Some("other"), Some(4), None, 11, Some(5)),
            (Some("me"), Some(4), None, 0, Some(5)),
            (Some("me"), Some(4), Some(4), 60, Some(4)),
            (Some("other"), Some(5), Some(4), 60, None),
            (None, Some(5), Some(4), 60, None),
            (None, None, Some(4), 0, Some(4)),
        ] {
            let lease = LeaseSpec {
                holder_identity: holder.map(Into::into),
                lease_transitions: stored,
                ..LeaseSpec::default()
            };
            assert_eq!(
                term_to_take(&lease, "me", own_term, Duration::from_secs(silent)),
                wanted,
                "{lease:?} {own_term:?}"
            );
        }
    }
}
