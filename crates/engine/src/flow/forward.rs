//! Tells the transport what the server gets of a request, and leaves each of its calls waiting for a reply.

use mcpfault_faults::FaultRole;

use super::{Flow, NoReply};
use crate::{
    action::{ChannelStep, ForwardedBody, ResponseHandling},
    call::{
        ReplyRoute,
        pending::{MemberState, PendingRequest, RequestMember},
        phase::{CallPhase, SentCall, StatusLine, StoppedCall},
    },
    channel::Resumption,
    run::waiting::NO_DEADLINE,
};

impl Flow<'_> {
    pub(super) fn forward(&mut self, pending: PendingRequest) {
        let id = pending.channel;
        let has_no_call = pending.decided().next().is_none();
        if has_no_call && let Some(rejection) = self.ban_on(id) {
            return self.shared.step(id, ChannelStep::Reject(rejection));
        }
        let is_broken = pending.decided().any(|call| call.has_role(|role| role.breaks() && !role.runs_tool()));
        let route = match pending.replies_on {
            Some(stream) if !is_broken => ReplyRoute { channel: stream, came_on: Some(id) },
            _ => ReplyRoute { channel: id, came_on: None },
        };
        let forwarded = if is_broken { ForwardedBody::Nothing } else { body_for_server(&pending) };
        self.shared.step(id, ChannelStep::Forward(forwarded, handling(&pending, route)));
        if pending.replies_on.is_some() {
            self.shared.remember_name(id, None);
        }
        for member in pending.members {
            match member.state {
                MemberState::ToServer(sent) if is_broken => self.end_without_reply(sent, NoReply::BrokenOff),
                MemberState::ToServer(sent) => self.await_server(sent, route),
                MemberState::Stopped(stopped) => self.await_transport(stopped, route),
                MemberState::Relayed | MemberState::Waiting(_) | MemberState::FaultsChosen(_) => {}
            }
        }
    }

    fn await_server(&mut self, mut sent: SentCall, route: ReplyRoute) {
        sent.call.answer.executed = true;
        let expects = Some(sent.reply_id.clone());
        if self.shared.attach(&mut sent.call, route, expects) {
            self.run.calls.put(sent.call.id, CallPhase::AwaitingServer(sent), NO_DEADLINE);
        } else {
            self.abandon(CallPhase::AwaitingServer(sent), Resumption::Impossible);
        }
    }

    fn await_transport(&mut self, mut stopped: StoppedCall, route: ReplyRoute) {
        // The request that it came in has no part in a reply of ours on another channel.
        if !self.shared.attach(&mut stopped.call, ReplyRoute { came_on: None, ..route }, None) {
            self.abandon(CallPhase::AwaitingTransport(stopped), Resumption::Impossible);
        } else if route.came_on.is_some() {
            self.take_reply_for_faults(SentCall::new(stopped.call), stopped.reply, StatusLine::GoneOut);
        } else {
            self.run.calls.put(stopped.call.id, CallPhase::AwaitingTransport(stopped), NO_DEADLINE);
        }
    }
}

fn body_for_server(pending: &PendingRequest) -> ForwardedBody {
    let is_stopped = |member: &RequestMember| matches!(member.state, MemberState::Stopped(_));
    if !pending.is_rewritten && !pending.members.iter().any(is_stopped) {
        return ForwardedBody::AsItCame;
    }
    let going = pending.members.iter().filter(|member| !is_stopped(member));
    let texts: Vec<&str> = going.map(|member| member.text.as_str()).collect();
    match texts[..] {
        [] => ForwardedBody::Nothing,
        [only] if !pending.is_batch => ForwardedBody::Instead(only.into()),
        _ => ForwardedBody::Instead(format!("[{}]", texts.join(","))),
    }
}

fn handling(pending: &PendingRequest, route: ReplyRoute) -> ResponseHandling {
    let mut handling = ResponseHandling {
        subscribes: pending.subscribes,
        introduces: pending.introduces,
        ..ResponseHandling::default()
    };
    for member in &pending.members {
        match &member.state {
            MemberState::ToServer(sent) => {
                let keeps_head_back = |role| match role {
                    FaultRole::Withholds { keeps_talking, .. } => !pending.is_batch && !keeps_talking,
                    FaultRole::Breaks { by_status, .. } => pending.is_batch || by_status,
                    _ => false,
                };
                handling.expects_replies = true;
                handling.may_change |= !sent.call.is_plain();
                handling.keeps_head_back |= sent.call.has_role(keeps_head_back);
                handling.awaits_status |= route.came_on.is_some() && sent.call.has_role(FaultRole::breaks);
            }
            MemberState::Stopped(_) => handling.may_change = true,
            MemberState::Relayed | MemberState::Waiting(_) | MemberState::FaultsChosen(_) => {}
        }
    }
    if handling.may_change {
        let any = |test: fn(FaultRole) -> bool| pending.decided().any(|call| call.has_role(test));
        // One JSON body would make a whole batch wait for the call that is held.
        let goes_in_parts = any(FaultRole::keeps_talking) || (pending.is_batch && any(FaultRole::holds));
        handling.needs_stream = goes_in_parts && !any(FaultRole::breaks);
    }
    handling
}
