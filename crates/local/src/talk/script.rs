//! The conversations file: how to reach the agent, and who talks to it in which stage.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, anyhow, bail, ensure};
use mcpfault_crds::{duration::GoDuration, experiment::Experiment, file};
use reqwest::header::HeaderName;
use serde::Deserialize;
use serde_json::Value;

use crate::chat::{model, post};

const MAX_CONVERSATIONS: u64 = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConversationsFile {
    #[serde(default)]
    pub agent: AgentSettings,
    /// Plays the personas that have no `turns`.
    pub model: Option<ModelSettings>,
    pub conversations: Vec<Persona>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentSettings {
    pub url: Option<String>,
    pub model: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A template for the body, in place of a chat completion request.
    pub request: Option<Value>,
    /// Dotted paths into the response.
    pub reply: Option<String>,
    pub usage: Option<String>,
    pub timeout: Option<GoDuration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    pub url: String,
    pub name: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Persona {
    pub name: String,
    pub stage: String,
    pub repeats: Option<u32>,
    pub persona: Option<String>,
    pub goal: Option<String>,
    #[serde(default)]
    pub turns: Vec<String>,
    pub max_turns: Option<u32>,
}

impl Persona {
    /// `number` counts the conversations of the whole run, from 1.
    pub(super) fn conversation_name(&self, number: u32) -> String {
        format!("{}-{number}", self.name)
    }
}

impl ConversationsFile {
    pub fn read(path: &Path) -> anyhow::Result<ConversationsFile> {
        let read = || ConversationsFile::parse(&file::bytes_of(path)?);
        read().with_context(|| path.display().to_string())
    }

    /// Whether a file is meant as a conversations file, and not as a Kubernetes resource.
    pub fn looks_like_one(bytes: &[u8]) -> bool {
        let is_one = |document: &Value| {
            document.get("kind").is_none()
                && ["conversations", "agent"].iter().any(|field| document.get(field).is_some())
        };
        file::documents(bytes).is_ok_and(|documents| documents.iter().any(is_one))
    }

    pub fn parse(bytes: &[u8]) -> anyhow::Result<ConversationsFile> {
        let mut documents = file::documents(bytes)?;
        documents.retain(|document| !document.is_null());
        let [document] = &documents[..] else { bail!("must hold one YAML document") };
        ensure!(
            document.get("kind").is_none(),
            "this is a Kubernetes resource: -f takes the conversations, and --experiment the experiment"
        );
        let script: ConversationsFile = serde_path_to_error::deserialize(document)
            .map_err(|error| anyhow!("{}: {}", error.path(), error.inner()))?;
        script.check_endpoints()?;
        script.check_conversations()?;
        Ok(script)
    }

    /// How many conversations there are, repeats included.
    pub fn count(&self) -> u64 {
        self.conversations.iter().map(|persona| u64::from(persona.repeats.unwrap_or(1))).sum()
    }

    fn check_endpoints(&self) -> anyhow::Result<()> {
        if let Some(model) = &self.model {
            model::endpoint(&model.url).context("model.url")?;
        }
        if let Some(url) = &self.agent.url {
            post::url(url).context("agent.url")?;
        }
        for name in self.agent.headers.keys() {
            name.parse::<HeaderName>().with_context(|| format!("agent.headers.{}", name.escape_debug()))?;
        }
        ensure!(
            self.agent.request.is_none() || self.agent.reply.is_some(),
            "agent.reply: is required with agent.request"
        );
        let template = self.agent.request.as_ref().map(Value::to_string).unwrap_or_default();
        let template = template.replace("{{conversation}}", "");
        ensure!(
            !template.contains("{{") || template.contains("{{message}}") || template.contains("\"{{messages}}\""),
            "agent.request: has neither {{{{message}}}} nor {{{{messages}}}}, so the user's words would not be sent"
        );
        Ok(())
    }

    fn check_conversations(&self) -> anyhow::Result<()> {
        ensure!(
            (1..=MAX_CONVERSATIONS).contains(&self.count()),
            "conversations: there must be 1 to {MAX_CONVERSATIONS}, repeats included"
        );
        for (i, persona) in self.conversations.iter().enumerate() {
            let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            ensure!(
                !persona.name.is_empty() && persona.name.chars().all(plain),
                "conversations[{i}].name: goes into a header, so use only letters, digits, '-', '_' and '.'"
            );
            ensure!(
                !persona.turns.is_empty() || (persona.goal.is_some() && self.model.is_some()),
                "conversations[{i}]: needs turns, or else a goal and a `model` to play it"
            );
        }
        Ok(())
    }

    pub fn check_stages(&self, experiment: &Experiment) -> anyhow::Result<()> {
        let stages: Vec<_> = experiment.stages.iter().map(|stage| stage.name.as_str()).collect();
        for (i, Persona { stage, .. }) in self.conversations.iter().enumerate() {
            ensure!(
                stages.contains(&stage.as_str()),
                "conversations[{i}].stage: {} has no stage {stage:?}; it has {}",
                experiment.name,
                stages.join(", ")
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_CONVERSATION: &str = "conversations: [{name: ann, stage: calm, turns: [Hi]}]";

    fn refusal_of(text: &str) -> String {
        let Err(error) = ConversationsFile::parse(text.as_bytes()) else { panic!("it was accepted: {text}") };
        format!("{error:#}")
    }

    #[test]
    fn a_file_is_read_with_its_repeats_counted() {
        let text = "
agent: {url: 'http://agent.example/chat', timeout: 5s}
model: {url: 'http://model.example/v1'}
conversations:
  - {name: ann, stage: calm, turns: [Hi, Bye]}
  - {name: bob, stage: storm, goal: Get a refund, repeats: 3, maxTurns: 2}
---
";
        let script = ConversationsFile::parse(text.as_bytes()).unwrap();
        assert_eq!(script.count(), 4);
        assert_eq!(script.agent.timeout.unwrap().0.as_secs(), 5);
        assert_eq!(script.conversations[0].turns, ["Hi", "Bye"]);
        assert_eq!(script.conversations[1].max_turns, Some(2));
    }

    #[test]
    fn a_bad_conversation_is_refused_with_its_location() {
        for (conversations, wanted) in [
            ("[]", "conversations: there must be 1 to 10000"),
            ("[{name: a, stage: s, turns: [Hi], repeats: 10001}]", "conversations: there must be 1 to 10000"),
            ("[{name: a b, stage: s, turns: [Hi]}]", "conversations[0].name: goes into a header"),
            ("[{name: a, stage: s, turns: [Hi]}, {name: b, stage: s}]", "conversations[1]: needs turns"),
            ("[{name: a, stage: s, goal: Get a refund}]", "conversations[0]: needs turns"),
            ("[{name: a, stage: s, turn: [Hi]}]", "conversations[0].turn: unknown field"),
            ("[{name: a, turns: [Hi]}]", "conversations[0]: missing field `stage`"),
        ] {
            let refusal = refusal_of(&format!("conversations: {conversations}"));
            assert!(refusal.starts_with(wanted), "{refusal}");
        }
    }

    #[test]
    fn a_bad_setting_is_refused_with_its_location() {
        for (setting, wanted) in [
            ("agent: {url: 'agent.example:80'}", "agent.url: must be a URL"),
            ("model: {url: 'ftp://model.example'}", "model.url: must be a URL"),
            ("agent: {headers: {'a b': c}}", "agent.headers.a b: "),
            ("agent: {request: {text: '{{message}}'}}", "agent.reply: is required"),
            ("agent: {request: {text: '{{mesage}}'}, reply: text}", "agent.request: has neither"),
            ("agent: {request: {text: 'So far: {{messages}}'}, reply: text}", "agent.request: has neither"),
            ("kind: McpFaultExperiment", "this is a Kubernetes resource"),
            ("agent: {}\n---", "must hold one YAML document"),
        ] {
            let refusal = refusal_of(&format!("{setting}\n{ONE_CONVERSATION}"));
            assert!(refusal.starts_with(wanted), "{refusal}");
        }
    }

    #[test]
    fn a_conversations_file_is_told_from_a_resource() {
        for (text, wanted) in [
            (ONE_CONVERSATION, true),
            ("agent: {}", true),
            ("kind: Pod\nagent: {}", false),
            ("spec: {}", false),
            ("[", false),
        ] {
            assert_eq!(ConversationsFile::looks_like_one(text.as_bytes()), wanted, "{text}");
        }
    }
}
