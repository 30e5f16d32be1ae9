//! What the engine asks of whoever drives it.

use std::{sync::Arc, time::Duration};

use mcpfault_crds::experiment::Experiment;
use mcpfault_faults::Rejection;
use mcpfault_protocol::{link::Notice, record::Answer, time::Time};
use mcpfault_wire::{client::Client, envelope::Text, request::Request};

use crate::{
    context::RunContext,
    model::{ModelOutput, ModelRequest, ModelStep},
};

/// Names a call, or a background request that the engine runs for one. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// Names a way by which messages reach a client, such as the response to a POST, or a stream that a GET opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChannelId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunId(pub u64);

#[derive(Debug)]
pub enum EngineAction {
    /// For the transport that has this channel.
    Step(ChannelId, ChannelStep),
    /// Send the server a message of our own, and report with `Engine::own_request_ended`.
    Send(OwnRequest),
    /// For the conductor. If it cannot be sent, say so with `Engine::notice_lost`.
    Notify(Notice),
    RunStarted(RunId, Arc<RunContext>),
    Record(RunId, Time, RecorderEvent),
    /// The run has nothing more to record.
    RecordingDone(RunId),
    /// The run is over and needs no new connections, or another run has taken its place.
    RunGone(RunId),
}

/// What a transport is to do on one channel.
#[derive(Debug)]
pub enum ChannelStep {
    /// The first step of a channel that `Engine::client_sent` opened, unless that is `Reject`.
    Forward(ForwardedBody, ResponseHandling),
    /// Answer the client's request with this status.
    Reject(Rejection),
    /// The calls that were to be answered on another channel have ended, and none has given this request a status.
    Release,
    /// What the client is to get for a message that the engine took, or for a call that it answers itself.
    Deliver(CallId, Delivery),
    /// A notification of our own. It may be left out if the client is far behind.
    Notify(Text),
    /// Every step of a channel that `Engine::model_asked` opened.
    Model(Box<ModelStep>),
}

/// What the server is to get of a client's request.
#[derive(Debug, PartialEq)]
pub enum ForwardedBody {
    AsItCame,
    /// A body in place of the client's.
    Instead(String),
    Nothing,
}

/// What a request's response needs of its transport.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResponseHandling {
    /// A reply may be changed or held. Otherwise the response can go out as it comes, and be read in passing.
    pub may_change: bool,
    /// The server is to answer some call.
    pub expects_replies: bool,
    /// Even the head of a stream must wait: to give nothing at all, to give another status, or to let a whole batch run
    /// before it is cut.
    pub keeps_head_back: bool,
    /// The response must be a stream, since some of it goes out before the rest.
    pub needs_stream: bool,
    /// The request gives its client's name. Say which session that belongs to, with `Engine::session_began`.
    pub introduces: bool,
    /// The request opens a stream of notifications.
    pub subscribes: bool,
    /// Its calls are answered on another channel. The request itself is answered after `Reject` or `Release`.
    pub awaits_status: bool,
}

#[derive(Debug, PartialEq)]
pub enum Delivery {
    Message {
        text: Text,
        changed: bool,
    },
    Reject(Rejection),
    /// A cut connection, in the middle of this message if there is one.
    Cut(Option<Text>),
    Nothing,
}

/// A message that the proxy sends the server in a client's name, on a connection of its own.
#[derive(Debug)]
pub struct OwnRequest {
    pub id: CallId,
    pub client: Arc<Client>,
    pub message: OwnMessage,
    /// After this long, its outcome is `Silence`.
    pub timeout: Duration,
    /// The agent's write would be lost with it, so a server that is restarting is waited for.
    pub waits_for_server: bool,
}

#[derive(Debug)]
pub enum OwnMessage {
    /// A request, and the JSON-RPC id under which its reply will come.
    Call {
        text: String,
        reply_id: String,
    },
    /// A response to one of the server's requests.
    Response(String),
    EndSession,
}

#[derive(Debug)]
pub enum OwnOutcome {
    Reply(Text),
    /// For a message that has no reply.
    Accepted,
    /// With a 3xx or 4xx status, so the tool did not run.
    TurnedDown(u16),
    Silence,
}

/// What a record is made from. Making it costs too much to be done while the call waits.
#[derive(Debug)]
pub enum RecorderEvent {
    Began {
        id: CallId,
        request: Arc<Request>,
        stage: usize,
        held_by: Vec<String>,
        lost_to: Vec<String>,
        category: CallCategory,
    },
    Answered {
        id: CallId,
        answer: Arc<Answer>,
        replies: ReplyTexts,
    },
    ModelBegan {
        id: CallId,
        request: Arc<ModelRequest>,
        stage: usize,
        held_by: Vec<String>,
    },
    ModelAnswered {
        id: CallId,
        answer: Arc<Answer>,
        output: Box<ModelOutput>,
    },
    /// The run's faults were edited during this stage.
    Amended {
        experiment: Arc<Experiment>,
        stage: usize,
    },
}

/// Which kind of call a record describes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallCategory {
    Call,
    /// The reply to an earlier call, on a stream that the client resumed.
    Resumed,
    LateCommit,
    /// A resource's read that no fault matches.
    Uncounted,
}

#[derive(Debug, Default)]
pub struct ReplyTexts {
    /// What the agent got.
    pub shown: Option<Text>,
    /// What the server answered.
    pub true_reply: Option<Text>,
    /// The text in `true_reply`, as a JSON string, if that is all of its content.
    pub only_text: Option<Text>,
}

impl ReplyTexts {
    /// Whether the agent got the server's own reply. The two then share their memory, so no text is compared.
    pub fn is_unchanged(&self) -> bool {
        let (Some(shown), Some(true_reply)) = (&self.shown, &self.true_reply) else { return false };
        std::ptr::eq(true_reply.as_str(), shown.as_str())
    }
}

impl RecorderEvent {
    /// The start of a call that the engine made or took up itself, so that no fault holds or loses it.
    pub(crate) fn began_without_faults(
        id: CallId,
        request: Arc<Request>,
        stage: usize,
        category: CallCategory,
    ) -> RecorderEvent {
        RecorderEvent::Began { id, request, stage, held_by: Vec::new(), lost_to: Vec::new(), category }
    }

    /// How much message text it keeps in memory.
    pub fn bytes(&self) -> usize {
        match self {
            RecorderEvent::Began { request, .. } => request.message.bytes().len(),
            RecorderEvent::Answered { replies, .. } => {
                replies.shown.as_ref().or(replies.true_reply.as_ref()).map_or(0, |text| text.bytes().len())
            }
            RecorderEvent::ModelBegan { request, .. } => request.bytes(),
            RecorderEvent::ModelAnswered { output, .. } => output.answer.as_ref().map_or(0, |answer| answer.text.len()),
            RecorderEvent::Amended { .. } => 0,
        }
    }
}
