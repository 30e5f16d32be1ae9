//! Sessions and credentials that a fault rejects until its stage ends.

use mcpfault_faults::Rejection;
use mcpfault_protocol::{digest::Digest, link::Fact};

use super::Flow;
use crate::{
    action::ChannelId,
    armed::ArmedFault,
    call::{ActiveCall, faults::FaultHit},
};

impl Flow<'_> {
    /// Bans the caller's session or credential, if the fault that has just fired does that.
    pub(super) fn start_ban(&mut self, call: &ActiveCall, hit: &FaultHit) {
        let Some(ban) = hit.fault().ban(&call.request.client) else { return };
        let Some(stage) = self.run.stage.as_mut().filter(|stage| Some(stage.id) == call.stage) else { return };
        let name = stage.ban_key(&hit.armed, &ban);
        let is_new = stage.ban(name);
        if !is_new || !ban.is_a_credential {
            return;
        }
        let run = &self.run.context;
        let caller = stage.caller_ban_key(&hit.armed, run.caller(&call.request, run.plan.key));
        stage.ban(caller);
        self.shared.share_fact(Fact::Banned { stage: stage.id.index, credential: name, caller });
    }

    pub(super) fn learn_of_ban(&mut self, index: usize, credential: Digest, caller: Digest) {
        if let Some(stage) = self.run.stage.as_mut().filter(|stage| stage.id.index == index) {
            stage.ban(credential);
            stage.ban(caller);
        }
    }

    /// Whether this fault would ban the credential that a caller has got in place of one that it banned.
    pub(super) fn is_renewed(&self, call: &ActiveCall, armed: &ArmedFault) -> bool {
        let Some(stage) = self.run.faulting_stage().filter(|stage| stage.has_bans()) else { return false };
        let run = &self.run.context;
        armed.fault().ban(&call.request.client).is_some_and(|ban| ban.is_a_credential)
            && stage.has_banned(stage.caller_ban_key(armed, run.caller(&call.request, run.plan.key)))
    }

    /// How to reject a request that has no call in it, if its client is banned.
    pub(super) fn ban_on(&self, channel: ChannelId) -> Option<Rejection> {
        let stage = self.run.faulting_stage().filter(|stage| stage.has_bans())?;
        stage.ban_on(&self.shared.channels.get(&channel)?.client).map(|(_, rejection)| rejection)
    }
}
