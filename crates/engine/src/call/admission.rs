//! The messages of one request, until it is decided which of them the server gets. All but a batch have just one.

use mcpfault_wire::envelope::Text;

use super::{
    Call,
    phase::{Sent, Stopped},
};
use crate::action::{CallId, ChannelId};

pub struct Admission {
    pub channel: ChannelId,
    /// Where the replies go, if not on the request's own channel.
    pub replies_on: Option<ChannelId>,
    pub is_batch: bool,
    pub members: Vec<Member>,
    /// Whether a member's text is no longer what the client sent.
    pub is_rewritten: bool,
    pub subscribes: bool,
    pub introduces: bool,
    /// Whether every call has its faults, and so has gone on to the guard.
    pub has_faults: bool,
}

pub struct Member {
    /// As the server would get it.
    pub text: Text,
    pub standing: Standing,
}

/// How far one message of a request has got.
pub enum Standing {
    /// It is no call, and only relayed.
    Relayed,
    /// The call waits in the run's `calls`, until `rejoin` brings it back here.
    Waiting(CallId),
    /// It has its faults, and the guard has yet to see it.
    Chosen(Box<Call>),
    Goes(Sent),
    /// A fault or the guard answers it in the server's place.
    Stopped(Stopped),
}

impl Admission {
    pub fn is_waiting(&self) -> bool {
        self.members.iter().any(|member| matches!(member.standing, Standing::Waiting(_)))
    }

    pub fn chosen(&mut self) -> impl Iterator<Item = &mut Box<Call>> {
        self.members.iter_mut().filter_map(|member| match &mut member.standing {
            Standing::Chosen(call) => Some(call),
            _ => None,
        })
    }

    /// The calls for which it has been decided whether the server gets them.
    pub fn decided(&self) -> impl Iterator<Item = &Call> + Clone {
        self.members.iter().filter_map(|member| match &member.standing {
            Standing::Goes(Sent { call, .. }) | Standing::Stopped(Stopped { call, .. }) => Some(&**call),
            _ => None,
        })
    }
}
