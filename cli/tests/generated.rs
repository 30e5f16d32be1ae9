//! The commands' reference, which is generated from their help. The test fails if it is out of date; `make generate`
//! rewrites it.
#![cfg(test)]

use std::{
    error::Error,
    fmt::{self, Write},
    fs,
    path::Path,
};

use clap::{Arg, ArgAction, Command, builder::StyledStr};

const PAGE: &str = "docs/reference/commands.md";
const INTRODUCTION: &str = "\
# Commands

<!-- Generated from cli/ by `make generate`. -->

`run`, `start`, `sweep`, `talk` and `judge` exit with 0 for Passed, 1 for Failed and 3 for Inconclusive, and any command
exits with 2 for bad input. `-o json` (`--output`) gives the result as JSON; `report` also takes `-o html`, `-o junit` and
`-o markdown`, and `trace` takes `-o jsonl`.
";
const TABLE_HEADING: &str = "| Argument | Default | Meaning |\n|---|---|---|\n";
/// The arguments that choose a cluster. They are described once, above the commands.
const CLUSTER_ARGUMENTS: [&str; 3] = ["namespace", "context", "kubeconfig"];

#[test]
fn the_reference_is_current() -> Result<(), Box<dyn Error>> {
    let wanted = page()?;
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(PAGE);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::create_dir_all(file.parent().ok_or("the page has no folder")?)?;
        fs::write(&file, &wanted)?;
    }
    assert!(fs::read_to_string(file).is_ok_and(|found| found == wanted), "{PAGE} is out of date: run `make generate`");
    Ok(())
}

#[test]
fn every_argument_has_help() {
    for command in mcpfault::command().get_subcommands() {
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{} of {} has no help", argument.get_id(), command.get_name());
        }
    }
}

fn page() -> Result<String, Box<dyn Error>> {
    let mut root = mcpfault::command().disable_help_subcommand(true);
    // Building fills in each command's full name, and each argument's value names.
    root.build();
    let commands: Vec<_> = root.get_subcommands().filter(|command| !command.is_hide_set()).collect();

    let mut page = format!("{INTRODUCTION}\n| Command | What it does |\n|---|---|\n");
    for command in &commands {
        let name = command.get_name();
        writeln!(page, "| [`{name}`](#mcpfault-{name}) | {} |", cell(&sentence(command.get_about())))?;
    }

    let pause = root.find_subcommand("pause").ok_or("no `pause` command to take the cluster's flags from")?;
    let cluster_arguments: Vec<_> = pause.get_arguments().filter(|argument| is_for_cluster(argument)).collect();
    write!(page, "\nThe commands that use a cluster take kubectl's flags to choose it:\n\n{TABLE_HEADING}")?;
    for argument in &cluster_arguments {
        write_row(&mut page, argument)?;
    }

    for command in commands {
        write_section(&mut page, command, &cluster_arguments)?;
    }
    Ok(page)
}

fn write_section(page: &mut String, command: &Command, described_above: &[&Arg]) -> fmt::Result {
    writeln!(page, "\n## mcpfault {}\n\n{}", command.get_name(), prose(&sentence(command.get_about())))?;
    let usage = command.clone().render_usage().to_string();
    writeln!(page, "\n```text\n{}\n```", usage.trim_start_matches("Usage: "))?;

    // A command that words a shared flag in its own way, as `halt` does `-n`, keeps its row.
    let is_described_above = |argument: &Arg| {
        described_above
            .iter()
            .any(|shared| shared.get_id() == argument.get_id() && shared.get_help() == argument.get_help())
    };
    let mut arguments: Vec<_> =
        command.get_arguments().filter(|argument| is_listed(argument) && !is_described_above(argument)).collect();
    // Positional arguments come first, except for a command after `--`.
    arguments.sort_by_key(|argument| (argument.is_last_set(), !argument.is_positional(), argument.get_display_order()));
    if !arguments.is_empty() {
        write!(page, "\n{TABLE_HEADING}")?;
    }
    for argument in arguments {
        write_row(page, argument)?;
    }

    if command.get_arguments().any(is_for_cluster) {
        writeln!(page, "\nIt takes `-n`, `--context` and `--kubeconfig`.")?;
    }
    if let Some(after_help) = command.get_after_help() {
        writeln!(page, "\n{}", prose(&after_help.to_string()))?;
    }
    Ok(())
}

fn is_for_cluster(argument: &Arg) -> bool {
    CLUSTER_ARGUMENTS.contains(&argument.get_id().as_str())
}

fn is_listed(argument: &Arg) -> bool {
    !argument.is_hide_set() && !argument.is_global_set() && argument.get_id() != "help"
}

fn write_row(page: &mut String, argument: &Arg) -> fmt::Result {
    let mut default = String::new();
    let mut meaning = sentence(argument.get_help());
    if argument.get_action().takes_values() {
        if let [value] = argument.get_default_values()
            && !argument.is_hide_default_value_set()
        {
            default = format!("`{}`", value.display());
        }
        let choices: Vec<_> =
            argument.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        if !choices.is_empty() {
            write!(meaning, " Values: {}.", choices.join(", "))?;
        }
    }
    writeln!(page, "| {} | {default} | {} |", cell(&format!("`{}`", spelling(argument))), cell(&meaning))
}

/// Such as `-f, --filename FILE`. It ends in `...` if the argument may be repeated.
fn spelling(argument: &Arg) -> String {
    let mut words = Vec::new();
    if let Some(short) = argument.get_short() {
        words.push(format!("-{short},"));
    }
    if let Some(long) = argument.get_long() {
        words.push(format!("--{long}"));
    }
    if argument.is_last_set() {
        words.push("--".into());
    }
    if argument.get_action().takes_values() {
        words.extend(argument.get_value_names().unwrap_or_default().iter().map(ToString::to_string));
    }
    let repeats = if matches!(argument.get_action(), ArgAction::Append) { "..." } else { "" };
    words.join(" ") + repeats
}

/// Puts back the full stop that clap takes off a help text. One that ends in a command to copy gets none.
fn sentence(help: Option<&StyledStr>) -> String {
    let text = help.map(ToString::to_string).unwrap_or_default();
    if text.ends_with(['.', ')']) { text } else { text + "." }
}

/// Escapes what Markdown would take for HTML or emphasis. In a code span an escape would show, so those are left alone.
fn prose(text: &str) -> String {
    let mut escaped = String::new();
    let mut is_in_code = false;
    for character in text.chars() {
        if character == '`' {
            is_in_code = !is_in_code;
        } else if !is_in_code && matches!(character, '<' | '*') {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// A `|` ends a table's cell even inside a code span.
fn cell(text: &str) -> String {
    prose(text).replace('|', "\\|")
}
