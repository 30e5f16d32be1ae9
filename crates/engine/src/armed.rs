//! The faults of the plan, ready to be matched against calls.

use std::{collections::BTreeMap, sync::Arc};

use mcpfault_crds::{
    experiment::{self, Experiment},
    matching::{Globs, Method, Per, When, among},
};
use mcpfault_faults::{CallContext, CallSelection, Fault, FaultProperties};
use mcpfault_protocol::{digest::Digest, link::Plan, tasks};
use mcpfault_wire::{headers::Headers, json, request::Request};

use crate::{
    context::{RunContext, tools::ToolCatalog},
    sources::Sources,
};

/// The part of a plan that may be edited while it is followed.
pub struct ArmedPlan {
    pub experiment: Arc<Experiment>,
    /// Each stage's enabled faults that are meant for this server.
    pub stages: Vec<Vec<Arc<ArmedFault>>>,
    pub sources: Sources,
    pub may_hide_a_write: bool,
    pub may_fail_a_model: bool,
}

impl ArmedPlan {
    pub fn new(plan: &Plan, tools: &Arc<ToolCatalog>) -> ArmedPlan {
        let arm = |stage: &experiment::Stage| {
            let mut armed = Vec::new();
            for fault in &stage.faults {
                if fault.enabled && among(fault.matching.servers.as_deref(), &plan.server) {
                    armed.push(Arc::new(ArmedFault::new(fault, plan, tools.clone())));
                }
            }
            armed
        };
        ArmedPlan {
            experiment: Arc::new(plan.experiment.clone()),
            stages: plan.experiment.stages.iter().map(arm).collect(),
            sources: Sources::of(plan),
            may_hide_a_write: mcpfault_faults::may_hide_a_write(&plan.experiment),
            may_fail_a_model: mcpfault_faults::may_fail_a_model(&plan.experiment),
        }
    }

    /// The faults of every stage.
    pub fn faults(&self) -> impl Iterator<Item = &Arc<ArmedFault>> {
        self.stages.iter().flatten()
    }

    /// Whether a list may be given a cursor of ours.
    pub fn gives_cursors(&self) -> bool {
        let is_for_lists =
            |armed: &ArmedFault| armed.selection.methods.iter().any(|method| method.list_key().is_some());
        !self.experiment.dry_run && self.faults().any(|armed| armed.traits.gives_cursors && is_for_lists(armed))
    }

    /// The faults for whose sake listed schemas are widened throughout the run.
    pub fn widening(&self) -> impl Iterator<Item = &Arc<ArmedFault>> {
        self.faults().filter(|armed| armed.widens_schemas() && !self.experiment.dry_run)
    }
}

/// One fault, with its `match` compiled.
pub struct ArmedFault {
    pub settings: experiment::Fault,
    pub traits: FaultProperties,
    /// Whether it takes the conductor's counts to know if the fault is due.
    pub is_counted: bool,
    selection: CallSelection,
    tools: Arc<ToolCatalog>,
    /// The arguments that a call must have: each one's path, and its value as canonical JSON.
    arguments: Vec<(String, String)>,
}

impl ArmedFault {
    fn new(settings: &experiment::Fault, plan: &Plan, tools: Arc<ToolCatalog>) -> ArmedFault {
        let fault = mcpfault_faults::of(&settings.effect);
        let arguments = settings.matching.arguments.iter().flatten();
        ArmedFault {
            tools: tools.clone(),
            traits: fault.properties(),
            is_counted: settings.when != When::default()
                || settings.goes_by_agent()
                || plan.experiment.max_faults.is_some()
                || fault.share_of_callers().is_some(),
            selection: CallSelection {
                methods: mcpfault_faults::methods(settings).to_vec(),
                names: Globs::new(settings.matching.tools.as_deref()),
                writes: settings.matching.writes,
                tool_writes: Box::new(move |name| tools.writes(name)),
            },
            arguments: arguments.map(|(path, value)| (path.clone(), json::canonical(&value.to_string()))).collect(),
            settings: settings.clone(),
        }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn fault(&self) -> &dyn Fault {
        mcpfault_faults::of(&self.settings.effect)
    }

    pub fn counts_by_request(&self) -> bool {
        self.settings.when.per == Some(Per::Request)
    }

    pub fn widens_schemas(&self) -> bool {
        self.traits.widens_schemas && self.selection.methods.contains(&Method::CallTool)
    }

    pub fn selects(&self, method: Method, name: &str) -> bool {
        self.fault().selects(&self.selection, method, name, self.selection.includes(name))
    }

    /// Whether `match.tools` takes in the tool that a model knows by this name, which may have a framework's prefix.
    pub fn names_asked_tool(&self, name: &str) -> bool {
        let mut listed = self.settings.matching.tools.iter().flatten();
        tasks::without_prefixes(name).any(|name| self.selection.names.matches(name))
            || listed.any(|tool| tasks::names_tool(name, tool))
    }

    pub fn matches_headers(&self, headers: &Headers) -> bool {
        has_headers(&self.settings.matching.headers, headers)
    }

    pub fn matches(&self, request: &Request) -> bool {
        self.matches_headers(&request.client.headers) && self.matches_but_for_headers(request)
    }

    pub fn matches_but_for_headers(&self, request: &Request) -> bool {
        let has = |(path, wanted): &(String, String)| {
            json::at_path(request.arguments.as_str(), path).is_some_and(|value| json::canonical(value) == *wanted)
        };
        let is_taken = self.selection.includes_call(&request.name, || self.tools.only_reads(request));
        self.fault().selects(&self.selection, request.method, &request.name, is_taken) && self.arguments.iter().all(has)
    }

    /// Gives `act` all that this fault may know of a call.
    pub fn with_call_context<T>(
        &self,
        run: &RunContext,
        request: &Request,
        draw: Digest,
        act: impl FnOnce(CallContext) -> T,
    ) -> T {
        let listed = run.tools.listing_for(request);
        act(CallContext {
            request,
            selection: &self.selection,
            listed: listed.as_deref(),
            only_reads: run.tools.only_reads(request),
            tools_known: run.tools.any_known(),
            earlier: None,
            draw,
            seed: run.experiment().seed,
        })
    }
}

pub fn has_headers(wanted: &Option<BTreeMap<String, String>>, headers: &Headers) -> bool {
    wanted.iter().flatten().all(|(name, wanted)| headers.all(name).any(|value| value == wanted.as_bytes()))
}
