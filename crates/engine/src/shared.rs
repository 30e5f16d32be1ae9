//! What all runs share: the time, the channels, and the actions that have yet to be carried out.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use mcpfault_protocol::{
    link::{Fact, Notice},
    time::Time,
};
use mcpfault_wire::{buffer::MemoryBudget, client::Client, envelope::Text, json};
use rustc_hash::FxHashMap;

use crate::{
    action::{CallId, ChannelId, ChannelStep, EngineAction, OwnMessage, OwnRequest},
    call::{ActiveCall, ReplyRoute},
    channel::{Channel, Resumption},
    client_names::ClientNames,
    context::copied::CopiedArguments,
    limits::ProxyLimits,
};

/// Starts the id of each request of ours, so that its reply is never taken for the client's or passed on to it.
pub const OWN_ID: &str = "\"mcpfault-own-";
/// How long the server has to answer a request of ours, other than a late commit.
pub const OWN_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

pub struct SharedState {
    pub now: Time,
    pub limits: ProxyLimits,
    /// The memory for replies.
    pub budget: Arc<MemoryBudget>,
    pub channels: FxHashMap<ChannelId, Channel>,
    pub client_names: ClientNames,
    pub copied_arguments: Arc<CopiedArguments>,
    pub actions: VecDeque<EngineAction>,
    pub rng: fastrand::Rng,
    /// Whether a guard has changed since the calls that wait on one last asked it.
    pub guards_changed: bool,
    /// Whether the proxy is about to stop, so that no write may be kept back.
    pub is_draining: bool,
    last_id: u64,
}

impl SharedState {
    pub fn new(limits: ProxyLimits, budget: Arc<MemoryBudget>, seed: u64) -> SharedState {
        SharedState {
            now: Time::default(),
            limits,
            budget,
            channels: FxHashMap::default(),
            client_names: ClientNames::default(),
            copied_arguments: Arc::default(),
            actions: VecDeque::new(),
            rng: fastrand::Rng::with_seed(seed),
            guards_changed: false,
            is_draining: false,
            last_id: 0,
        }
    }

    /// Never zero, which on the link means that no answer is wanted.
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn step(&mut self, channel: ChannelId, step: ChannelStep) {
        if self.channels.contains_key(&channel) {
            self.actions.push_back(EngineAction::Step(channel, step));
        }
    }

    /// Has the call's reply go by this route. False if the channel has closed.
    pub fn attach(&mut self, call: &mut ActiveCall, route: ReplyRoute, expects: Option<Text>) -> bool {
        let Some(channel) = self.channels.get_mut(&route.channel) else {
            if let Some(came_on) = route.came_on {
                self.step(came_on, ChannelStep::Release);
            }
            return false;
        };
        channel.attach(call.id, expects);
        if let Some(came_on) = route.came_on.and_then(|came_on| self.channels.get_mut(&came_on)) {
            came_on.answered_elsewhere.push(call.id);
        }
        call.route = route;
        true
    }

    pub fn detach(&mut self, call: &mut ActiveCall) {
        if let Some(channel) = self.channels.get_mut(&call.route.channel) {
            channel.detach(call.id);
        }
        let Some(id) = call.route.came_on.take() else { return };
        let Some(came_on) = self.channels.get_mut(&id) else { return };
        came_on.answered_elsewhere.retain(|answered_elsewhere| *answered_elsewhere != call.id);
        if came_on.answered_elsewhere.is_empty() {
            self.step(id, ChannelStep::Release);
        }
    }

    /// Remembers the name in the `initialize` that came on this channel, if one did.
    pub fn remember_name(&mut self, channel: ChannelId, new_session: Option<&str>) {
        let Some(channel) = self.channels.get_mut(&channel) else { return };
        if let Some(name) = channel.introduces.take() {
            self.client_names.remember(&channel.client, new_session, name);
        }
    }

    /// A channel that has closed cannot be resumed.
    pub fn resumption_of(&self, channel: ChannelId) -> Resumption {
        self.channels.get(&channel).map_or(Resumption::Impossible, |channel| channel.resumption)
    }

    pub fn notify(&mut self, notice: Notice) {
        self.actions.push_back(EngineAction::Notify(notice));
    }

    /// Shares a fact with the other pods, with no wait for their answer.
    pub fn share_fact(&mut self, fact: Fact) {
        self.notify(Notice::Share { id: 0, fact });
    }

    pub fn send(&mut self, id: CallId, client: &Arc<Client>, message: OwnMessage, timeout: Duration) {
        let request = OwnRequest { id, client: client.clone(), message, timeout, waits_for_server: false };
        self.actions.push_back(EngineAction::Send(request));
    }

    /// Sends the server a client's request under an id of our own.
    pub fn send_call(&mut self, id: CallId, client: &Arc<Client>, request: &str, timeout: Duration) {
        let message = self.under_own_id(request);
        self.send(id, client, message, timeout);
    }

    /// The same for a write that the client has been kept from making.
    pub fn send_kept_write(&mut self, id: CallId, client: &Arc<Client>, request: &str, timeout: Duration) {
        let message = self.under_own_id(request);
        let request = OwnRequest { id, client: client.clone(), message, timeout, waits_for_server: true };
        self.actions.push_back(EngineAction::Send(request));
    }

    fn under_own_id(&mut self, request: &str) -> OwnMessage {
        let reply_id = format!("{OWN_ID}{:016x}\"", self.rng.u64(..));
        OwnMessage::Call { text: json::set(request, "id", &reply_id), reply_id }
    }
}
