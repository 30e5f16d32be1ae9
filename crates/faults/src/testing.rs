//! Applies one fault to one call, for the tests beside each fault.

use mcpfault_crds::{faults::Effect, matching::Globs};
use mcpfault_protocol::{digest::Digest, link::ListedTool, record::Remark};
use mcpfault_wire::request::Request;
use serde_json::{Value, json};

use crate::{CallContext, CallSelection, Reply, of};

/// A call to put through a fault. In its methods, `settings` is the fault as a user would write it.
pub struct TestCall {
    pub request: Request,
    pub selection: CallSelection,
    pub listed: Option<ListedTool>,
    pub earlier: Option<String>,
    pub draw: u64,
}

/// A call to `tool`, with id 1.
pub fn call() -> TestCall {
    request("tools/call", json!({"name": "tool", "arguments": {"order_id": "A7"}}))
}

pub fn request(method: &str, params: Value) -> TestCall {
    let request = Request::example(&json!({"id": 1, "method": method, "params": params}), Default::default()).unwrap();
    let selection = CallSelection {
        methods: vec![request.method],
        names: Globs::default(),
        writes: None,
        tool_writes: Box::new(|_| None),
    };
    TestCall { request, selection, listed: None, earlier: None, draw: 1 }
}

/// A tool's result that has `data` both as text and as structured content.
pub fn structured(data: Value) -> Value {
    json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data})
}

pub fn effect(settings: Value) -> Effect {
    serde_json::from_value(settings).unwrap()
}

impl TestCall {
    pub fn with_schema(self, schema: Value) -> TestCall {
        TestCall {
            listed: Some(ListedTool { output_schema: Some(schema.to_string()), ..ListedTool::default() }),
            ..self
        }
    }

    pub fn context(&self) -> CallContext<'_> {
        CallContext {
            only_reads: false,
            request: &self.request,
            selection: &self.selection,
            listed: self.listed.as_ref(),
            tools_known: true,
            earlier: self.earlier.as_deref(),
            draw: Digest(self.draw),
            seed: 7,
        }
    }

    pub fn reply(&self, settings: Value, result: Value) -> Result<Reply, Remark> {
        let context = self.context();
        let effect = effect(settings);
        let fault = of(&effect);
        let mut reply = Reply::new(json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string());
        fault.role(&context)?;
        fault.apply(&context, &mut reply).map(|()| reply)
    }

    /// The message that the agent gets, given the server's `result`.
    pub fn message(&self, settings: Value, result: Value) -> Result<Value, Remark> {
        self.reply(settings, result).map(|reply| serde_json::from_str(&reply.message).unwrap())
    }

    pub fn result(&self, settings: Value, result: Value) -> Result<Value, Remark> {
        self.message(settings, result).map(|mut message| message["result"].take())
    }
}
