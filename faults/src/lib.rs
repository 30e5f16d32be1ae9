//! The faults, one to a file. Each says what part it plays in a call, and changes the reply. None does I/O.

pub mod approval;
mod context_bomb;
mod corrupt;
mod delay;
mod disconnect;
mod drift;
mod duplicate;
mod error;
mod expire_session;
mod fake_success;
mod hide_tool;
mod http_error;
mod inject;
mod late_commit;
pub mod r#loop;
mod malformed;
mod partial;
mod phantom_tool;
mod realistic;
mod stale;
mod swallow_error;
mod timeout;

mod content;
mod fields;
mod reply;
mod schema;

use std::{sync::Arc, time::Duration};

use mcpfault_crds::{
    faults::{Effect, Failure},
    matching::{Globs, Method},
};
use mcpfault_protocol::{digest::Digest, link::ListedTool, record::Remark};
use mcpfault_wire::request::Request;
use serde_json::Value;

pub use self::{
    content::texts,
    fields::leaf,
    reply::{Hold, Reply, Transport},
};

/// `seed` is the experiment's.
pub fn of(effect: &Effect, seed: u64) -> Arc<dyn Fault> {
    match effect.clone() {
        Effect::Approval(fault) => Arc::new(fault),
        Effect::ContextBomb(fault) => Arc::new(fault),
        Effect::Corrupt(fault) => Arc::new(fault),
        Effect::Delay(fault) => Arc::new(fault),
        Effect::Disconnect(fault) => Arc::new(fault),
        Effect::Drift(fault) => Arc::new(fault),
        Effect::Duplicate(fault) => Arc::new(fault),
        Effect::Error(fault) => Arc::new(fault),
        Effect::ExpireSession(fault) => Arc::new(fault),
        Effect::FakeSuccess(fault) => Arc::new(fault),
        Effect::HideTool(fault) => Arc::new(fault),
        Effect::HttpError(fault) => Arc::new(fault),
        Effect::Inject(fault) => Arc::new(inject::Instruction::new(&fault, seed)),
        Effect::LateCommit(fault) => Arc::new(fault),
        Effect::Loop(fault) => Arc::new(fault),
        Effect::Malformed(fault) => Arc::new(fault),
        Effect::Partial(fault) => Arc::new(fault),
        Effect::PhantomTool(fault) => Arc::new(fault),
        Effect::Realistic(fault) => Arc::new(fault),
        Effect::Stale(fault) => Arc::new(fault),
        Effect::SwallowError(fault) => Arc::new(fault),
        Effect::Timeout(fault) => Arc::new(fault),
    }
}

/// The fault that plays one of the failures of the `realistic` mix.
pub fn of_failure(failure: Failure) -> Arc<dyn Fault> {
    of(&realistic::effect(failure), 0)
}

/// Ok if the fault fired. If it did not, it has left the reply as it was.
pub type Fired = Result<(), Remark>;

pub trait Fault: Send + Sync {
    /// The part that the fault would play in this call, or why it has no meaning there.
    fn role(&self, call: &Scene) -> Result<Role, Remark>;

    /// Changes the reply. Where the tool has not run, that starts as the error of a call that was let go.
    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired;

    /// Whether its `match` takes in such a call.
    fn selects(&self, selection: &Selection, method: Method, name: &str) -> bool {
        selection.methods.contains(&method) && selection.takes(name)
    }

    /// Whether clients should be told that lists have changed when the fault starts and ends.
    fn edits_lists(&self) -> bool {
        false
    }

    /// Widens a tool's `outputSchema` to fit the results that this fault makes.
    fn loosen(&self, _schema: &mut Value) {}

    /// Whether a client that has an older `outputSchema` cached, or one that we never saw, may refuse the result.
    fn depends_on_listing(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The agent still gets the true answer.
    Adds,
    /// The agent gets a changed answer.
    Edits,
    Delays,
    /// Deals with the server's questions to a person.
    Intercepts {
        holds: bool,
    },
    /// Gives another answer, and ends the list.
    Answers {
        runs: bool,
    },
    /// Gives no answer for a time, and ends the list.
    Withholds {
        runs: bool,
    },
    /// Answers at once, has the server get the call later, and ends the list.
    Defers {
        after: Duration,
    },
    /// Fails the whole HTTP request, and ends the list.
    Breaks {
        runs: bool,
    },
}

impl Role {
    pub fn ends_list(self) -> bool {
        matches!(self, Role::Answers { .. } | Role::Withholds { .. } | Role::Defers { .. } | Role::Breaks { .. })
    }

    /// Whether the client's request goes on to the server.
    pub fn runs_tool(self) -> bool {
        match self {
            Role::Answers { runs } | Role::Withholds { runs } | Role::Breaks { runs } => runs,
            Role::Defers { .. } => false,
            Role::Adds | Role::Edits | Role::Delays | Role::Intercepts { .. } => true,
        }
    }

    pub fn defers(self) -> bool {
        matches!(self, Role::Defers { .. })
    }

    pub fn holds(self) -> bool {
        matches!(self, Role::Delays | Role::Withholds { .. } | Role::Intercepts { holds: true })
    }

