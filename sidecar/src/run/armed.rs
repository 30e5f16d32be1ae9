//! The faults of the plan, ready to be matched against calls.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use hashlink::LruCache;
use http::HeaderMap;
use mcpfault_crds::{
    experiment,
    matching::{Globs, Method, Per, When, among},
};
use mcpfault_engine::run::tools::Tools;
use mcpfault_faults::{Selection, Traits};
use mcpfault_protocol::{digest::Digest, link::Plan};
use mcpfault_wire::json;
use parking_lot::Mutex;

use crate::call::Request;

const MAX_CONTENTS: usize = 10_000;

/// The part of a plan that may be edited while it is followed.
pub struct Arming {
    pub experiment: experiment::Experiment,
    /// Each stage's enabled faults that are meant for this server.
    pub stages: Vec<Vec<Arc<Armed>>>,
    /// None: anyone.
    pub callers: Option<HashSet<IpAddr>>,
    pub may_hide_a_write: bool,
}

impl Arming {
    pub fn new(plan: &Plan, tools: &Arc<Tools>) -> Arming {
        let selects_callers = plan.pod.is_some() && plan.experiment.traffic.from.is_some();
        Arming {
            experiment: plan.experiment.clone(),
            stages: plan.experiment.stages.iter().map(|stage| Armed::all(stage, plan, tools)).collect(),
            callers: selects_callers.then(|| plan.callers.iter().copied().collect()),
            may_hide_a_write: mcpfault_faults::may_hide_a_write(&plan.experiment),
        }
    }

    /// The faults of every stage.
    pub fn faults(&self) -> impl Iterator<Item = &Arc<Armed>> {
        self.stages.iter().flatten()
    }

    /// The faults for whose sake listed schemas are widened throughout the run.
    pub fn loosening(&self) -> impl Iterator<Item = &Arc<Armed>> {
        self.faults().filter(|fault| fault.loosens && !self.experiment.dry_run)
    }
}

pub struct Armed {
    pub settings: experiment::Fault,
    pub traits: Traits,
    pub selection: Selection,
    /// Whether it takes the operator's counts to know if the fault is due.
    pub counted: bool,
    pub loosens: bool,
    /// Paths, and canonical values.
    arguments: Vec<(String, String)>,
    times_seen: Mutex<LruCache<Digest, u64>>,
}

impl Armed {
    fn all(stage: &experiment::Stage, plan: &Plan, tools: &Arc<Tools>) -> Vec<Arc<Armed>> {
        let here = |fault: &experiment::Fault| fault.enabled && among(fault.matching.servers.as_deref(), &plan.server);
        stage
            .faults
            .iter()
            .filter(|fault| here(fault))
            .map(|fault| Arc::new(Armed::new(fault, plan, tools.clone())))
            .collect()
    }

    fn new(settings: &experiment::Fault, plan: &Plan, tools: Arc<Tools>) -> Armed {
        let fault = mcpfault_faults::of(&settings.effect);
        let methods = mcpfault_faults::methods(settings);
        let arguments = settings.matching.arguments.iter().flatten();
        Armed {
            traits: fault.traits(),
            selection: Selection {
                methods: methods.to_vec(),
                names: Globs::new(settings.matching.tools.as_deref()),
                writes: settings.matching.writes,
                tool_writes: Box::new(move |name| tools.writes(name)),
            },
            counted: settings.when != When::default()
                || plan.experiment.max_faults.is_some()
                || fault.share_of_callers().is_some(),
            loosens: fault.traits().widens_schemas && methods.contains(&Method::CallTool),
            arguments: arguments.map(|(path, value)| (path.clone(), json::canonical(&value.to_string()))).collect(),
            settings: settings.clone(),
            times_seen: Mutex::new(LruCache::new(MAX_CONTENTS)),
        }
    }

    pub fn fault(&self) -> &dyn mcpfault_faults::Fault {
        mcpfault_faults::of(&self.settings.effect)
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn counts_by_request(&self) -> bool {
        self.settings.when.per == Some(Per::Request)
    }

    /// How often this pod has seen these arguments before, so that a fault's own choices vary from call to call.
    pub fn turn(&self, content: Digest) -> u64 {
        let mut times_seen = self.times_seen.lock();
        let turn = times_seen.get(&content).map_or(0, |turn| turn + 1);
        times_seen.insert(content, turn);
        turn
    }

    pub fn selects(&self, method: Method, name: &str) -> bool {
        self.fault().selects(&self.selection, method, name)
    }

    pub fn matches(&self, request: &Request, headers: &HeaderMap) -> bool {
        let has = |(path, wanted): &(String, String)| {
            json::at_path(request.arguments.as_str(), path).is_some_and(|value| json::canonical(value) == *wanted)
        };
        self.selects(request.method, &request.name)
            && has_headers(&self.settings.matching.headers, headers)
            && self.arguments.iter().all(has)
    }
}

pub fn has_headers(wanted: &Option<BTreeMap<String, String>>, headers: &HeaderMap) -> bool {
    wanted.iter().flatten().all(|(name, wanted)| headers.get_all(name.as_str()).iter().any(|value| value == wanted))
}
