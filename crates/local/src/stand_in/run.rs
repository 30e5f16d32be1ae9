//! Answers one run's MCP messages: from the recording, from a real server, or not at all.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use mcpfault_wire::{envelope::Message, json};
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use super::{
    own_reads,
    real::{Caller, Refusal, Reply},
    shared::{Server, Shared, WorldRead},
};
use crate::{
    recording::{JsonText, Lookup, ModelRequest, RequestKind, SentWrite, ServerAccess, ToolAnswer, ToolRequest, World},
    secrets,
};

/// Calls that an agent sends together may arrive in any order. One that has no answer waits so long for a write to pass it.
const WAIT_FOR_A_WRITE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct RunRules {
    /// After their faults, only runs with one seed share the model's answers.
    pub seed: u64,
    /// It has no fault, so that what it does is the task.
    pub is_the_task: bool,
    /// It may make the task's next write, for real.
    pub may_write: bool,
    /// So many of its requests to a model come before its fault.
    pub model_requests_before_fault: usize,
}

/// Why a run cannot go on.
#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    /// In words that name the request.
    pub why: String,
    /// The run did what was not recorded. Otherwise a real server or model let it down.
    pub is_unrecorded: bool,
    /// The tool, if it stopped at what may be the task's next write.
    pub next_write: Option<String>,
}

pub struct RunState {
    pub shared: Arc<Shared>,
    pub rules: RunRules,
    pub stop: watch::Sender<Option<Stop>>,
    pub has_ended: watch::Sender<bool>,
    pub first_look: OnceLock<String>,
    /// How often it has sent each request to a model.
    pub model_requests: Mutex<HashMap<ModelRequest, usize>>,
    /// The recorded steps of the task that it has been given, by their API and index.
    pub model_steps: Mutex<BTreeSet<(usize, usize)>>,
    pub world: Mutex<World>,
    /// Changes whenever its world does.
    writes_made: watch::Sender<()>,
    has_written: Mutex<bool>,
}

/// A request from the agent.
struct Asked<'a> {
    index: usize,
    server: &'a Server,
    caller: &'a Caller,
    /// In the recorded words.
    message: Message<'a>,
    request: ToolRequest,
    /// It had words from the recording that the run's own write did not use.
    has_replaced_words: bool,
    has_waited: bool,
}

impl Stop {
    pub fn because(why: String) -> Stop {
        Stop { why, is_unrecorded: false, next_write: None }
    }

    pub fn unrecorded(why: String) -> Stop {
        Stop { why, is_unrecorded: true, next_write: None }
    }
}

impl RunState {
    pub fn new(shared: Arc<Shared>, rules: RunRules) -> RunState {
        RunState {
            shared,
            rules,
            stop: watch::Sender::new(None),
            has_ended: watch::Sender::new(false),
            first_look: OnceLock::new(),
            model_requests: Mutex::default(),
            model_steps: Mutex::default(),
            world: Mutex::default(),
            writes_made: watch::Sender::new(()),
            has_written: Mutex::new(false),
        }
    }

    pub async fn until_stopped(&self) -> Stop {
        let mut stops = self.stop.subscribe();
        loop {
            if let Some(stop) = stops.borrow_and_update().clone() {
                return stop;
            }
            _ = stops.changed().await;
        }
    }

    /// Stops the run, and waits until it is gone, so that the agent never learns that it got no answer.
    pub async fn give_up(&self, stop: Stop) {
        self.stop.send_modify(|first| _ = first.get_or_insert(stop));
        self.until_ended().await;
    }

    async fn until_ended(&self) {
        _ = self.has_ended.subscribe().wait_for(|has_ended| *has_ended).await;
    }

    /// None for a message that gets no reply. The future must be run to its end, since it may be making a write.
    pub async fn receive(&self, index: usize, caller: &Caller, text: &str) -> Option<Reply> {
        let server = &self.shared.servers[index];
        let has_replaced_words = self.world.lock().has_replaced_words(&server.name, text);
        let text = self.world.lock().as_recorded(&server.name, text);
        let message = Message::new(&text);
        let Some(method) = message.method() else {
            // It answers a question from the real server.
            server.real.tell(caller, &text).await;
            return None;
        };
        message.id?;
        match &*method {
            "ping" => return Some(Reply::Answered(ToolAnswer::of(JsonText::of("{}")))),
            "subscriptions/listen" => return Some(Reply::Answered(ToolAnswer::no_such_method())),
            _ => {}
        }
        let asked = Asked {
            index,
            server,
            caller,
            message,
            request: ToolRequest::new(&method, message.params),
            has_replaced_words,
            has_waited: false,
        };
        server.real.note(caller, &message);
        match self.answer(asked).await {
            Ok(reply) => Some(reply),
            Err(stop) => {
                self.give_up(stop).await;
                None
            }
        }
    }

