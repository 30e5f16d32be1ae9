//! Drives one engine as a transport and a conductor would, and keeps all that it asks for.

use std::{collections::HashMap, sync::Arc, time::Duration};

use mcpfault_crds::experiment::Experiment;
use mcpfault_engine::*;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::{Grant, Lease, Notice, Order, Plan},
    record::{Answer, Outcome, Remark},
    time::Time,
};
use mcpfault_wire::{
    buffer::MemoryBudget,
    client::Client,
    envelope::{self, Text},
};
use serde_json::{Value, json};

pub struct Pod {
    pub engine: Engine,
    pub now: Time,
    pub budget: Arc<MemoryBudget>,
    /// What the next request is sent with.
    pub headers: Vec<(&'static str, &'static str)>,
    pub steps: HashMap<ChannelId, Vec<ChannelStep>>,
    pub sent: Vec<OwnRequest>,
    pub notices: Vec<Notice>,
    pub began: Vec<CallId>,
    pub answers: Vec<(CallId, Arc<Answer>)>,
    /// What the recorder would be given.
    pub run: Option<Arc<RunContext>>,
    pub recorder_events: Vec<(Time, RecorderEvent)>,
    pub keeps_recorder_events: bool,
    pub is_recording: bool,
    pub is_gone: bool,
}

/// What has been decided of a request.
#[derive(Debug, PartialEq)]
pub enum Routing {
    Undecided,
    Forwarded,
    Stopped,
}

/// Its first stage has these faults, and its second none. `pay` writes, and `lookup` only reads.
pub fn plan(run: &str, faults: &Value) -> Order {
    let spec = json!({
        "targets": [{"selector": {"matchLabels": {"a": "b"}}}],
        "tools": [{"name": "pay", "writes": true}, {"name": "lookup", "writes": false}],
        "checks": [{"noRepeatedSideEffect": {}}, {"recovery": {}}],
        "stages": [{"duration": "1h", "faults": faults}, {"duration": "1h"}],
    });
    let experiment = Experiment::new("test", "default", &serde_json::from_value(spec).unwrap(), 1).unwrap();
    let key = HashKey::from_seed(2);
    Order::Plan(Box::new(Plan {
        run: run.into(),
        experiment,
        key,
        server: "s".into(),
        protocol: Default::default(),
        pod: None,
        callers: Vec::new(),
    }))
}

pub fn call(id: u32, tool: &str, invoice: u32) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": {"invoice_id": invoice}}})
}

pub fn done(id: u32) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": "done"}]}})
}

impl Pod {
    pub fn new(faults: Value) -> Pod {
        Pod::with_limits(ProxyLimits::USUAL, faults, 1)
    }

    pub fn with_limits(limits: ProxyLimits, faults: Value, seed: u64) -> Pod {
        let budget = MemoryBudget::new(limits.buffer_bytes, limits.message_bytes).for_replies();
        let mut pod = Pod {
            engine: Engine::new(limits, budget.clone(), seed),
            now: Time(1_800_000_000_000_000),
            budget,
            headers: Vec::new(),
            steps: HashMap::new(),
            sent: Vec::new(),
            notices: Vec::new(),
            began: Vec::new(),
            answers: Vec::new(),
            run: None,
            recorder_events: Vec::new(),
            keeps_recorder_events: false,
            is_recording: false,
            is_gone: false,
        };
        pod.obey(plan("first", &faults));
        pod.lease(0, 3_600_000, 7_200_000);
        pod
    }

