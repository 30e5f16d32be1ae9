//! Finds the answer that a read would get in a run's world, and keeps those that come from the servers. `writes` does that for writes.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use mcpfault_crds::experiment::Experiment;
use mcpfault_proxy::CallReader;

use super::{
    JsonText, RecordedRead, Recording, RequestKind, ToolAnswer, ToolRequest, World,
    matching::{self, Closeness},
    rewording::Rewording,
};

/// An agent that polls for longer than the latest late commit is waiting for a change that a recording cannot give it.
const LONGEST_POLLING: Duration = Duration::from_secs(35);

pub struct Playback {
    pub recording: Recording,
    pub(super) readers: HashMap<String, CallReader>,
    /// For a server and a request, its indexes among that server's reads: one for each world.
    index: HashMap<(String, ToolRequest), Vec<usize>>,
    /// Whether messages may quote arguments, as they may if the recording is the user's own file.
    shows_values: bool,
}

#[derive(Debug, PartialEq)]
pub enum Lookup {
    Answer(ToolAnswer),
    /// The server is in the run's world, and can be asked.
    AskServer,
    /// The run has made all of the task's writes so far, and this may be the next. The words are for a run that may not make it.
    NewWrite(String),
    /// It is a write of the task's, and an earlier one to its server has not come. That may be on its way.
    Early,
    /// Why there is no answer, in words that name the call.
    Unknown(String),
}

/// What a run may ask of the real servers.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerAccess {
    None,
    Reads,
    /// It has no fault, so whatever it does is a step of the task.
    Task,
}

impl Playback {
    /// The recording must have an entry for each server that is going to be asked about.
    pub fn new(recording: Recording, experiment: &Experiment, shows_values: bool) -> Playback {
        let mut index: HashMap<_, Vec<usize>> = HashMap::new();
        for (name, server) in &recording.servers {
            for (at, read) in server.reads.iter().enumerate() {
                index.entry((name.clone(), read.request.clone())).or_default().push(at);
            }
        }
        let mut playback = Playback { recording, readers: HashMap::new(), index, shows_values };
        playback.declare(experiment);
        playback
    }

    /// From now on, calls are judged with this experiment's `tools`.
    pub fn declare(&mut self, experiment: &Experiment) {
        for (name, server) in &self.recording.servers {
            let reader = CallReader::new(experiment.clone(), name);
            for read in &server.reads {
                read.answers.iter().for_each(|answer| teach(&reader, &read.request, answer, read.after_writes));
            }
            self.readers.insert(name.clone(), reader);
        }
    }

    /// A call that was recorded as a read stays one, though this experiment may not say so.
    pub fn is_a_write(&self, server: &str, request: &ToolRequest) -> bool {
        match request.kind() {
            RequestKind::ToolCall if self.readings(server, request).next().is_some() => false,
            RequestKind::ToolCall => !self.readers[server].only_reads(request.params.as_str()),
            kind => kind == RequestKind::Unknown,
        }
    }

    pub fn reads(&self, server: &str) -> &[RecordedRead] {
        &self.recording.servers[server].reads
    }

    /// The recorded reads of exactly this request, each with its index.
    pub fn readings(&self, server: &str, request: &ToolRequest) -> impl Iterator<Item = (usize, &RecordedRead)> {
        let indexes = self.index.get(&(server.into(), request.clone())).into_iter().flatten();
        let reads = self.reads(server);
        indexes.map(|at| (*at, &reads[*at]))
    }

    /// For a request that is about the server itself. Its answer stands until the task has seen another.
    pub fn describe(&self, world: &World, server: &str, request: &ToolRequest, access: ServerAccess) -> Lookup {
        let readings = || self.readings(server, request).map(|(_, read)| read);
        let so_far =
            readings().filter(|read| read.after_writes <= world.made.len()).max_by_key(|read| read.after_writes);
        let Some(read) = so_far.or_else(|| readings().min_by_key(|read| read.after_writes)) else {
            return match access {
                ServerAccess::None => Lookup::Unknown(format!("the recording has no {} of {server}", request.label())),
                _ => Lookup::AskServer,
            };
        };
        let may_have_changed = request.kind() != RequestKind::Greeting && read.after_writes < world.made.len();
        if access == ServerAccess::Task && may_have_changed && self.is_real(world) {
            return Lookup::AskServer;
        }
        Lookup::Answer(read.answers[0].clone())
    }

    pub fn read(
        &self,
        world: &mut World,
        server: &str,
        request: &ToolRequest,
        access: ServerAccess,
        now: Instant,
    ) -> Lookup {
        let call = request.label();
        let Some(after_writes) = world.writes_in_order() else {
            let label = |index: Option<usize>| index.map(|index| self.recording.writes[index].request.label());
            let how = match label(world.first_missed()) {
                Some(missed) => format!("going on without {missed}"),
                None => format!("putting {} after a later write", label(world.made_late).unwrap_or_default()),
            };
            return Lookup::Unknown(format!("the agent calls {call} after {how}, which the servers never saw"));
        };
        let may_ask = access != ServerAccess::None && self.is_real(world);
        let equal = self.readings(server, request).find(|(_, read)| read.after_writes == after_writes);
        let found = match equal {
            None if may_ask => return Lookup::AskServer,
            None => self.closest_read(server, request, after_writes),
            found => found,
        };
        let Some((at, read)) = found else { return Lookup::Unknown(self.why_unread(server, request, after_writes)) };

        let count = world.reads.entry((server.into(), at)).or_default();
        if count.times >= read.answers.len() {
            if may_ask {
                return Lookup::AskServer;
            }
            if now - *count.repeated_since.get_or_insert(now) > LONGEST_POLLING {
                return Lookup::Unknown(format!("the agent keeps calling {call}, whose recorded answer cannot change"));
            }
        }
        let mut answer = read.answers[count.times.min(read.answers.len() - 1)].clone();
        count.times += 1;
        if read.request != *request {
            let mut of_this_read = Rewording::default();
            of_this_read.add(&read.request, request);
            answer.body = JsonText::of(&of_this_read.as_own(answer.body.as_str()));
        }
        if world.rewordings.get(server).is_some_and(|rewording| rewording.casts_doubt_on(request, answer.body.as_str()))
        {
            return Lookup::Unknown(format!(
                "the agent calls {call} after a write in other words than the recorded one"
            ));
        }
        Lookup::Answer(in_own_words(world, server, answer))
    }

