//! `--model-api`: which maker's API a proxy is to stand in front of, and where that is.

use std::{env, str::FromStr};

use anyhow::{Context, bail, ensure};

#[derive(Debug, PartialEq)]
pub struct Maker {
    pub name: &'static str,
    /// Its SDKs take their base URL from this.
    pub variable: &'static str,
    /// And their key from this.
    pub key_variable: &'static str,
    own_url: &'static str,
}

const MAKERS: [Maker; 3] = [
    Maker {
        name: "openai",
        variable: "OPENAI_BASE_URL",
        key_variable: "OPENAI_API_KEY",
        own_url: "https://api.openai.com/v1",
    },
    Maker {
        name: "anthropic",
        variable: "ANTHROPIC_BASE_URL",
        key_variable: "ANTHROPIC_API_KEY",
        own_url: "https://api.anthropic.com",
    },
    Maker {
        name: "gemini",
        variable: "GOOGLE_GEMINI_BASE_URL",
        key_variable: "GEMINI_API_KEY",
        own_url: "https://generativelanguage.googleapis.com",
    },
];

/// One `--model-api`.
#[derive(Clone, Debug)]
pub struct ModelApi {
    pub maker: &'static Maker,
    given_url: Option<String>,
}

impl ModelApi {
    /// As it was given, or else as the maker's variable has it, or else the maker's own. With it comes what to call it in an error.
    pub fn url(&self) -> (String, String) {
        let Maker { name, variable, own_url, .. } = self.maker;
        let flag = format!("--model-api {name}");
        match (&self.given_url, env::var(variable)) {
            (Some(url), _) => (url.clone(), format!("{flag}: the URL")),
            (None, Ok(url)) if !url.trim().is_empty() => (url.trim().into(), format!("{flag}: {variable}")),
            (None, _) => ((*own_url).into(), flag),
        }
    }
}

/// The errors quote nothing of a URL, which may hold a key.
impl FromStr for ModelApi {
    type Err = anyhow::Error;

    fn from_str(argument: &str) -> anyhow::Result<ModelApi> {
        let (name, given_url) = argument.split_once('=').map_or((argument, None), |(name, url)| (name, Some(url)));
        let Some(maker) = MAKERS.iter().find(|maker| maker.name.eq_ignore_ascii_case(name.trim())) else {
            bail!(
                "must be openai, anthropic or gemini, with =URL if it is not the maker's own; a server such as vLLM or Ollama is openai=URL"
            );
        };
        ensure!(given_url != Some(""), "has no URL after the =");
        Ok(ModelApi { maker, given_url: given_url.map(String::from) })
    }
}

/// Each maker has one variable, and so one proxy.
pub fn parse_all(arguments: &[String]) -> anyhow::Result<Vec<ModelApi>> {
    let mut apis: Vec<ModelApi> = Vec::new();
    for argument in arguments {
        let api: ModelApi = argument.parse().context("--model-api")?;
        ensure!(apis.iter().all(|other| other.maker != api.maker), "--model-api: {} is given twice", api.maker.name);
        apis.push(api);
    }
    Ok(apis)
}
