//! What must hold whatever order events come in, on two pods in front of one server.

use std::collections::{HashMap, HashSet, VecDeque};

use mcpfault_engine::*;
use mcpfault_protocol::{
    digest::Digest,
    link::{Grant, Notice, Order},
    record::Remark,
};
use serde_json::{Value, json};

use crate::pod::{Pod, Routing, call, done};

const INVOICES: u32 = 3;

fn faults(rng: &mut fastrand::Rng) -> Value {
    let all = [
        json!({"timeout": {"afterExecution": true}}),
        json!({"timeout": {"max": "1s"}}),
        json!({"delay": {"duration": "700ms"}}),
        json!({"error": {"afterExecution": true}}),
        json!({"httpError": {"afterExecution": true}}),
        json!({"disconnect": {"afterExecution": true}}),
        json!({"lateCommit": {"after": "1s"}}),
    ];
    let mut faults = rng.choose_multiple(all, 3);
    rng.shuffle(&mut faults);
    for fault in &mut faults {
        fault["when"] = json!({"percent": 50});
    }
    faults.into()
}

struct OpenRequest {
    pod: usize,
    channel: ChannelId,
    id: u32,
    invoice: u32,
    /// Whether the server has it, or the engine has been asked for its own reply.
    is_acted_on: bool,
    is_with_server: bool,
}

struct Simulation {
    rng: fastrand::Rng,
    pods: [Pod; 2],
    /// To each pod, in the order in which the conductor sent them.
    orders: [VecDeque<Order>; 2],
    open: Vec<OpenRequest>,
    last_id: u32,
    /// The invoices that have been paid behind the agent's back: by a late commit, or with the reply in a fault's hands.
    hidden: HashSet<u32>,
    /// Those whose true reply the agent has had. It sends no more of them, though a retry may be on its way.
    settled: HashSet<u32>,
}

impl Simulation {
    fn new(seed: u64) -> Simulation {
        let mut rng = fastrand::Rng::with_seed(seed);
        let faults = faults(&mut rng);
        let pods = [1, 2].map(|seed| Pod::with_limits(ProxyLimits::USUAL, faults.clone(), seed));
        Simulation {
            rng,
            pods,
            orders: Default::default(),
            open: Vec::new(),
            last_id: 0,
            hidden: HashSet::new(),
            settled: HashSet::new(),
        }
    }

    fn one_event(&mut self) {
        let index = self.rng.usize(..2);
        let request = self.rng.choice(0..self.open.len());
        match (self.rng.u8(..20), request) {
            (0..=3, _) => self.agent_pays(index),
            (4..=8, _) => self.obey_next(index),
            (9..=12, Some(request)) => self.server_answers(request),
            (13, Some(request)) => {
                let OpenRequest { pod, channel, .. } = self.open.swap_remove(request);
                self.pods[pod].leave(channel);
            }
            (14, Some(request)) => {
                let OpenRequest { pod, id, .. } = self.open[request];
                let cancel = json!({"method": "notifications/cancelled", "params": {"requestId": id}});
                if let Some(channel) = self.pods[pod].post_for(None, cancel) {
                    self.pods[pod].leave(channel);
                }
            }
            (15..=16, _) if !self.pods[index].sent.is_empty() => self.pods[index].answer_own_request(),
            (17, _) if self.rng.u8(..4) == 0 => {
                let faults_ms = self.rng.u64(..3000);
                self.pods[index].lease(self.rng.usize(..2), faults_ms, 600_000);
            }
            _ => {
                let millis = self.rng.u64(..600);
                self.wait(millis);
            }
        }
        self.carry_out();
    }

    fn wait(&mut self, millis: u64) {
        for pod in &mut self.pods {
            pod.wait(millis);
        }
    }

    /// An agent retries only after a while. Each invoice has its pod, but for retries of a write that is over.
    fn agent_pays(&mut self, mut pod: usize) {
        let invoice = self.rng.u32(..INVOICES);
        if self.settled.contains(&invoice) {
            return;
        }
        self.wait(101);
        self.carry_out();
        // News takes time to reach the other pod, and no guard can act on what is still on its way.
        while self.orders.iter().flatten().any(|order| matches!(order, Order::Learn { .. })) {
            self.obey_next(0);
            self.obey_next(1);
        }
        pod = self.open.iter().find(|request| request.invoice == invoice).map_or(pod, |request| request.pod);
        self.last_id += 1;
        let channel = self.pods[pod].post(call(self.last_id, "pay", invoice));
        self.open.push(OpenRequest {
            pod,
            channel,
            id: self.last_id,
            invoice,
            is_acted_on: false,
            is_with_server: false,
        });
    }

