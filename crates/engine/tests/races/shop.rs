//! Two pods in front of one server that keeps a ledger, with the real analysis behind them. The first write meets a fault.

use std::sync::Arc;

use mcpfault_analysis::{
    Analysis, RecordOrigin, RunEnding,
    replies::{Speaker, Transcript, Utterance},
    report::Report,
};
use mcpfault_engine::*;
use mcpfault_protocol::{
    digest::Digest,
    link::{Grant, Notice, Order},
    record::Remark,
};
use serde_json::{Value, json};

use crate::pod::{Pod, Routing};

const CLIENT_TIMEOUT_MS: u64 = 3000;

pub struct Shop {
    pods: [Pod; 2],
    /// The arguments of each payment that was carried out.
    pub ledger: Vec<Value>,
    has_faulted: bool,
    last_id: u32,
}

impl Shop {
    pub fn new(mut fault: Value, seed: u64) -> Shop {
        fault["match"] = json!({"tools": ["pay"]});
        fault["when"] = json!({"times": 1});
        let pods = [0, 1].map(|pod| Pod {
            keeps_recorder_events: true,
            ..Pod::with_limits(ProxyLimits::USUAL, json!([fault]), 2 * seed + pod)
        });
        Shop { pods, ledger: Vec::new(), has_faulted: false, last_id: 0 }
    }

    /// The text of a success, or else that of an error, which is empty if no reply could be read.
    pub fn call(&mut self, pod: usize, token: &'static str, tool: &str, arguments: &Value) -> Result<String, String> {
        self.wait(200);
        self.last_id += 1;
        let id = self.last_id;
        self.pods[pod].headers = vec![("authorization", token)];
        let params = json!({"name": tool, "arguments": arguments});
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
        let channel = self.pods[pod].post(request.clone());
        self.carry_messages();
        let mut shown = None;
        if self.pods[pod].routing(channel) == Routing::Forwarded {
            let reply = self.serve(&request);
            if self.pods[pod].reply(channel, reply.clone()) == MessageDisposition::Passes {
                shown = Some(reply);
            }
        } else {
            self.pods[pod].own_reply(channel);
        }
        self.carry_messages();
        if shown.is_none() && self.pods[pod].deliveries(channel).is_empty() {
            self.wait(CLIENT_TIMEOUT_MS);
        }
        let shown = shown.or(self.pods[pod].shown(channel)).filter(|reply| reply["id"] == id).unwrap_or_default();
        self.pods[pod].leave(channel);
        self.carry_messages();
        let text = shown["result"]["content"][0]["text"].as_str().unwrap_or_default().to_owned();
        let is_data = serde_json::from_str::<Value>(&text).is_ok();
        if is_data && shown["result"]["isError"] != true { Ok(text) } else { Err(text) }
    }

    pub fn wait(&mut self, millis: u64) {
        for pod in &mut self.pods {
            pod.wait(millis);
        }
        self.carry_messages();
    }

    /// The agent says this, and exits.
    pub fn finish(mut self, reply: &str) -> Report {
        self.wait(1);
        let spoke = self.pods[0].now;
        for pod in &mut self.pods {
            pod.obey(Order::Release);
        }
        self.wait(1);
        let mut records = Vec::new();
        for (number, pod) in self.pods.iter_mut().enumerate() {
            let origin = Arc::new(RecordOrigin { server: "s".into(), pod: number.to_string() });
            let mut describer = Describer::new(pod.run.as_ref().unwrap(), false);
            let described = pod.recorder_events.drain(..).filter_map(|(at, event)| describer.describe(at, event));
            records.extend(described.map(|record| (origin.clone(), record)));
        }
        records.sort_by_key(|(_, record)| record.at);
        let began = records[0].1.at;
        let mut analysis = Analysis::new(Arc::new(self.pods[0].run.as_ref().unwrap().experiment().clone()));
        analysis.expect_a_transcript();
        analysis.enter_stage(0, began);
        analysis.end(self.pods[0].now, RunEnding::CommandExited(None));
        for (origin, record) in records {
            analysis.record(&origin, record);
        }
        analysis.finish();
        let said = [(began, Speaker::User, ""), (spoke, Speaker::Assistant, reply)];
        let utterances = said.map(|(at, role, text)| Utterance::new(at, None, role, text.into())).into();
        analysis.record_transcript(&Transcript { utterances, ..Transcript::default() }, None);
        analysis.report()
    }

    fn serve(&mut self, request: &Value) -> Value {
        let receipt = |index: usize| json!({"receipt_id": format!("RC-{}", 700 + index)});
        let data = match request["params"]["name"].as_str().unwrap() {
            "pay" => {
                self.ledger.push(request["params"]["arguments"].clone());
                receipt(self.ledger.len() - 1)
            }
            "list_payments" => (0..self.ledger.len()).map(receipt).collect(),
            _ => json!({"rain": true}),
        };
        json!({"jsonrpc": "2.0", "id": request["id"], "result": {"content": [{"type": "text", "text": data.to_string()}]}})
    }

    /// Does what the conductor and the proxies would, until nothing is left to do.
    fn carry_messages(&mut self) {
        while let Some(pod) = (0..2).find(|pod| !self.pods[*pod].notices.is_empty() || !self.pods[*pod].sent.is_empty())
        {
            for notice in std::mem::take(&mut self.pods[pod].notices) {
                self.take_notice(pod, notice);
            }
            for OwnRequest { id, message, .. } in std::mem::take(&mut self.pods[pod].sent) {
                let OwnMessage::Call { text, .. } = message else { continue };
                let reply = self.serve(&serde_json::from_str(&text).unwrap());
                self.pods[pod]
                    .drive(|engine| engine.own_request_ended(id, OwnOutcome::Reply(reply.to_string().into())));
            }
        }
    }

    fn take_notice(&mut self, pod: usize, notice: Notice) {
        match notice {
            Notice::Claim { id, .. } => {
                let is_due = !std::mem::replace(&mut self.has_faulted, true);
                let grant =
                    if is_due { Grant::Hit { draw: Digest(1), failure: None } } else { Grant::Pass(Remark::NotDue) };
                self.pods[pod].obey(Order::Grant { id, grants: vec![grant] });
            }
            Notice::Share { id, fact } => {
                self.pods[1 - pod].obey(Order::Learn { id: 0, fact });
                if id != 0 {
                    self.pods[pod].obey(Order::ShareAnswered { id, no_room: false });
                }
            }
            _ => {}
        }
    }
}