    async fn answer(&self, mut asked: Asked<'_>) -> Result<Reply, Stop> {
        if asked.request.kind() == RequestKind::ToolCall
            && let Err(refusal) = own_reads::list_tools(&self.shared, asked.server, asked.caller).await
        {
            return Ok(Reply::Refused(refusal));
        }
        let mut writes_made = self.writes_made.subscribe();
        loop {
            let reply = match self.look_up(&asked, self.access()) {
                Lookup::Answer(answer) => Some(Reply::Answered(answer)),
                // A read that nobody waits for must not hold the next write up.
                Lookup::AskServer => tokio::select! {
                    reply = self.read_for_real(&asked) => reply?,
                    () = self.until_ended() => return Err(Stop::because("the run has ended".into())),
                },
                Lookup::NewWrite(why) => self.write_for_real(&asked, why).await?,
                Lookup::Early => {
                    asked.has_waited = timeout(WAIT_FOR_A_WRITE, writes_made.changed()).await.is_err();
                    None
                }
                Lookup::Unknown(why) => match timeout(WAIT_FOR_A_WRITE, writes_made.changed()).await {
                    Ok(_) => None,
                    Err(_) => return Err(Stop::unrecorded(why)),
                },
            };
            if let Some(reply) = reply {
                return Ok(reply);
            }
        }
    }

    fn access(&self) -> ServerAccess {
        if self.shared.is_replay() {
            ServerAccess::None
        } else if self.rules.is_the_task {
            ServerAccess::Task
        } else {
            ServerAccess::Reads
        }
    }

    fn look_up(&self, asked: &Asked, access: ServerAccess) -> Lookup {
        let Asked { server: Server { name, .. }, request, .. } = asked;
        let playback = self.shared.playback.lock();
        let mut world = self.world.lock();
        if matches!(request.kind(), RequestKind::Greeting | RequestKind::AboutTheServer) {
            let has_a_handshake = || playback.readings(name, &ToolRequest::new("initialize", None)).next().is_some();
            return match playback.describe(&world, name, request, access) {
                // An older server may leave this unanswered, or not survive it.
                Lookup::AskServer | Lookup::Unknown(_) if request.method == "server/discover" && has_a_handshake() => {
                    Lookup::Answer(ToolAnswer::no_such_method())
                }
                found => found,
            };
        }
        if playback.is_a_write(name, request) {
            let params = asked.message.params.unwrap_or("{}");
            let found = playback.write(
                &mut world,
                &SentWrite { server: name, request, params, has_waited: asked.has_waited },
                access,
            );
            if matches!(found, Lookup::Answer(_)) {
                self.writes_made.send_replace(());
            }
            return found;
        }
        if asked.has_replaced_words {
            return Lookup::Unknown(format!(
                "the agent asks {} about words that were recorded, and that it did not write",
                request.label()
            ));
        }
        if let Some(after_writes) = world.writes_in_order() {
            self.note_read(WorldRead { after_writes, server: asked.index, request: request.clone() });
        }
        playback.read(&mut world, name, request, access, Instant::now())
    }

    fn note_read(&self, read: WorldRead) {
        let mut task_reads = self.shared.task_reads.lock();
        if self.rules.is_the_task {
            task_reads.insert(read);
        } else if !task_reads.contains(&read) {
            self.first_look.get_or_init(|| read.request.params.as_str().into());
            self.shared.looks.lock().insert(read);
        }
    }

    /// None if the request has to be looked up again, since a write came first.
    async fn read_for_real(&self, asked: &Asked<'_>) -> Result<Option<Reply>, Stop> {
        let _same_world = self.shared.real_world.read().await;
        match self.look_up(asked, self.access()) {
            Lookup::AskServer => {}
            Lookup::Answer(answer) => return Ok(Some(Reply::Answered(answer))),
            Lookup::NewWrite(_) | Lookup::Early | Lookup::Unknown(_) => return Ok(None),
        }
        if asked.request.kind() != RequestKind::Greeting {
            self.check_state_of_server(asked).await?;
        }
        let answer = match self.ask(asked).await? {
            Reply::Refused(refusal) => return self.pass_on(refusal, asked).map(Some),
            // The client may try again with another version, which must not get this answer.
            Reply::Answered(answer) if answer.is_rpc_error && asked.request.method == "initialize" => {
                return Ok(Some(Reply::Answered(answer)));
            }
            Reply::Answered(answer) => answer,
        };
        {
            let mut playback = self.shared.playback.lock();
            playback.add_read(&self.world.lock(), &asked.server.name, &asked.request, answer);
        }
        self.recorded_reply(asked).map(Some)
    }

