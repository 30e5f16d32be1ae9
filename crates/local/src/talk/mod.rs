//! Has personas talk to an agent, stage by stage.

pub mod agent;
pub mod on_this_machine;
pub mod script;

use anyhow::Context;
use mcpfault_analysis::conversation::{Role, Transcript, Utterance};
use mcpfault_crds::{experiment::Experiment, spec::Conversation};
use mcpfault_protocol::{digest::HashKey, time::Time};
use serde_json::{Value, json};

use self::{
    agent::AgentClient,
    script::{Persona, Script},
};
use crate::{chat::model::Model, run::local_run::LocalStages, secrets::hide_in_quote};

const END_MARK: &str = "[END]";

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
    script: &'a Script,
    experiment: &'a Experiment,
    pub agent: AgentClient,
    model: Option<Model>,
    by_trace_id: bool,
    pub transcript: Vec<Utterance>,
    /// The conversations that were not held as written, and why.
    pub mishaps: Vec<String>,
}

impl<'a> Talk<'a> {
    pub fn transcript_of_the_run(&self) -> Transcript {
        Transcript { utterances: self.transcript.clone(), is_of_the_run: true, ..Transcript::default() }
    }

    pub fn new(script: &'a Script, experiment: &'a Experiment, agent_url: Option<&str>) -> anyhow::Result<Talk<'a>> {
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

    /// One conversation after another, so that the same seed gives the same run. `advance` ends each stage when its
    /// conversations are done.
    /// `tell` gets a line on each conversation.
    pub async fn play(&mut self, stages: &impl Stages, advance: bool, tell: impl Fn(&str)) -> anyhow::Result<()> {
        let mut number = 0;
        for (index, stage) in self.experiment.stages.iter().enumerate() {
            for persona in self.script.conversations.iter().filter(|persona| persona.stage == stage.name) {
                for _ in 0..persona.repeats.unwrap_or(1) {
                    number += 1;
                    let outcome = match stages.reach(index).await? {
                        true => self.converse(persona, number).await,
                        false => {
                            Err(anyhow::anyhow!("stage {} was over before its turn; make the stage longer", stage.name))
                        }
                    };
                    let said = outcome.inspect_err(|error| {
                        self.mishaps.push(format!("conversation {}-{number} was not finished: {error:#}", persona.name))
                    });
                    let said = said.unwrap_or_else(|error| format!("not finished: {error:#}"));
                    let said = hide_in_quote(&said).replace('\n', " ");
                    tell(&format!(
                        "{} / {}-{number}: {}",
                        stage.name,
                        persona.name,
                        said.chars().take(120).collect::<String>()
                    ));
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
        let name = format!("{}-{number}", persona.name);
        let id = if self.by_trace_id {
            format!("{:?}{number:016x}", HashKey::from_seed(self.experiment.seed).caller(&name))
        } else {
            name
        };
        let mut messages = Vec::new();
        let mut last = String::new();
        while let Some(said) = self.next_turn(persona, number, &messages).await? {
            self.record(&id, Role::User, &said, None, &mut messages);
            let (reply, tokens) = self.agent.answer(&id, &messages).await.context("the agent did not answer")?;
            self.record(&id, Role::Assistant, &reply, tokens, &mut messages);
            last = reply;
        }
        Ok(last)
    }

    async fn next_turn(&self, persona: &Persona, number: u32, messages: &[Value]) -> anyhow::Result<Option<String>> {
        let taken = messages.len() / 2;
        let numbered = |text: &str| text.replace("{{n}}", &number.to_string());
        let Some(model) = self.model.as_ref().filter(|_| persona.turns.is_empty()) else {
            return Ok(persona.turns.get(taken).map(|turn| numbered(turn)));
        };
        if taken >= persona.max_turns.unwrap_or(4) as usize {
            return Ok(None);
        }
        let role = format!(
            "You are a customer talking to a support agent. {} Your goal: {} Write only your next message. \
             When the goal is met, or plainly cannot be, write only {END_MARK}.",
            persona.persona.as_deref().unwrap_or_default(),
            persona.goal.as_deref().unwrap_or_default()
        );
        // To the model that plays the user, the agent is the other party.
        let swapped = messages.iter().map(|message| json!({"role": if message["role"] == "user" { "assistant" } else { "user" }, "content": message["content"]}));
        let opening = [
            json!({"role": "system", "content": numbered(&role)}),
            json!({"role": "user", "content": "Hello, how can I help?"}),
        ];
        let said = model.complete(&opening.into_iter().chain(swapped).collect::<Vec<_>>()).await?;
        Ok(Some(said.trim().to_owned()).filter(|said| !said.is_empty() && !said.contains(END_MARK)))
    }

    fn record(
        &mut self,
        conversation: &str,
        role: Role,
        content: &str,
        tokens: Option<u64>,
        messages: &mut Vec<Value>,
    ) {
        messages.push(json!({"role": role, "content": content}));
        let said = Utterance::new(Time::now(), Some(conversation.into()), role, content.into());
        self.transcript.push(Utterance { tokens, ..said });
    }
}
