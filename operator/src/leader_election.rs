//! Leader election on a Lease. Holding it also proves that the API server answers, so that a run could be stopped.
//!
//! kube has no election, and the crates that add one say only who leads. Runs also need to know until when that is certain,
//! whether anyone else has led in between, and when the API server has come back.

use std::{convert::Infallible, sync::Arc, time::Duration};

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
/// The leader stands still a little sooner.
const RENEW_DEADLINE: Duration = Duration::from_secs(8);
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(4);
/// After a time out of touch, this lets the watches start again and bring any abort that was missed.
const RESYNC_DELAY: Duration = Duration::from_secs(3);
/// After so long with no leader, nobody can be assumed to be expecting faults.
pub const LONG_LEADER_GAP: Duration = Duration::from_secs(30);

pub struct Leadership {
    leases: Api<Lease>,
    pods: Api<Pod>,
    name: String,
    pod: String,
    /// From when until when this replica may act.
    may_act: Mutex<Option<(Instant, Instant)>>,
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
        self.may_act.lock().is_some_and(|(from, until)| (from..until).contains(&Instant::now()))
    }

    /// The latest that this replica has ended.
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
        let mut labelled = None;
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
            if labelled != Some(own_term.is_some()) {
                let label = Patch::Merge(json!({"metadata": {"labels": {LEADER_LABEL: own_term.map(|_| "true")}}}));
                let patched = timeout(RETRY_PERIOD, self.pods.patch(&self.pod, &Default::default(), &label)).await;
                labelled = matches!(patched, Ok(Ok(_))).then_some(own_term.is_some());
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) {
        if self.may_act.lock().take().is_some()
            && let Ok(mut lease) = self.leases.get(&self.name).await
            && lease.spec.get_or_insert_default().holder_identity.take_if(|holder| *holder == self.pod).is_some()
        {
            drop(self.leases.replace(&self.name, &Default::default(), &lease).await);
        }
    }

    fn extend(&self, asked_at: Instant) {
        let mut may_act = self.may_act.lock();
        let now = Instant::now();
        let unbroken = may_act.filter(|(_, until)| now < *until).map(|(from, _)| from);
        let from = unbroken.unwrap_or(if may_act.is_some() { now + RESYNC_DELAY } else { now });
        *may_act = Some((from, asked_at + RENEW_DEADLINE));
        if unbroken.is_none() {
            tracing::info!("leading");
            self.acquired.send_replace(true);
        }
    }

    /// The number of our term, or None if the lead is another's. `observed` is the last renewal, and when it was first seen.
    async fn try_acquire_or_renew(
        &self,
        observed: &mut Option<(LeaseSpec, Instant)>,
        own_term: Option<i32>,
    ) -> kube::Result<Option<i32>> {
        let stored = self.leases.get_opt(&self.name).await?;
        let spec = stored.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        observed.take_if(|(last, _)| *last != spec);
        let silent_for = observed.get_or_insert((spec.clone(), Instant::now())).1.elapsed();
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

fn term_to_take(lease: &LeaseSpec, pod: &str, own_term: Option<i32>, silent_for: Duration) -> Option<i32> {
    let holder = lease.holder_identity.as_deref().filter(|holder| !holder.is_empty());
    match (own_term, lease.lease_transitions) {
        (Some(own), stored) => {
            (holder.is_none_or(|holder| holder == pod) && stored.is_none_or(|stored| stored == own)).then_some(own)
        }
        // Someone deleted the Lease, or there has been none. A leader that is alive gets the time to write it again.
        (None, None) => (silent_for >= RETRY_PERIOD * 2).then_some(0),
        (None, Some(stored)) => {
            (holder.is_none_or(|holder| holder == pod) || silent_for > LEASE_DURATION).then_some(stored.wrapping_add(1))
        }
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
