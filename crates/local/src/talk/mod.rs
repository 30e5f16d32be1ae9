//! Has personas talk to an agent, stage by stage.

pub mod agent;
pub mod local;
pub mod script;
#[cfg(test)]
mod tests;

use anyhow::{Context, anyhow};
use mcpfault_analysis::replies::{Speaker, Transcript, Utterance};
use mcpfault_crds::{experiment::Experiment, spec::Conversation};
use mcpfault_protocol::{digest::HashKey, time::Time};
use serde_json::{Value, json};

use self::{
    agent::AgentClient,
    script::{ConversationsFile, Persona},
};
use crate::{chat::model::Model, run::local_run::LocalStages, secrets::hide_in_quote};

/// The model that plays a persona writes this to end its conversation.
const END_MARK: &str = "[END]";
const DEFAULT_MAX_TURNS: u32 = 4;
/// A line of progress shows this much of a reply.
const MAX_SHOWN_CHARS: usize = 120;

/// The run that the conversations take place in.
#[expect(async_fn_in_trait, reason = "a talk is never sent to another thread")]
pub trait Stages {
    /// Waits until this stage is on. False if the run is past it.
    async fn reach(&self, stage: usize) -> anyhow::Result<bool>;

    async fn leave(&self, stage: &str) -> anyhow::Result<()>;
}

impl Stages for LocalStages {
    async fn reach(&self, stage: usize) -> anyhow::Result<bool> {
        Ok(self.until_in(stage).await)
    }

    async fn leave(&self, stage: &str) -> anyhow::Result<()> {
        self.move_on_from(stage);
        Ok(())
    }
}

pub struct Talk<'a> {
    script: &'a ConversationsFile,
    experiment: &'a Experiment,
    pub agent: AgentClient,
    model: Option<Model>,
    /// Whether a conversation is named by `traceparent`, so that its id must have the form of a trace id.
    by_trace_id: bool,
    pub transcript: Vec<Utterance>,
    /// The conversations that were not held as written, and why.
    pub mishaps: Vec<String>,
}

impl<'a> Talk<'a> {
    pub fn transcript_of_the_run(&self) -> Transcript {
        Transcript { utterances: self.transcript.clone(), is_of_the_run: true, ..Transcript::default() }
    }

    pub fn new(
        script: &'a ConversationsFile,
        experiment: &'a Experiment,
        agent_url: Option<&str>,
    ) -> anyhow::Result<Talk<'a>> {
        script.check_stages(experiment)?;
        let header = match &experiment.traffic.conversation {
            Some(Conversation::Header(name)) => name,
            _ => "x-conversation-id",
        };
        Ok(Talk {
            script,
            experiment,
            agent: AgentClient::new(&script.agent, agent_url, header)?,
            model: script
                .model
                .as_ref()
                .map(|model| Model::new(&model.url, model.name.clone()))
                .transpose()
                .context("model.url")?,
            by_trace_id: header.eq_ignore_ascii_case("traceparent"),
            transcript: Vec::new(),
            mishaps: Vec::new(),
        })
    }

    /// Holds one conversation after another, so that the same seed gives the same run. `advance` ends each stage when
    /// its conversations are done. `tell` gets a line on each conversation.
    pub async fn play(&mut self, stages: &impl Stages, advance: bool, tell: impl Fn(&str)) -> anyhow::Result<()> {
        let mut number = 0;
        for (index, stage) in self.experiment.stages.iter().enumerate() {
            for persona in self.script.conversations.iter().filter(|persona| persona.stage == stage.name) {
                for _ in 0..persona.repeats.unwrap_or(1) {
                    number += 1;
                    let outcome = if stages.reach(index).await? {
                        self.converse(persona, number).await
                    } else {
                        Err(anyhow!("stage {} was over before its turn; make the stage longer", stage.name))
                    };
                    let name = persona.conversation_name(number);
                    let said = match outcome {
                        Ok(last_reply) => last_reply,
                        Err(error) => {
                            self.mishaps.push(format!("conversation {name} was not finished: {error:#}"));
                            format!("not finished: {error:#}")
                        }
                    };
                    tell(&format!("{} / {name}: {}", stage.name, as_short_line(&said)));
                }
            }
            if advance && stages.reach(index).await? {
                stages.leave(&stage.name).await?;
            }
        }
        Ok(())
    }

    /// Gives the agent's last reply.
    async fn converse(&mut self, persona: &Persona, number: u32) -> anyhow::Result<String> {
        let name = persona.conversation_name(number);
        let id = if self.by_trace_id {
            format!("{:?}{number:016x}", HashKey::from_seed(self.experiment.seed).caller(&name))
        } else {
            name
        };
        let mut messages = Vec::new();
        let mut last = String::new();
        while let Some(said) = self.next_turn(persona, number, &messages).await? {
            self.record(&id, Speaker::User, &said, None, &mut messages);
            let reply = self.agent.answer(&id, &messages).await.context("the agent did not answer")?;
            self.record(&id, Speaker::Assistant, &reply.text, reply.tokens, &mut messages);
            last = reply.text;
        }
        Ok(last)
    }

    /// What the user says next. None if the conversation is over.
    async fn next_turn(&self, persona: &Persona, number: u32, messages: &[Value]) -> anyhow::Result<Option<String>> {
        let turns_taken = messages.len() / 2;
        if persona.turns.is_empty()
            && let Some(model) = &self.model
        {
            if turns_taken >= persona.max_turns.unwrap_or(DEFAULT_MAX_TURNS) as usize {
                return Ok(None);
            }
            return improvise_turn(model, persona, number, messages).await;
        }
        Ok(persona.turns.get(turns_taken).map(|turn| with_number(turn, number)))
    }

    fn record(
        &mut self,
        conversation: &str,
        role: Speaker,
        content: &str,
        tokens: Option<u64>,
        messages: &mut Vec<Value>,
    ) {
        messages.push(json!({"role": role, "content": content}));
        let said = Utterance::new(Time::now(), Some(conversation.into()), role, content.into());
        self.transcript.push(Utterance { tokens, ..said });
    }
}

/// Has the model write the persona's next message. None if it ends the conversation.
async fn improvise_turn(
    model: &Model,
    persona: &Persona,
    number: u32,
    messages: &[Value],
) -> anyhow::Result<Option<String>> {
    let instructions = format!(
        "You are a customer talking to a support agent. {} Your goal: {} Write only your next message. \
         When the goal is met, or plainly cannot be, write only {END_MARK}.",
        persona.persona.as_deref().unwrap_or_default(),
        persona.goal.as_deref().unwrap_or_default()
    );
    let mut prompt = vec![
        json!({"role": "system", "content": with_number(&instructions, number)}),
        json!({"role": "user", "content": "Hello, how can I help?"}),
    ];
    for message in messages {
        // To the model that plays the user, the agent is the other party.
        let role = if message["role"] == "user" { "assistant" } else { "user" };
        prompt.push(json!({"role": role, "content": message["content"]}));
    }
    let answer = model.complete(&prompt).await?;
    let said = answer.trim();
    if said.is_empty() || said.contains(END_MARK) {
        return Ok(None);
    }
    Ok(Some(said.into()))
}

fn with_number(text: &str, number: u32) -> String {
    text.replace("{{n}}", &number.to_string())
}

fn as_short_line(text: &str) -> String {
    hide_in_quote(text).replace('\n', " ").chars().take(MAX_SHOWN_CHARS).collect()
}