    fn obey_next(&mut self, index: usize) {
        if let Some(order) = self.orders[index].pop_front() {
            self.pods[index].obey(order);
            self.carry_out();
        }
    }

    fn server_answers(&mut self, request: usize) {
        let request = &mut self.open[request];
        if std::mem::take(&mut request.is_with_server)
            && self.pods[request.pod].reply(request.channel, done(request.id)) == MessageDisposition::Passes
        {
            self.settled.insert(request.invoice);
        }
    }

    fn carry_out(&mut self) {
        for request in &mut self.open {
            let pod = &mut self.pods[request.pod];
            let routing = pod.routing(request.channel);
            if routing != Routing::Undecided && !request.is_acted_on {
                request.is_acted_on = true;
                let is_unknown = !self.settled.contains(&request.invoice);
                if routing == Routing::Stopped {
                    pod.own_reply(request.channel);
                } else {
                    assert!(!(is_unknown && self.hidden.contains(&request.invoice)), "a hidden write was sent again");
                    request.is_with_server = true;
                    if matches!(
                        pod.steps[&request.channel][0],
                        ChannelStep::Forward(_, ResponseHandling { may_change: true, .. })
                    ) {
                        self.hidden.insert(request.invoice);
                    }
                }
            }
            if pod.shown(request.channel) == Some(done(request.id)) {
                self.settled.insert(request.invoice);
            }
        }
        self.conduct(0);
        self.conduct(1);
    }

    fn conduct(&mut self, index: usize) {
        for request in &self.pods[index].sent {
            if let OwnMessage::Call { text, .. } = &request.message {
                let invoice = &serde_json::from_str::<Value>(text).unwrap()["params"]["arguments"]["invoice_id"];
                self.hidden.insert(invoice.as_u64().unwrap() as u32);
            }
        }
        for notice in std::mem::take(&mut self.pods[index].notices) {
            match notice {
                Notice::Claim { id, claim } => {
                    let hit = Grant::Hit { draw: Digest(id), failure: None };
                    let grants =
                        claim.faults.iter().map(|_| if self.rng.bool() { hit } else { Grant::Pass(Remark::NotDue) });
                    self.orders[index].push_back(Order::Grant { id, grants: grants.collect() });
                }
                Notice::Share { id, fact } => self.orders[1 - index].push_back(Order::Learn { id, fact }),
                Notice::Learned { id: id @ 1.., no_room } => {
                    self.orders[1 - index].push_back(Order::ShareAnswered { id, no_room })
                }
                _ => {}
            }
        }
    }

    /// The conductor falls silent, and the server answers all that it has.
    fn run_out(&mut self) {
        for pod in &mut self.pods {
            pod.lease(0, 0, 25_000);
        }
        for _ in 0..12 {
            self.carry_out();
            for request in 0..self.open.len() {
                self.server_answers(request);
            }
            for pod in &mut self.pods {
                while !pod.sent.is_empty() {
                    pod.answer_own_request();
                }
            }
            self.wait(2000);
        }
    }
}

#[test]
fn no_order_of_events_repeats_a_hidden_write_strands_a_call_or_loses_a_record() {
    let mut guarded = 0;
    for seed in 0..400 {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..80 {
            simulation.one_event();
        }
        simulation.run_out();
        for request in std::mem::take(&mut simulation.open) {
            let pod = &mut simulation.pods[request.pod];
            assert!(request.is_acted_on && pod.engine.is_settled(request.channel), "a call still waits");
            assert!(pod.deliveries(request.channel).len() <= 1);
            pod.leave(request.channel);
        }
        simulation.wait(180_000);
        for pod in &mut simulation.pods {
            let mut answers: HashMap<CallId, usize> = pod.began.iter().map(|id| (*id, 0)).collect();
            for (id, _) in &pod.answers {
                *answers.get_mut(id).unwrap() += 1;
            }
            assert!(answers.values().all(|count| *count == 1), "{answers:?}");
            assert!(
                pod.is_gone && !pod.is_recording && !pod.engine.is_reading() && pod.engine.next_deadline().is_none()
            );
            guarded += pod.answers.iter().filter(|(_, answer)| answer.guarded).count();
        }
    }
    assert!(guarded > 400, "only {guarded} retries met the guard");
}