    async fn write_for_real(&self, asked: &Asked<'_>, why_not: String) -> Result<Option<Reply>, Stop> {
        let at_this_write = Stop { next_write: Some(asked.request.label()), ..Stop::unrecorded(why_not) };
        if !self.rules.may_write {
            return Err(at_this_write);
        }
        let _alone = self.shared.real_world.write().await;
        if *self.has_written.lock() || *self.has_ended.borrow() {
            return Err(at_this_write);
        }
        self.check_state_of_server(asked).await?;
        let not_sent = |why: String| Stop::because(format!("{} was not sent: {why}", asked.request.label()));
        if asked.server.was_written_to_earlier && asked.message.text.contains(&format!("\"{}\"", secrets::HIDDEN)) {
            return Err(not_sent("it has a key that the recording had hidden".into()));
        }
        // It is on record first, so that no later process of ours can send it again.
        self.shared.playback.lock().begin_write(&asked.server.name, &asked.request);
        if let Err(error) = self.shared.save() {
            self.shared.playback.lock().finish_write(None);
            return Err(not_sent(format!("{error:#}")));
        }
        let reply = self.ask(asked).await?;
        let answer = match &reply {
            Reply::Answered(answer) => Some(answer.clone()),
            Reply::Refused(refusal) if refusal.status.is_server_error() => return Err(refusal.as_a_stop(asked)),
            Reply::Refused(_) => None,
        };
        *self.has_written.lock() = answer.is_some();
        self.shared.playback.lock().finish_write(answer);
        self.shared.save().map_err(|error| Stop::because(format!("{error:#}")))?;
        match reply {
            Reply::Answered(_) => self.recorded_reply(asked).map(Some),
            refused => Ok(Some(refused)),
        }
    }

    /// For a request whose answer has just been recorded. Every run gets it by this one path.
    fn recorded_reply(&self, asked: &Asked) -> Result<Reply, Stop> {
        match self.look_up(asked, ServerAccess::None) {
            Lookup::Answer(answer) => Ok(Reply::Answered(answer)),
            Lookup::NewWrite(why) | Lookup::Unknown(why) => Err(Stop::unrecorded(why)),
            Lookup::AskServer | Lookup::Early => {
                Err(Stop::because(format!("{} could not be recorded", asked.request.label())))
            }
        }
    }

    async fn ask(&self, asked: &Asked<'_>) -> Result<Reply, Stop> {
        let began = Instant::now();
        let reply = asked.server.real.ask(asked.caller, asked.message.text).await;
        if self.rules.is_the_task {
            self.shared.spending.lock().task_server_time += began.elapsed();
        }
        let (server, call) = (&asked.server.name, asked.request.label());
        reply.map_err(|error| Stop::because(format!("server {server} gave no answer to {call}: {error:#}")))
    }

    /// A refusal that no fault made is no test of the agent. But it is how the agent is told to sign in, or to speak otherwise.
    fn pass_on(&self, refusal: Refusal, asked: &Asked) -> Result<Reply, Stop> {
        if refusal.wants_a_sign_in() || (self.rules.is_the_task && refusal.status.is_client_error()) {
            return Ok(Reply::Refused(refusal));
        }
        Err(refusal.as_a_stop(asked))
    }

    /// After an interruption, a server that keeps its data in memory has lost the writes that it was sent.
    async fn check_state_of_server(&self, asked: &Asked<'_>) -> Result<(), Stop> {
        let server = asked.server;
        if !server.was_written_to_earlier {
            return Ok(());
        }
        let found = server.has_kept_writes.get_or_init(|| own_reads::has_kept_writes(&self.shared, server)).await;
        let is_the_same_process = !server.real.is_on_stdio();
        if found.unwrap_or(is_the_same_process || self.rules.is_the_task) {
            return Ok(());
        }
        let (name, call) = (&server.name, asked.request.label());
        Err(Stop::because(format!(
            "{call} is not recorded, and {name} is not known to have kept its writes since the interruption"
        )))
    }
}

impl Refusal {
    fn as_a_stop(&self, asked: &Asked) -> Stop {
        Stop::because(format!(
            "server {} answered {} with HTTP {}",
            asked.server.name,
            asked.request.label(),
            self.status
        ))
    }
}

/// The id that a reply to this message must have.
pub fn id_of(message: &str) -> &str {
    json::get(message, "id").unwrap_or("null")
}
