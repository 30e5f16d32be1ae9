//! The reads that we send a real server of our own accord. Each is its list of tools, or a read that the agent has made.

use std::time::Duration;

use mcpfault_wire::json;
use tokio::time::timeout;

use super::{
    real::{Caller, Refusal, Reply},
    shared::{Server, Shared, WorldRead},
};
use crate::recording::{ToolAnswer, ToolRequest, World};

const READ_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_PAGES: usize = 200;
/// For each write.
const MAX_READ_AGAIN: usize = 40;
const MAX_READS_TO_CHECK_STATE: usize = 3;

/// Learns which tools only read, whether or not the agent lists them. It fails only if the agent has to sign in first.
pub async fn list_tools(shared: &Shared, server: &Server, caller: &Caller) -> Result<(), Refusal> {
    let list = async || {
        let mut request = ToolRequest::list_of_tools(None);
        for _ in 0..MAX_PAGES {
            let Some(page) = page_of_tools(shared, server, caller, &request).await? else { break };
            match json::get(page.body.as_str(), "nextCursor").filter(|cursor| *cursor != "null") {
                Some(cursor) => request = ToolRequest::list_of_tools(Some(cursor)),
                None => break,
            }
        }
        Ok(())
    };
    server.has_listed_tools.get_or_try_init(list).await.copied()
}

async fn page_of_tools(
    shared: &Shared,
    server: &Server,
    caller: &Caller,
    request: &ToolRequest,
) -> Result<Option<ToolAnswer>, Refusal> {
    let recorded =
        shared.playback.lock().readings(&server.name, request).next().map(|(_, read)| read.answers[0].clone());
    if recorded.is_some() || shared.is_replay() {
        return Ok(recorded);
    }
    match timeout(READ_TIMEOUT, server.real.ask_as_the_agent(Some(caller), request)).await {
        Ok(Ok(Reply::Answered(page))) => {
            shared.playback.lock().add_read(&World::default(), &server.name, request, page.clone());
            Ok(Some(page))
        }
        Ok(Ok(Reply::Refused(refusal))) if refusal.wants_a_sign_in() => Err(refusal),
        _ => Ok(None),
    }
}

/// After a write, reads again what was read just before it, and what the task read first. An agent that is not told how the
/// write went looks in the same ways, and one that starts over reads the same things.
pub async fn read_again(shared: &Shared) {
    let _same_world = shared.real_world.read().await;
    let writes = shared.playback.lock().recording.writes.len();
    let is_just_before = |read: &&WorldRead| read.after_writes + 1 == writes;
    let mut reads = Vec::from_iter(shared.looks.lock().iter().filter(is_just_before).cloned());
    reads.sort();
    let is_wanted = |read: &&WorldRead| is_just_before(read) || read.after_writes == 0;
    let mut of_the_task = Vec::from_iter(shared.task_reads.lock().iter().filter(is_wanted).cloned());
    of_the_task.sort();
    reads.extend(of_the_task.into_iter().rev());

    for WorldRead { server, request, .. } in reads.into_iter().take(MAX_READ_AGAIN) {
        let server = &shared.servers[server];
        let is_recorded =
            shared.playback.lock().readings(&server.name, &request).any(|(_, read)| read.after_writes == writes);
        let is_in_doubt =
            server.was_written_to_earlier && server.has_kept_writes.get().is_none_or(|kept| *kept == Some(false));
        if !is_recorded
            && !is_in_doubt
            && let Some(answer) = read(server, &request).await
        {
            shared.playback.lock().add_read(&World::default(), &server.name, &request, answer);
        }
    }
}

/// Goes by the reads whose answers the task's writes have changed. None if there are none.
pub async fn has_kept_writes(shared: &Shared, server: &Server) -> Option<bool> {
    let mut changed = Vec::new();
    {
        let playback = shared.playback.lock();
        let writes = playback.recording.writes.len();
        for now in playback.reads(&server.name).iter().filter(|read| read.after_writes == writes) {
            let first = playback.readings(&server.name, &now.request).min_by_key(|(_, read)| read.after_writes);
            if let Some((_, first)) = first.filter(|(_, first)| first.answers[0] != now.answers[0]) {
                changed.push((now.request.clone(), first.answers[0].clone()));
            }
        }
    }
    let mut found = None;
    for (request, before_the_writes) in changed.into_iter().take(MAX_READS_TO_CHECK_STATE) {
        match read(server, &request).await {
            Some(answer) if answer == before_the_writes => return Some(false),
            Some(_) => found = Some(true),
            None => {}
        }
    }
    found
}

async fn read(server: &Server, request: &ToolRequest) -> Option<ToolAnswer> {
    // What the recording has hidden cannot be sent.
    if request.params.as_str().contains(crate::secrets::HIDDEN) {
        return None;
    }
    match timeout(READ_TIMEOUT, server.real.ask_as_the_agent(None, request)).await {
        Ok(Ok(Reply::Answered(answer))) if answer.status.is_none() => Some(answer),
        _ => None,
    }
}
