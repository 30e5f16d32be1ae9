//! What a sidecar and whoever runs the experiment say to each other. In a cluster each message is a line of JSON
//! over mutual TLS; in a local run it crosses a channel.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use mcpfault_crds::{
    experiment::Experiment,
    faults::Failure,
    spec::{ExistingConnections, Protocol, Tls},
};
use serde::{Deserialize, Serialize};

pub use crate::unread::UnreadReason;
use crate::{
    digest::{Digest, HashKey},
    hidden::{GuardEvent, HiddenWrite},
    record::{Record, Remark},
    sameness::{Fingerprint, names::ToolName},
    tasks::TaskNews,
    time::Time,
};

/// Sidecars outlive upgrades, and an operator speaks only to those of its own version. Raise it with any change to these
/// messages, or to what a plan can hold. [`Notice::Hello`] and [`Order::Retire`] never change, since they are how a sidecar
/// of another version is recognised and replaced.
pub const LINK_VERSION: u32 = 3;

/// Where redirected connections reach a sidecar.
pub const PROXY_PORT: u16 = 17410;
/// Where the operator reaches a sidecar, over mutual TLS.
pub const ADMIN_PORT: u16 = 17411;
/// Where a sidecar serves `/metrics`.
pub const METRICS_PORT: u16 = 17412;

/// How long a sidecar applies faults after its lease was last renewed.
pub const FAULT_LEASE: Duration = Duration::from_secs(6);
/// How long it goes on recording, so that an operator that takes over has missed nothing.
pub const LEASE: Duration = Duration::from_secs(25);
/// How long a sidecar that has nothing to report goes without sending a batch. Whoever wants one sooner sends a ping.
pub const IDLE_BATCH_EVERY: Duration = Duration::from_secs(3);
/// The longest that a new pod is kept from traffic while it waits for the guard. With a probe's period on top, that is
/// under 10 s.
pub const GUARD_WAIT: Duration = Duration::from_secs(8);
/// The longest line that either side reads.
pub const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// The name in every sidecar's certificate.
pub const SIDECAR_NAME: &str = "sidecar.mcpfault.dev";
/// Where a gateway finds the operator's certificate authorities.
pub const GATEWAY_TRUST_DIRECTORY: &str = "/trust";

/// A message from the conductor to a sidecar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Order {
    /// Does nothing until a lease follows. Another plan of the same run changes its faults and callers.
    Plan(Box<Plan>),
    /// Asks for the run's records, from the one after this many. None are sent on a new link until then.
    Collect {
        after: u64,
        /// The conductor has taken the run over, and asks for every write that the guard holds.
        #[serde(rename = "recalls")]
        wants_hidden_writes: bool,
    },
    /// Lets the sidecar record, and apply faults, for a while longer.
    Lease(Lease),
    /// Ends the run. The sidecar answers with its last batch.
    Release,
    /// Forget every hidden write, so that nothing is held back any more.
    EmptyGuard,
    /// Makes room for another sidecar: give up the ports now, and exit when the last connection closes.
    Retire,
    /// Answered by a pong and then, while records are being collected, by a batch, even an empty one.
    Ping(Time),
    /// The answer to the [`Notice::Claim`] with this id.
    Grant { id: u64, grants: Vec<Grant> },
    /// What another sidecar shared. To be answered with `Learned`.
    Learn { id: u64, fact: Fact },
    /// Every other sidecar has answered for what this one shared.
    #[serde(rename = "spread")]
    ShareAnswered {
        id: u64,
        /// One of them could not keep it.
        no_room: bool,
    },
}

/// A message from a sidecar to the conductor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Notice {
    /// The first message, which tells this sidecar from one in a pod that has taken over its address.
    Hello {
        pod_uid: String,
        #[serde(default)]
        link_version: u32,
    },
    /// The answer to a ping, with the sidecar's own time. From these the conductor works out the offset of its clock.
    Pong {
        ping: Time,
        now: Time,
    },
    Batch(Batch),
    /// Answered by an [`Order::Grant`] with the same id.
    Claim {
        id: u64,
        claim: Claim,
    },
    /// These faults were granted a call and found nothing to do to it.
    Refund {
        claim: Claim,
        /// No other fault fired on it either, so the call does not count towards `maxFaults`.
        #[serde(rename = "whole")]
        no_fault_fired: bool,
    },
    /// For the other sidecars. Answered by an [`Order::ShareAnswered`] with the same id, unless that is 0.
    Share {
        id: u64,
        fact: Fact,
    },
    /// A write that another pod hid, for a conductor that may not know of it. That pod may be gone.
    Recalled(HiddenWrite),
    /// The answer to the [`Order::Learn`] with this id.
    Learned {
        id: u64,
        /// The sidecar could not keep the fact.
        no_room: bool,
    },
    /// An order could not be read whole, so the sidecar follows no plan.
    PlanRejected(String),
}

impl Notice {
    /// Not generic, so that it is compiled here, with this crate's optimisations.
    #[inline(never)]
    pub fn parse(line: &str) -> serde_json::Result<Notice> {
        serde_json::from_str(line)
    }
}

/// All that a sidecar needs to know of a run, except the stage and the times, which come in a [`Lease`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Tells one run from the next.
    pub run: String,
    pub experiment: Experiment,
    pub key: HashKey,
    /// The name of the target that this sidecar stands in front of.
    pub server: String,
    /// What that target speaks.
    pub protocol: Protocol,
    /// Absent in a local run.
    pub pod: Option<PodPlan>,
    /// The addresses of the pods that `traffic.from` selects.
    pub callers: Vec<IpAddr>,
}