    fn closest_read(&self, server: &str, request: &ToolRequest, after_writes: usize) -> Option<(usize, &RecordedRead)> {
        let in_that_world = self.reads(server).iter().enumerate().filter(|(_, read)| read.after_writes == after_writes);
        let close = in_that_world
            .filter_map(|(at, read)| Some((self.closeness(server, &read.request, request, after_writes)?, at, read)));
        let same = close.filter(|(closeness, _, read)| matching::is_one_read(*closeness, &read.request, request));
        same.min_by_key(|(closeness, _, read)| (*closeness, &read.request)).map(|(_, at, read)| (at, read))
    }

    fn why_unread(&self, server: &str, request: &ToolRequest, after_writes: usize) -> String {
        let when = match (self.recording.writes.get(after_writes), self.recording.writes.last()) {
            (Some(next), _) => format!(" before {}", next.request.label()),
            (None, Some(last)) => format!(" after {}", last.request.label()),
            (None, None) => String::new(),
        };
        let why = format!("the agent makes a call to {}{when} that was not recorded", request.label());
        if self.readings(server, request).next().is_some() {
            return format!("{why} at that point");
        }
        self.with_nearest(why, self.reads(server).iter().map(|read| &read.request), request)
    }

    pub(super) fn closeness(
        &self,
        server: &str,
        recorded: &ToolRequest,
        own: &ToolRequest,
        after_writes: usize,
    ) -> Option<Closeness> {
        matching::closeness(&self.readers[server], recorded, own, after_writes, |text| self.mentions(text))
    }

    fn mentions(&self, text: &str) -> bool {
        let has_it = |request: &ToolRequest, answers: &[ToolAnswer]| {
            request.params.as_str().contains(text) || answers.iter().any(|answer| answer.body.as_str().contains(text))
        };
        let mut reads = self.recording.servers.values().flat_map(|server| &server.reads);
        reads.any(|read| has_it(&read.request, &read.answers))
            || self.recording.writes.iter().any(|write| has_it(&write.request, write.answer.as_slice()))
    }

    pub(super) fn with_nearest<'a>(
        &self,
        why: String,
        recorded: impl Iterator<Item = &'a ToolRequest>,
        own: &ToolRequest,
    ) -> String {
        match matching::nearest(recorded, own, self.shows_values) {
            Some(nearest) => format!("{why}; {nearest}"),
            None => why,
        }
    }

    /// Whether this world is the one that the real servers are in.
    pub(super) fn is_real(&self, world: &World) -> bool {
        world.made.len() == self.recording.writes.len()
    }

    /// Keeps what a server has just answered to a read, unless another run has got as far meanwhile.
    pub fn add_read(&mut self, world: &World, server: &str, request: &ToolRequest, answer: ToolAnswer) {
        let after_writes = self.recording.writes.len();
        teach(&self.readers[server], request, &answer, after_writes);
        let is_about_data = !matches!(request.kind(), RequestKind::Greeting | RequestKind::AboutTheServer);
        let latest = self.readings(server, request).max_by_key(|(_, read)| read.after_writes);
        let in_this_world = latest.filter(|(_, read)| read.after_writes == after_writes).map(|(at, _)| at);
        if !is_about_data && (in_this_world.is_some() || latest.is_some_and(|(_, read)| read.answers[0] == answer)) {
            return;
        }
        let Some(reads) = self.recording.servers.get_mut(server).map(|server| &mut server.reads) else { return };
        if let Some(at) = in_this_world {
            let times = world.reads.get(&(server.into(), at)).map_or(0, |count| count.times);
            if times >= reads[at].answers.len() {
                reads[at].answers.push(answer);
            }
            return;
        }
        self.index.entry((server.into(), request.clone())).or_default().push(reads.len());
        reads.push(RecordedRead { after_writes, request: request.clone(), answers: vec![answer] });
    }
}

fn teach(reader: &CallReader, request: &ToolRequest, answer: &ToolAnswer, after_writes: usize) {
    if answer.is_rpc_error {
        return;
    }
    if request.lists_tools() {
        reader.learn_tools(answer.body.as_str());
    } else if request.kind() == RequestKind::ToolCall {
        reader.learn_result(request.params.as_str(), answer.body.as_str(), after_writes);
    }
}

pub(super) fn in_own_words(world: &World, server: &str, answer: ToolAnswer) -> ToolAnswer {
    match world.rewordings.get(server) {
        Some(rewording) => ToolAnswer { body: JsonText::of(&rewording.as_own(answer.body.as_str())), ..answer },
        None => answer,
    }
}
