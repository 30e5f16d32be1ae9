//! How each host reads its config. The keys inside a server's entry never clash, so every host's are read in any file.

/// The keys that lead to a value, from the top of the file.
pub type Keys = &'static [&'static str];

/// Among keys, it stands for the path of the project that we are run in.
pub const THIS_PROJECT: &str = "*";

pub struct Host {
    /// Patterns for the file's whole path.
    pub files: &'static [&'static str],
    /// The places that may hold its servers.
    pub sections: &'static [Keys],
    /// Those places hold other settings too.
    pub has_other_settings: bool,
    /// A list of servers' names that are turned off.
    pub disabled_by: Option<Keys>,
    /// A list that, unless it is empty, turns off all the others.
    pub allowed_by: Option<Keys>,
    pub syntax: VariableSyntax,
    pub unset: WhenUnset,
    /// A server's `cwd` is the workspace, or is taken from there.
    pub starts_in_workspace: bool,
    /// `~` in a command, its arguments and `cwd` is the home directory.
    pub expands_home: bool,
    /// A `PATH` in `env` goes after the inherited one.
    pub extends_path: bool,
}

/// How a variable is written.
#[derive(Clone, Copy, PartialEq)]
pub enum VariableSyntax {
    /// There are none.
    Literal,
    /// `${NAME}`, `${env:NAME}` and their likes.
    DollarAndBraces,
    /// Those, and `$NAME`.
    Dollar,
    /// `{env:NAME}` and `{file:PATH}`.
    Braces,
}

/// What becomes of a variable that is not set.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenUnset {
    StaysAsWritten,
    /// It is empty if it is written with `env:`.
    EmptyIfExplicit,
    /// It is empty in `env` and `headers`.
    EmptyInSettings,
}

/// Claude Desktop, Claude Code, Cursor, Cline, and most frameworks.
const DEFAULT_HOST: Host = Host {
    files: &["*"],
    sections: &[&["mcpServers"]],
    has_other_settings: false,
    disabled_by: Some(&["projects", THIS_PROJECT, "disabledMcpServers"]),
    allowed_by: None,
    syntax: VariableSyntax::DollarAndBraces,
    unset: WhenUnset::StaysAsWritten,
    starts_in_workspace: false,
    expands_home: false,
    extends_path: false,
};

const VS_CODE: Host = Host {
    // In mcp.json, settings.json, a workspace's file, and devcontainer.json.
    sections: &[
        &["servers"],
        &["mcp", "servers"],
        &["settings", "mcp", "servers"],
        &["customizations", "vscode", "mcp", "servers"],
    ],
    unset: WhenUnset::EmptyIfExplicit,
    expands_home: true,
    extends_path: true,
    ..DEFAULT_HOST
};

/// A section is read by the first of these that has it, and fits the file. Of two servers with one name, the first counts.
pub const HOSTS: &[Host] = &[
    // Claude Code, where `claude mcp add` writes.
    Host { sections: &[&["projects", THIS_PROJECT, "mcpServers"]], ..DEFAULT_HOST },
    // Gemini CLI.
    Host {
        files: &["*/.gemini/*", "*/settings.json", "*/gemini-extension.json"],
        disabled_by: Some(&["mcp", "excluded"]),
        allowed_by: Some(&["mcp", "allowed"]),
        syntax: VariableSyntax::Dollar,
        unset: WhenUnset::EmptyInSettings,
        ..DEFAULT_HOST
    },
    // Windsurf.
    Host { files: &["*/mcp_config.json"], unset: WhenUnset::EmptyIfExplicit, ..DEFAULT_HOST },
    DEFAULT_HOST,
    Host { files: &["*/.vscode/*", "*.code-workspace"], starts_in_workspace: true, ..VS_CODE },
    VS_CODE,
    // Codex and Zed.
    Host { sections: &[&["mcp_servers"], &["context_servers"]], syntax: VariableSyntax::Literal, ..DEFAULT_HOST },
    // opencode.
    Host {
        sections: &[&["mcp"]],
        has_other_settings: true,
        syntax: VariableSyntax::Braces,
        unset: WhenUnset::EmptyIfExplicit,
        ..DEFAULT_HOST
    },
    // A plugin's file, and LangChain's map.
    Host { sections: &[&[]], has_other_settings: true, ..DEFAULT_HOST },
];

/// A host keeps its config in one of these, inside the workspace.
pub const DIRECTORIES: [&str; 7] =
    [".vscode", ".cursor", ".zed", ".gemini", ".codex", ".devcontainer", ".claude-plugin"];

/// Keys that end in one of these lead to servers, wherever they are.
pub const SECTION_ENDINGS: [&str; 4] = ["mcpServers", "mcp_servers", "mcp.servers", "context_servers"];