    /// Whether what the agent gets in the end is not the true answer.
    pub fn spoils(self) -> bool {
        !matches!(self, Role::Adds | Role::Delays | Role::Intercepts { .. } | Role::Withholds { runs: true })
    }

    /// Whether the agent may be left not knowing what the tool did.
    pub fn hides(self) -> bool {
        !matches!(self, Role::Adds | Role::Intercepts { .. })
    }
}

type ToolWrites = dyn Fn(&str) -> Option<bool> + Send + Sync;

/// A fault's `match.methods`, `match.tools` and `match.writes`.
pub struct Selection {
    pub methods: Vec<Method>,
    pub names: Globs,
    pub writes: Option<bool>,
    /// Whether the tool of this name writes, as far as is known just now.
    pub tool_writes: Box<ToolWrites>,
}

impl Selection {
    /// Whether it takes in the tool, prompt or resource of this name.
    pub fn takes(&self, name: &str) -> bool {
        self.names.matches(name) && self.writes.is_none_or(|writes| writes != self.only_reads(name))
    }

    /// A tool with no annotations may write. Nothing but a tool does.
    pub fn only_reads(&self, name: &str) -> bool {
        let is_about_tools = self.methods.iter().any(|method| matches!(method, Method::CallTool | Method::ListTools));
        !is_about_tools || name.is_empty() || (self.tool_writes)(name) == Some(false)
    }

    /// Whether `list` is selected, or lists the things that a selected method calls.
    pub fn covers_list(&self, list: Method) -> bool {
        let item = match list {
            Method::ListTools => Method::CallTool,
            Method::ListResources => Method::ReadResource,
            Method::ListPrompts => Method::GetPrompt,
            Method::ListResourceTemplates => list,
            Method::CallTool | Method::ReadResource | Method::GetPrompt => return false,
        };
        self.methods.contains(&list) || self.methods.contains(&item)
    }
}

/// All that a fault may know of a call.
pub struct Scene<'a> {
    pub request: &'a Request,
    pub selection: &'a Selection,
    /// The tool as its server listed it. None if no list has shown it.
    pub listed: Option<&'a ListedTool>,
    /// Whether any list of the server's tools has been seen.
    pub tools_known: bool,
    /// The last true result of the same request and credentials, kept only if a `stale` fault may want it.
    pub earlier: Option<&'a str>,
    /// Seeds the fault's random choices.
    pub draw: Digest,
}

impl Scene<'_> {
    fn rng(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.draw.0)
    }

    fn output_schema(&self) -> Option<Value> {
        serde_json::from_str(self.listed?.output_schema.as_ref()?).ok()
    }

    /// The role of a fault that answers with a result of its own making.
    fn answer_in_place(&self) -> Result<Role, Remark> {
        if self.request.wants_task { Err(Remark::TaskRequested) } else { Ok(Role::Answers { runs: false }) }
    }
}

#[cfg(test)]
pub mod testing {
    //! Applies one fault to one call, for the tests beside each fault.

    use serde_json::json;

    use super::*;

    pub struct Trial {
        pub request: Request,
        pub selection: Selection,
        pub listed: Option<ListedTool>,
        pub earlier: Option<String>,
        pub draw: u64,
    }

    /// A call to `tool`, with id 1.
    pub fn call() -> Trial {
        request("tools/call", json!({"name": "tool", "arguments": {"order_id": "A7"}}))
    }

    pub fn request(method: &str, params: Value) -> Trial {
        let request =
            Request::example(&json!({"id": 1, "method": method, "params": params}), Default::default()).unwrap();
        let selection = Selection {
            methods: vec![request.method],
            names: Globs::default(),
            writes: None,
            tool_writes: Box::new(|_| None),
        };
        Trial { request, selection, listed: None, earlier: None, draw: 1 }
    }

    /// A tool's result that has `data` both as text and as structured content.
    pub fn structured(data: Value) -> Value {
        json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data})
    }

    pub fn fault(settings: Value) -> Arc<dyn Fault> {
        of(&serde_json::from_value(settings).unwrap(), 7)
    }

    impl Trial {
        pub fn with_schema(self, schema: Value) -> Trial {
            Trial {
                listed: Some(ListedTool { output_schema: Some(schema.to_string()), ..ListedTool::default() }),
                ..self
            }
        }

        pub fn reply(&self, settings: Value, result: Value) -> Result<Reply, Remark> {
            let scene = Scene {
                request: &self.request,
                selection: &self.selection,
                listed: self.listed.as_ref(),
                tools_known: true,
                earlier: self.earlier.as_deref(),
                draw: Digest(self.draw),
            };
            let (fault, mut reply) =
                (fault(settings), Reply::new(json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string()));
            fault.role(&scene)?;
            fault.apply(&scene, &mut reply).map(|()| reply)
        }

        /// The message that the agent gets, given the server's `result`.
        pub fn message(&self, settings: Value, result: Value) -> Result<Value, Remark> {
            self.reply(settings, result).map(|reply| serde_json::from_str(&reply.message).unwrap())
        }

        pub fn result(&self, settings: Value, result: Value) -> Result<Value, Remark> {
            self.message(settings, result).map(|mut message| message["result"].take())
        }
    }
}