/// How a sidecar is to intercept its server's traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodPlan {
    pub port: u16,
    pub existing_connections: ExistingConnections,
    /// Paths in the sidecar's own container.
    pub tls: Option<Tls>,
}

/// Permission to record and to apply faults. It runs out unless it is renewed, so faults stop when the conductor is lost.
///
/// Times are on the sidecar's clock, so a lease that arrives late does not end later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// None while the run waits for other pods.
    pub stage: Option<usize>,
    /// Already past while the run is paused, and on a pod that is not among the faulty ones.
    pub faults_end: Time,
    pub expires: Time,
    /// No write's reply may be hidden: a pod may be coming with no guard, or this one is about to go.
    pub bars_hiding: bool,
    /// The conductor is still gathering the hidden writes. Otherwise it has sent them all before this lease.
    pub lacks_writes: bool,
}

/// A sidecar's newest records, with what the conductor needs to tell whether any are missing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub run: String,
    pub records: Vec<Record>,
    /// How many records the run has made here, these and any dropped ones included. A gap is a loss.
    pub made: u64,
    /// How many more wait in the sidecar. They are lost if no later batch comes.
    pub backlog: u64,
    /// Since when the sidecar has recorded this run with no break.
    pub since: Time,
    /// No later batch has a record from before this time.
    pub through: Time,
    pub redirect_status: RedirectStatus,
    /// The sidecar has no more records of this run.
    pub last: bool,
}

/// How much of its server's traffic a sidecar sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RedirectStatus {
    pub redirect: Redirect,
    /// The server has been seen to take connections from outside its pod. One behind another proxy may not.
    pub is_server_reachable: bool,
    pub bypassing_connections: u32,
    /// The sources of those connections.
    pub bypassing_sources: Vec<Digest>,
    /// Who has bypassed the sidecar since the run started.
    pub bypassing_callers: Vec<BypassingCaller>,
    /// Connections so far in this run that were closed with a call perhaps on them.
    pub cut_connections: u32,
    /// Traffic relayed unread so far in this run.
    pub unread: BTreeMap<UnreadReason, u64>,
    /// The sources whose calls may have been among that traffic since the last batch.
    pub unread_sources: Vec<Digest>,
    /// Connections so far in this run that never got as far as a call.
    pub turned_away: BTreeMap<TurnedAwayReason, u64>,
    /// Requests so far in this run that were relayed unread while the guard held a write.
    pub unguarded: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BypassingCaller {
    pub address: IpAddr,
    /// The operator fills it in, if the address is a pod's.
    pub workload: Option<String>,
}

/// Why a connection never got as far as a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TurnedAwayReason {
    ServerDown,
    OutOfFiles,
}

/// Whether the server's new connections go through the sidecar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Redirect {
    #[default]
    Starting,
    Active,
    ServerNotListening,
    Failed(String),
}

/// Asks which of the faults that match a call are due. The counts live in one place, so that they hold over all pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub stage: usize,
    /// Each fault's name, and whether it ends the list: if it hits, the faults after it do not get their turn.
    pub faults: Vec<(String, bool)>,
    /// As in the call's record.
    pub caller: Digest,
    pub request: Digest,
    /// Only if one of the faults counts `per: request`.
    pub fingerprint: Option<Arc<Fingerprint>>,
    pub may_write: bool,
    /// The caller, keyed by the seed so that draws repeat from run to run. Never stored.
    #[serde(rename = "person")]
    pub seeded_caller: Digest,
    /// The tool with its arguments, keyed in the same way. Never stored.
    pub content: Digest,
    /// Only if one of the faults goes by agent.
    pub agent: Option<CallingAgent>,
}

/// Whose call it is, as its record is going to say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallingAgent {
    pub name: String,
    /// If the workload at this address has a name, that takes the place of the other.
    pub address: Option<IpAddr>,
}

/// The answer for one fault of a claim. Faults after one that ends the list get none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Grant {
    /// `draw` seeds the fault's own random choices. `failure` is set for `realistic`.
    Hit {
        draw: Digest,
        failure: Option<Failure>,
    },
    Pass(Remark),
}

/// What one sidecar tells the others. Lists and bans go only to those of the same server. It is kept in memory only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fact {
    /// A fault is hiding this write's reply. It is told again when the write's fate changes.
    HiddenWrite(HiddenWrite),
    /// Something happened to the hidden write with this id.
    Guard { write: u64, event: GuardEvent },
    /// A fault of this stage has banned a caller's credential. Both are keyed hashes, with the fault's name in them.
    Banned { stage: usize, credential: Digest, caller: Digest },
    /// A client listed these tools.
    Listed { source: Digest, client_name: Option<String>, tools: Arc<[ListedTool]>, page: Page },
    /// From the proxy of a model's API, for the guards of the tools.
    Task(TaskNews),
}

/// Which part of a list a reply is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub is_first: bool,
    pub is_last: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedTool {
    pub name: String,
    pub writes: Option<bool>,
    pub idempotent: bool,
    /// As JSON text.
    pub output_schema: Option<String>,
    /// None if its `inputSchema` does not say which arguments it has.
    pub arguments: Option<Vec<ListedArgument>>,
}

impl ListedTool {
    /// As its annotations say, or else its name.
    pub fn is_taken_to_write(&self) -> bool {
        self.writes.unwrap_or_else(|| ToolName::new(&self.name).plainly_writes())
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        128 + self.output_schema.as_ref().map_or(0, String::len) + 96 * self.arguments.as_ref().map_or(0, Vec::len)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedArgument {
    /// As in a fingerprint, such as `items[].sku`.
    pub name: String,
    pub is_enum: bool,
    /// As JSON text.
    pub default: Option<String>,
}