    pub fn drive<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        self.engine.advance(self.now);
        let outcome = act(&mut self.engine);
        while let Some(action) = self.engine.next_action() {
            match action {
                EngineAction::Step(channel, step) => self.steps.entry(channel).or_default().push(step),
                EngineAction::Send(request) => self.sent.push(request),
                EngineAction::Notify(notice) => self.notices.push(notice),
                EngineAction::RunStarted(_, run) => {
                    self.run = Some(run);
                    self.is_recording = true;
                    self.is_gone = false;
                }
                EngineAction::Record(_, at, event) => {
                    match &event {
                        RecorderEvent::Began { id, .. } => self.began.push(*id),
                        RecorderEvent::Answered { id, answer, .. } => self.answers.push((*id, answer.clone())),
                        RecorderEvent::Amended { .. }
                        | RecorderEvent::ModelBegan { .. }
                        | RecorderEvent::ModelAnswered { .. } => {}
                    }
                    // They hold replies, whose memory some tests count.
                    if self.keeps_recorder_events {
                        self.recorder_events.push((at, event));
                    }
                }
                EngineAction::RecordingDone(_) => self.is_recording = false,
                EngineAction::RunGone(_) => self.is_gone = true,
            }
        }
        outcome
    }

    pub fn obey(&mut self, order: Order) {
        self.drive(|engine| engine.obey(order));
    }

    pub fn lease(&mut self, stage: usize, faults_ms: u64, expires_ms: u64) {
        let after = |millis| self.now + Duration::from_millis(millis);
        let (faults_end, expires) = (after(faults_ms), after(expires_ms));
        self.obey(Order::Lease(Lease { stage: Some(stage), faults_end, expires, ..Lease::default() }));
    }

    /// The engine is given the time only at the deadlines that it names, so one that it forgets shows.
    pub fn wait(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while let Some(deadline) = self.engine.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            self.drive(|_| {});
            assert!(self.engine.next_deadline().is_none_or(|next| next > self.now), "a deadline was not dealt with");
        }
        self.now = end;
    }

    pub fn client(&self) -> Arc<Client> {
        let headers = self.headers.iter().map(|(name, value)| (*name, value.as_bytes())).collect();
        Arc::new(Client::new([10, 0, 0, 1].into(), "/mcp".into(), headers, Arc::new(())))
    }

    pub fn post(&mut self, body: Value) -> ChannelId {
        self.post_for(None, body).unwrap()
    }

    pub fn post_for(&mut self, replies_on: Option<ChannelId>, body: Value) -> Option<ChannelId> {
        let (client, body) = (self.client(), Text::from(body.to_string()));
        let (messages, is_batch) = envelope::messages(&body).unwrap();
        self.drive(|engine| {
            engine.client_sent(&Submission { client: &client, body: &body, messages: &messages, is_batch, replies_on })
        })
    }

    pub fn listen(&mut self, is_resumed: bool) -> ChannelId {
        let client = self.client();
        self.drive(|engine| engine.open_stream(client, is_resumed))
    }

    pub fn reply(&mut self, channel: ChannelId, message: Value) -> MessageDisposition {
        let body = Text::of(self.budget.copy(message.to_string().as_bytes()).unwrap()).unwrap();
        let (messages, _) = envelope::messages(&body).unwrap();
        self.drive(|engine| engine.server_sent(channel, &body, &messages[0], EditScope::Status))
    }

    pub fn leave(&mut self, channel: ChannelId) {
        self.drive(|engine| engine.close_channel(channel));
    }

    /// A payment that the server carries out, once the other pods know of it.
    pub fn pay(&mut self, id: u32, invoice: u32) -> ChannelId {
        let channel = self.post(call(id, "pay", invoice));
        self.grant_all();
        assert_eq!(self.routing(channel), Routing::Forwarded);
        self.reply(channel, done(id));
        self.peers_answer(true);
        channel
    }

    pub fn grant_all(&mut self) {
        for notice in self.notices.extract_if(.., |notice| matches!(notice, Notice::Claim { .. })).collect::<Vec<_>>() {
            let Notice::Claim { id, claim } = notice else { continue };
            self.obey(Order::Grant {
                id,
                grants: vec![Grant::Hit { draw: Digest(1), failure: None }; claim.faults.len()],
            });
        }
    }

    pub fn peers_answer(&mut self, have_room: bool) {
        for notice in
            self.notices.extract_if(.., |notice| matches!(notice, Notice::Share { id: 1.., .. })).collect::<Vec<_>>()
        {
            let Notice::Share { id, .. } = notice else { continue };
            self.obey(Order::ShareAnswered { id, no_room: !have_room });
        }
    }

    /// The server answers the oldest request of the engine's own.
    pub fn answer_own_request(&mut self) {
        let id = self.sent.remove(0).id;
        self.drive(|engine| engine.own_request_ended(id, OwnOutcome::Reply(done(0).to_string().into())));
    }

    pub fn routing(&self, channel: ChannelId) -> Routing {
        match self.steps.get(&channel).and_then(|steps| steps.first()) {
            None => Routing::Undecided,
            Some(ChannelStep::Forward(ForwardedBody::AsItCame | ForwardedBody::Instead(_), _)) => Routing::Forwarded,
            Some(_) => Routing::Stopped,
        }
    }

    pub fn deliveries(&self, channel: ChannelId) -> Vec<&Delivery> {
        let steps = self.steps.get(&channel).into_iter().flatten();
        steps
            .filter_map(|step| if let ChannelStep::Deliver(_, delivery) = step { Some(delivery) } else { None })
            .collect()
    }

    /// The message that the client has been given.
    pub fn shown(&self, channel: ChannelId) -> Option<Value> {
        match self.deliveries(channel).first()? {
            Delivery::Message { text, .. } => serde_json::from_str(text.as_str()).ok(),
            _ => None,
        }
    }

    /// What the engine answers to a call that the server does not get.
    pub fn own_reply(&mut self, channel: ChannelId) -> Option<Value> {
        assert_eq!(self.routing(channel), Routing::Stopped);
        self.drive(|engine| engine.answer_stopped_calls(channel, EditScope::Status));
        self.shown(channel)
    }

    pub fn is_refused(&mut self, channel: ChannelId) -> bool {
        self.own_reply(channel).is_some_and(|reply| reply.to_string().contains("Not sent"))
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        self.answers.iter().map(|(_, answer)| answer.outcome).collect()
    }

    pub fn remarks(&self) -> Vec<Remark> {
        self.answers.iter().flat_map(|(_, answer)| &answer.notes).map(|note| note.remark).collect()
    }
}
