//! Finds the places in a config that hold servers.

use std::path::Path;

use wildmatch::WildMatch;

use super::{
    hosts::{HOSTS, Host, Keys, SECTION_ENDINGS, THIS_PROJECT},
    json::{Json, Object},
    transport,
};

/// A place whose servers a host would start.
pub struct Section<'a> {
    pub host: &'static Host,
    pub keys: Vec<String>,
    entries: &'a Object,
    disabled: Vec<&'a str>,
    allowed: Vec<&'a str>,
}

impl<'a> Section<'a> {
    /// `file` is the config's path, and `directory` our working one.
    pub fn all_in(document: &'a Json, file: &Path, directory: &Path) -> Vec<Section<'a>> {
        let project = this_project(document, directory).unwrap_or(THIS_PROJECT);
        let resolve = |keys: Keys| {
            Vec::from_iter(keys.iter().map(|key| if *key == THIS_PROJECT { project } else { key }.to_owned()))
        };
        let names = |keys: Option<Keys>| {
            let list = keys.and_then(|keys| document.at(&resolve(keys)));
            Vec::from_iter(list.map_or(&[][..], Json::items).iter().filter_map(Json::text))
        };
        let fits = |host: &&Host| host.files.iter().any(|files| WildMatch::new(files).matches(&file.to_string_lossy()));
        let mut sections: Vec<Section> = Vec::new();
        for host in HOSTS.iter().filter(fits) {
            for keys in host.sections.iter().copied().map(resolve) {
                let Some(section @ Json::Object(entries)) = document.at(&keys) else { continue };
                // The top of the file is a section only if nothing else is.
                let is_taken = sections.iter().any(|other| other.keys == keys || keys.is_empty());
                if !is_taken && !transport::is_plainly_a_server(section) {
                    let (disabled, allowed) = (names(host.disabled_by), names(host.allowed_by));
                    sections.push(Section { host, keys, entries, disabled, allowed });
                }
            }
        }
        sections
    }

    /// Each entry that is a server's and is not turned off, by its name.
    pub fn enabled(&self) -> impl Iterator<Item = (&'a String, &'a Json)> {
        self.entries.iter().filter(|(name, entry)| {
            let is_a_server = !self.host.has_other_settings || transport::looks_like_a_server(entry);
            let is_allowed = self.allowed.is_empty() || self.allowed.contains(&name.as_str());
            is_a_server && is_allowed && !self.disabled.contains(&name.as_str()) && !transport::is_disabled(entry)
        })
    }
}

/// The path of the innermost project in the config that contains `directory`.
fn this_project<'a>(document: &'a Json, directory: &Path) -> Option<&'a str> {
    let Some(Json::Object(projects)) = document.get("projects") else { return None };
    let around_us = projects.keys().filter(|path| {
        directory.starts_with(path) || Path::new(path).canonicalize().is_ok_and(|path| directory.starts_with(path))
    });
    around_us.max_by_key(|path| path.len()).map(String::as_str)
}

/// The keys of the servers that are outside the `known` sections, such as another project's. A section that is not an
/// object is given whole.
pub fn stray_servers(document: &Json, known: &[Section]) -> Vec<Vec<String>> {
    let mut stray_servers = Vec::new();
    document.visit(|keys, value| {
        let last_two = keys[keys.len().saturating_sub(2)..].join(".");
        let is_a_section = last_two == "servers" || SECTION_ENDINGS.iter().any(|ending| last_two.ends_with(ending));
        if !is_a_section
            || value.is_null()
            || transport::is_plainly_a_server(value)
            || known.iter().any(|section| section.keys == keys)
        {
            return;
        }
        match value {
            Json::Object(entries) => {
                let enabled = entries.iter().filter(|(_, entry)| !transport::is_disabled(entry));
                stray_servers.extend(enabled.map(|(name, _)| [keys, std::slice::from_ref(name)].concat()));
            }
            Json::List(items) if items.is_empty() => {}
            _ => stray_servers.push(keys.into()),
        }
    });
    stray_servers
}
