//! Which of the task's writes a run's write is, and whether the recorded answer is true of that run's world.

use super::{
    Lookup, Playback, RecordedWrite, ServerAccess, ToolAnswer, ToolRequest, World,
    matching::{self, Closeness},
    playback::in_own_words,
};

/// A write that a run has sent.
pub struct SentWrite<'a> {
    pub server: &'a str,
    pub request: &'a ToolRequest,
    /// As they came, with their `_meta`.
    pub params: &'a str,
    /// Whether it has been held back, for an earlier write that was sent with it to pass.
    pub has_waited: bool,
}

impl Playback {
    pub fn write(&self, world: &mut World, sent: &SentWrite, access: ServerAccess) -> Lookup {
        let SentWrite { server, request, params, .. } = *sent;
        let call = request.label();
        let Some((closeness, index)) = self.closest_write(world, sent, access) else {
            let why = format!("the agent makes a call to {call} that the task with no fault did not");
            let why = self.with_nearest(why, self.recording.writes.iter().map(|write| &write.request), request);
            return if self.is_real(world) { Lookup::NewWrite(why) } else { Lookup::Unknown(why) };
        };
        let write = &self.recording.writes[index];
        let Some(answer) = write.answer.clone() else { return Lookup::Unknown(format!("{call} never got its answer")) };
        if world.made.contains(&index) {
            if closeness > Closeness::Same || !self.is_a_harmless_repeat_of(index, world, sent) {
                return Lookup::Unknown(format!("the agent calls {call} once more than the task with no fault did"));
            }
            return Lookup::Answer(in_own_words(world, server, answer));
        }
        // These have been made in one of the two worlds, and not in the other.
        let differing =
            Vec::from_iter(self.writes_to(server).filter(|(other, _)| (*other < index) != world.made.contains(other)));
        if !sent.has_waited && differing.iter().any(|(other, _)| *other < index) {
            return Lookup::Early;
        }
        let matters = |(_, other): &&(usize, &RecordedWrite)| {
            matching::may_depend_on(&self.readers[server], request, &other.request, index)
        };
        if let Some((other_index, other)) = differing.iter().find(matters) {
            let how = if *other_index < index { "without the earlier" } else { "after the later" };
            return Lookup::Unknown(format!(
                "the agent calls {call} {how} {}, on which its answer may depend",
                other.request.label()
            ));
        }
        world.make(index, server, &write.request, request, params);
        Lookup::Answer(in_own_words(world, server, answer))
    }

    /// How close it is, and its index. Of two that are as close, it is the one that the run has yet to make.
    fn closest_write(&self, world: &World, sent: &SentWrite, access: ServerAccess) -> Option<(Closeness, usize)> {
        let is_made = |index: usize| world.made.contains(&index);
        let next = self.writes_to(sent.server).find(|(index, _)| !is_made(*index));
        if let Some((index, _)) = next.filter(|(_, write)| write.request == *sent.request) {
            return Some((Closeness::Equal, index));
        }
        // A task may make two writes that are alike, and they are then two writes.
        let candidates =
            self.writes_to(sent.server).filter(|(index, _)| access != ServerAccess::Task || !is_made(*index));
        let close = candidates.filter_map(|(index, write)| {
            Some((self.closeness(sent.server, &write.request, sent.request, index)?, index))
        });
        // But a retry is not to be taken for a write that the task makes only after some others.
        close.min_by_key(|(closeness, index)| {
            let is_next = next.is_some_and(|(next, _)| next == *index);
            (*closeness, !is_next, !self.is_a_harmless_repeat_of(*index, world, sent), is_made(*index))
        })
    }

    fn is_a_harmless_repeat_of(&self, index: usize, world: &World, sent: &SentWrite) -> bool {
        let Some((_, earlier)) = world.latest_writes.get(sent.server).filter(|(latest, _)| *latest == index) else {
            return false;
        };
        matching::is_harmless_repeat(&self.readers[sent.server], &sent.request.label(), earlier, sent.params)
    }

    fn writes_to(&self, server: &str) -> impl Iterator<Item = (usize, &RecordedWrite)> {
        self.recording.writes.iter().enumerate().filter(move |(_, write)| write.server == server)
    }

    /// Notes a write that is about to be sent. [`Self::finish_write`] must follow.
    pub fn begin_write(&mut self, server: &str, request: &ToolRequest) {
        self.recording.writes.push(RecordedWrite { server: server.into(), request: request.clone(), answer: None });
    }

    /// With no answer, the server has turned the write down unread.
    pub fn finish_write(&mut self, answer: Option<ToolAnswer>) {
        let Some(write) = self.recording.writes.pop() else { return };
        if answer.is_some() {
            self.recording.writes.push(RecordedWrite { answer, ..write });
        }
    }
}
