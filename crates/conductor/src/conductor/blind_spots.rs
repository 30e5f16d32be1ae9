//! Tells the analysis of traffic that no sidecar could see, so that no check passes for lack of evidence.

use mcpfault_analysis::{BlindSpot, Blindness};
use mcpfault_protocol::{
    link::{BypassingCaller, Redirect, RedirectStatus, TurnedAwayReason},
    time::Time,
};

use super::{Conductor, SidecarId, SidecarState};

impl Conductor {
    /// Says that a selected pod is serving without a working sidecar just now.
    pub fn note_unattached_pod(&mut self, now: Time) {
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.wait_for_a_pod(now);
        } else if !self.has_ended() {
            self.abort_monitor.extend_pod_gap(now);
            self.analysis.add_blind_spot(BlindSpot {
                why: Blindness::UnattachedPod,
                source: None,
                from: now,
                until: now,
            });
        }
    }

    /// Says that calls can reach a server past its sidecar just now.
    pub fn note_bypass(&mut self, now: Time) {
        if self.stage_index().is_some() {
            self.analysis.bypasses_mut().is_anonymous = true;
        }
        self.analysis.add_blind_spot(BlindSpot {
            why: Blindness::BypassingConnection,
            source: None,
            from: now,
            until: now,
        });
    }

    /// Notes the traffic that a sidecar could not see between these times. `earlier` is what it had said before.
    pub(super) fn note_unseen_traffic(&mut self, id: SidecarId, earlier: &RedirectStatus, from: Time, until: Time) {
        let Some(SidecarState { redirect_status, origin, .. }) = self.sidecars.get(&id) else { return };
        // What a sidecar had counted before a takeover is in the stored totals.
        let is_catching_up = self.is_catching_up();
        let increase = |total: u64, before: Option<&u64>| {
            if is_catching_up { 0 } else { total.saturating_sub(before.copied().unwrap_or(0)) }
        };
        for (reason, total) in &redirect_status.unread {
            self.analysis.count_unread(*reason, increase(*total, earlier.unread.get(reason)));
        }
        self.analysis.count_unguarded(increase(redirect_status.unguarded, Some(&earlier.unguarded)));
        let unseen = [
            (Blindness::BypassingConnection, &redirect_status.bypassing_sources),
            (Blindness::UnreadTraffic, &redirect_status.unread_sources),
        ];
        for (why, sources) in unseen {
            for source in sources {
                self.analysis.add_blind_spot(BlindSpot { why, source: Some(*source), from, until });
            }
        }
        if !self.has_started() {
            return;
        }
        for (why, total) in &redirect_status.turned_away {
            let connections = increase(*total, earlier.turned_away.get(why));
            if connections > 0 {
                self.analysis.count_turned_away(*why, connections, from, until);
            }
        }
        // While a server is not listening its connections go direct, and nobody counts those that it refuses.
        let serves =
            |other: &SidecarState| other.is_recording && other.origin.server == origin.server && other.sees_calls();
        if redirect_status.redirect == Redirect::ServerNotListening && !self.sidecars.values().any(serves) {
            self.analysis.count_turned_away(TurnedAwayReason::ServerDown, 0, from, until);
        }
    }

    /// Notes who has bypassed a sidecar, and the connections that it has cut. `earlier` is what it had said before.
    pub(super) fn note_bypasses(&mut self, id: SidecarId, earlier: &RedirectStatus) {
        let Some(SidecarState { redirect_status: status, .. }) = self.sidecars.get(&id) else {
            return;
        };
        if !self.has_started() {
            return;
        }
        let bypasses = self.analysis.bypasses_mut();
        // What a sidecar had counted before a takeover is in the stored totals.
        if self.catch_up.is_none() {
            bypasses.cut_connections += status.cut_connections.saturating_sub(earlier.cut_connections);
        }
        let is_new =
            |caller: &&BypassingCaller| earlier.bypassing_callers.iter().all(|known| known.address != caller.address);
        for caller in status.bypassing_callers.iter().filter(is_new) {
            bypasses.add_caller(caller.workload.clone().unwrap_or_else(|| caller.address.to_string()));
        }
    }
}
