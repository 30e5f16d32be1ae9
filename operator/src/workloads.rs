//! Names the workload behind the address that a call came from.

use std::{net::IpAddr, time::Duration};

use hashlink::LruCache;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use mcpfault_crds::workload::name_of;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

const MAX_ADDRESSES: usize = 10_000;
/// Addresses pass from pod to pod.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// A new pod makes calls before the kubelet has reported its address, so an unknown address is waited for.
const NEW_POD_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_TIMED_OUT_WAITS: usize = 3;
const ASK_EVERY: Duration = Duration::from_millis(250);

pub struct WorkloadNames {
    pods: Vec<Api<Pod>>,
    cached: Mutex<LruCache<IpAddr, (Option<String>, Instant)>>,
    /// When the last few waits came to nothing. Many callers from outside the cluster must not hold up every batch.
    timed_out_waits: Mutex<Vec<Instant>>,
}

impl WorkloadNames {
    pub fn new(pods: Vec<Api<Pod>>) -> WorkloadNames {
        WorkloadNames { pods, cached: Mutex::new(LruCache::new(MAX_ADDRESSES)), timed_out_waits: Mutex::default() }
    }

    pub async fn name_at(&self, address: IpAddr) -> Option<String> {
        let cached = self.cached.lock().get(&address).cloned();
        if let Some((name, since)) = &cached
            && since.elapsed() < FRESH_FOR
        {
            return name.clone();
        }
        self.timed_out_waits.lock().retain(|at| at.elapsed() < FRESH_FOR);
        let should_wait = cached.is_none() && self.timed_out_waits.lock().len() < MAX_TIMED_OUT_WAITS;
        let time_limit = if should_wait { NEW_POD_TIMEOUT } else { ASK_EVERY };
        let found = timeout(time_limit, self.look_up(address, should_wait)).await;
        if should_wait && found.is_err() {
            self.timed_out_waits.lock().push(Instant::now());
        }
        // A pod that has just gone still gets the name that its earlier calls had.
        let earlier_name = cached.and_then(|(name, _)| name);
        let name = found.unwrap_or(None).or(earlier_name);
        self.cached.lock().insert(address, (name.clone(), Instant::now()));
        name
    }

    async fn look_up(&self, address: IpAddr, should_wait: bool) -> Option<String> {
        if address.is_loopback() {
            return None;
        }
        let at_address = ListParams::default().fields(&format!("status.podIP={address}")).match_any();
        loop {
            let lists =
                futures::future::try_join_all(self.pods.iter().map(|pods| pods.list(&at_address))).await.ok()?;
            // A pod that has ended keeps its address in its status, where a newer one may have it too.
            if let Some(pod) = lists.into_iter().flatten().max_by_key(ResourceExt::creation_timestamp) {
                let has_own_address = pod.spec.as_ref().is_some_and(|spec| spec.host_network != Some(true));
                return if has_own_address { Some(name_of(&pod)) } else { None };
            }
            if !should_wait {
                return None;
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }
}
