//! The messages of one request, until it is decided which of them the server gets. All but a batch have just one.

use mcpfault_wire::envelope::Text;

use super::{
    ActiveCall,
    phase::{SentCall, StoppedCall},
};
use crate::action::{CallId, ChannelId};

pub struct PendingRequest {
    pub channel: ChannelId,
    /// Where the replies go, if not on the request's own channel.
    pub replies_on: Option<ChannelId>,
    pub is_batch: bool,
    pub members: Vec<RequestMember>,
    /// Whether a member's text is no longer what the client sent.
    pub is_rewritten: bool,
    pub subscribes: bool,
    pub introduces: bool,
    /// Whether every call has its faults, and so has gone on to the guard.
    pub faults_are_chosen: bool,
}

pub struct RequestMember {
    /// As the server would get it.
    pub text: Text,
    pub state: MemberState,
}

/// How far one message of a request has got.
pub enum MemberState {
    /// It is no call, and only relayed.
    Relayed,
    /// The call waits in the run's `calls`, until `rejoin` brings it back here.
    Waiting(CallId),
    /// It has its faults, and the guard has yet to see it.
    FaultsChosen(Box<ActiveCall>),
    ToServer(SentCall),
    /// A fault or the guard answers it in the server's place.
    Stopped(StoppedCall),
}

impl PendingRequest {
    pub fn is_waiting(&self) -> bool {
        self.members.iter().any(|member| matches!(member.state, MemberState::Waiting(_)))
    }

    pub fn with_faults_chosen(&mut self) -> impl Iterator<Item = &mut Box<ActiveCall>> {
        self.members.iter_mut().filter_map(|member| match &mut member.state {
            MemberState::FaultsChosen(call) => Some(call),
            _ => None,
        })
    }

    /// The calls for which it has been decided whether the server gets them.
    pub fn decided(&self) -> impl Iterator<Item = &ActiveCall> + Clone {
        self.members.iter().filter_map(|member| match &member.state {
            MemberState::ToServer(SentCall { call, .. }) | MemberState::Stopped(StoppedCall { call, .. }) => {
                Some(&**call)
            }
            _ => None,
        })
    }
}
