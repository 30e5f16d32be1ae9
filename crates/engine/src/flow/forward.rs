//! Tells the transport what the server gets of a request, and leaves each of its calls waiting for a reply.

use mcpfault_faults::Role;

use super::{Flow, NoReply};
use crate::{
    action::{Forwarded, Handling, Step},
    call::{
        Route,
        admission::{Admission, Member, Standing},
        phase::{Phase, Sent, StatusLine, Stopped},
    },
    channel::Resumption,
    run::waiting::NO_DEADLINE,
};

impl Flow<'_> {
    pub(super) fn forward(&mut self, admission: Admission) {
        let id = admission.channel;
        let has_no_call = admission.decided().next().is_none();
        if has_no_call && let Some(rejection) = self.ban_on(id) {
            return self.shared.step(id, Step::Reject(rejection));
        }
        let is_broken = admission.decided().any(|call| call.has_role(|role| role.breaks() && !role.runs_tool()));
        let route = match admission.replies_on {
            Some(stream) if !is_broken => Route { channel: stream, came_on: Some(id) },
            _ => Route { channel: id, came_on: None },
        };
        let forwarded = if is_broken { Forwarded::Nothing } else { body_for_server(&admission) };
        self.shared.step(id, Step::Forward(forwarded, handling(&admission, route)));
        if admission.replies_on.is_some() {
            self.shared.remember_name(id, None);
        }
        for member in admission.members {
            match member.standing {
                Standing::Goes(sent) if is_broken => self.end_without_reply(sent, NoReply::BrokenOff),
                Standing::Goes(sent) => self.await_server(sent, route),
                Standing::Stopped(stopped) => self.await_turn(stopped, route),
                Standing::Relayed | Standing::Waiting(_) | Standing::Chosen(_) => {}
            }
        }
    }

    fn await_server(&mut self, mut sent: Sent, route: Route) {
        sent.call.answer.executed = true;
        let expects = Some(sent.reply_id.clone());
        if self.shared.attach(&mut sent.call, route, expects) {
            self.run.calls.put(sent.call.id, Phase::AwaitingServer(sent), NO_DEADLINE);
        } else {
            self.abandon(Phase::AwaitingServer(sent), Resumption::Impossible);
        }
    }

    fn await_turn(&mut self, mut stopped: Stopped, route: Route) {
        // The request that it came in has no part in a reply of ours on another channel.
        if !self.shared.attach(&mut stopped.call, Route { came_on: None, ..route }, None) {
            self.abandon(Phase::AwaitingTurn(stopped), Resumption::Impossible);
        } else if route.came_on.is_some() {
            self.settle(Sent::new(stopped.call), stopped.reply, StatusLine::GoneOut);
        } else {
            self.run.calls.put(stopped.call.id, Phase::AwaitingTurn(stopped), NO_DEADLINE);
        }
    }
}

fn body_for_server(admission: &Admission) -> Forwarded {
    let is_stopped = |member: &Member| matches!(member.standing, Standing::Stopped(_));
    if !admission.is_rewritten && !admission.members.iter().any(is_stopped) {
        return Forwarded::AsItCame;
    }
    let going = admission.members.iter().filter(|member| !is_stopped(member));
    let texts: Vec<&str> = going.map(|member| member.text.as_str()).collect();
    match texts[..] {
        [] => Forwarded::Nothing,
        [only] if !admission.is_batch => Forwarded::Instead(only.into()),
        _ => Forwarded::Instead(format!("[{}]", texts.join(","))),
    }
}

fn handling(admission: &Admission, route: Route) -> Handling {
    let mut handling =
        Handling { subscribes: admission.subscribes, introduces: admission.introduces, ..Handling::default() };
    for member in &admission.members {
        match &member.standing {
            Standing::Goes(sent) => {
                let keeps_head_back = |role| match role {
                    Role::Withholds { keeps_talking, .. } => !admission.is_batch && !keeps_talking,
                    Role::Breaks { by_status, .. } => admission.is_batch || by_status,
                    _ => false,
                };
                handling.expects_replies = true;
                handling.may_change |= !sent.call.is_plain();
                handling.keeps_head_back |= sent.call.has_role(keeps_head_back);
                handling.awaits_status |= route.came_on.is_some() && sent.call.has_role(Role::breaks);
            }
            Standing::Stopped(_) => handling.may_change = true,
            Standing::Relayed | Standing::Waiting(_) | Standing::Chosen(_) => {}
        }
    }
    if handling.may_change {
        let any = |test: fn(Role) -> bool| admission.decided().any(|call| call.has_role(test));
        // One JSON body would make a whole batch wait for the call that is held.
        let goes_in_parts = any(Role::keeps_talking) || (admission.is_batch && any(Role::holds));
        handling.needs_stream = goes_in_parts && !any(Role::breaks);
    }
    handling
}
