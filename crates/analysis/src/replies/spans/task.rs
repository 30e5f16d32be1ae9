//! One trace of an agent's: what it does from a user's words to its reply. Its spans may come in any order, and twice.

use std::collections::{HashMap, HashSet};

use mcpfault_protocol::{digest::Digest, time::Time};

use super::{
    duplicates::DuplicateCalls,
    on_the_wire::OnTheWire,
    span::{Span, SpanKind, SpanReply},
};
use crate::{
    replies::summary::{TokenBill, TokenUsage},
    run::RunState,
};

/// A span that has tokens.
struct TokenUse {
    id: u64,
    began: Time,
    ended: Time,
    usage: TokenUsage,
    kind: SpanKind,
    /// It asks for a tool, or only embeds a text.
    goes_on: bool,
    first_reported: FirstReported,
}

/// Where another instrumentation has reported the same model call, if one has.
#[derive(Clone, Copy, PartialEq)]
enum FirstReported {
    Here,
    BySpan(u64),
    InAnotherTrace,
}

#[derive(Default)]
pub struct AgentTask {
    parents: HashMap<u64, Option<u64>>,
    /// The spans that have one with tokens beneath them, whether they have come yet or not.
    outer: HashSet<u64>,
    uses: Vec<TokenUse>,
    /// The service of its first span that had to do with a model, if that may name an agent of the run.
    pub service: Option<String>,
    pub is_an_agents: bool,
    pub has_a_model_call: bool,
    /// One of its model calls does more than embed a text.
    has_spoken_to_a_model: bool,
    pub conversation: Option<String>,
    pub began: Option<Time>,
    pub latest_end: Time,
    root_ended: Option<Time>,
    /// Whether a span that is no model call holds it together.
    pub has_enclosing_span: bool,
    last_asked_for_a_tool: Time,
    /// The rank of the best reply so far, as [`Span::rank_as_reply`] gives it.
    rank: Option<(bool, Time)>,
    /// That reply, until it is judged.
    pub reply: Option<SpanReply>,
    /// Whose it is, once it is known to be part of the run.
    pub agent: Option<String>,
    /// What it has added to the run's bill.
    pub charged: TokenBill,
}

impl AgentTask {
    /// A span that it has already changes nothing.
    pub fn add(&mut self, span: Span, trace: Digest, duplicates: &mut DuplicateCalls) {
        if self.parents.contains_key(&span.id) {
            return;
        }
        self.parents.insert(span.id, span.parent);
        if span.usage.is_some() || self.outer.contains(&span.id) {
            self.mark_outer(span.parent);
        }
        if let Some(usage) = span.usage {
            let first = if span.kind == SpanKind::Model { duplicates.first_of(&span, trace, usage) } else { None };
            let first_reported = match first {
                None => FirstReported::Here,
                Some((its_trace, id)) if its_trace == trace => FirstReported::BySpan(id),
                Some(_) => FirstReported::InAnotherTrace,
            };
            let Span { id, began, ended, kind, .. } = span;
            self.uses.push(TokenUse {
                id,
                began,
                ended,
                usage,
                kind,
                goes_on: span.asks_for_a_tool || span.only_embeds,
                first_reported,
            });
        }
        self.is_an_agents |= span.kind != SpanKind::Other;
        let is_a_model_call = span.kind == SpanKind::Model || span.usage.is_some();
        self.has_a_model_call |= is_a_model_call;
        self.has_spoken_to_a_model |= is_a_model_call && !span.only_embeds;
        self.began = Some(self.began.map_or(span.began, |began| began.min(span.began)));
        // Work that it has left running in the background does not keep it open.
        if span.kind != SpanKind::Other || span.is_root {
            self.latest_end = self.latest_end.max(span.ended);
        }
        if span.is_root {
            self.root_ended = self.root_ended.max(Some(span.ended));
            self.has_enclosing_span |= span.kind != SpanKind::Model;
        }
        if span.asks_for_a_tool {
            self.last_asked_for_a_tool = self.last_asked_for_a_tool.max(span.ended);
        }
        if span.rank_as_reply() > self.rank {
            self.rank = span.rank_as_reply();
            self.reply = span.reply;
        }
        self.conversation = self.conversation.take().or(span.conversation);
    }

    fn mark_outer(&mut self, mut next: Option<u64>) {
        while let Some(id) = next {
            let is_new = self.outer.insert(id);
            if !is_new {
                break;
            }
            next = self.parents.get(&id).copied().flatten();
        }
    }

    pub fn spans(&self) -> usize {
        self.parents.len()
    }

    pub fn reply_bytes(&self) -> usize {
        self.reply.as_ref().map_or(0, |reply| reply.text.len() + reply.asked.len())
    }

    /// Whether the span that holds all the others has come. A span is sent when it ends, so that one mostly comes last.
    pub fn is_over(&self) -> bool {
        self.root_ended.is_some_and(|ended| ended >= self.latest_end)
    }

    /// When it gave its reply. None if the model went on to ask for a tool, since that was then no reply to the user.
    pub fn replied_at(&self) -> Option<Time> {
        self.rank.map(|(_, at)| at).filter(|at| *at >= self.last_asked_for_a_tool)
    }

    /// Each model call once. An agent's own sum counts only if, in the end, nothing beneath it has told of any.
    fn counted(&self, is_closed: bool) -> impl Iterator<Item = &TokenUse> {
        let has_calls = self.uses.iter().any(|used| used.kind == SpanKind::Model);
        self.uses.iter().filter(move |used| {
            let is_counted_elsewhere = match used.first_reported {
                FirstReported::Here => false,
                FirstReported::BySpan(id) => !self.outer.contains(&id),
                FirstReported::InAnotherTrace => true,
            };
            let is_a_call = used.kind == SpanKind::Model || (is_closed && !has_calls);
            is_a_call && !is_counted_elsewhere && !self.outer.contains(&used.id)
        })
    }

    pub fn bill(&self, agent: &str, run: &RunState, is_closed: bool, on_the_wire: &OnTheWire) -> TokenBill {
        let mut bill = TokenBill::default();
        let mut tokens = 0;
        let mut is_on_the_wire = false;
        for used in self.counted(is_closed) {
            if on_the_wire.has_request(agent, used.usage, used.began, used.ended) {
                is_on_the_wire = true;
                continue;
            }
            let Some(stage) = run.stage_name_at(used.began) else { continue };
            let usage = bill.stage(stage).by_agent.entry(agent.into()).or_default();
            usage.input += used.usage.input;
            usage.output += used.usage.output;
            tokens += used.usage.total();
        }
        let Some(last) = self.uses.iter().max_by_key(|used| used.began) else { return bill };
        let first = self.uses.iter().map(|used| used.began).min().unwrap_or(last.began);
        if tokens > 0
            && let Some(stage) = run.stage_of_task(first, last.began)
        {
            // With no span around them, each model call is a trace. Only the one that asks for no tool ends a task.
            let is_a_task = if self.has_enclosing_span { self.has_spoken_to_a_model } else { !last.goes_on };
            let ends_here = last.first_reported != FirstReported::InAnotherTrace && is_a_task && !is_on_the_wire;
            let own = bill.stage(stage);
            own.tasks = ends_here.into();
            own.task_tokens = tokens;
        }
        bill
    }
}
