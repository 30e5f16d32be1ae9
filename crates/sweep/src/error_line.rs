//! Finds the line of a crashed agent's output that names its error.

use std::sync::LazyLock;

use regex::Regex;

const MAX_CHARS: usize = 200;
/// Only so many lines from the end are read.
const MAX_LINES: usize = 400;

/// Such as `httpx.ReadTimeout`, `TypeError: …`, `Error [ERR_X]: …` or `Exception in thread "main" …`, and a panic.
static NAMES_AN_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let class = r"(?:Uncaught |Unhandled exception\. )?[\w.$]*(?:Error|Exception|Timeout|Exceeded|Interrupt|Refused)\w*(?: \[\w+\])?(?::|$| in thread )";
    Regex::new(&format!(r"^(?:{class}|(?i:error|fatal|panic):|thread '.*' .*panicked|(?:\w+\.)+[A-Z]\w+(?:: |$))"))
        .expect("the pattern is fixed, and tested")
});
static COLOUR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("the pattern is fixed, and tested"));

/// The last line that names an error, or else the last that has any words.
pub fn last_in(output: &str) -> Option<String> {
    let plain = |line: &str| {
        let line = COLOUR.replace_all(line, "");
        // Python draws these beside the exceptions of a group.
        line.trim_start_matches([' ', '|', '+']).trim_end().to_owned()
    };
    let lines = Vec::from_iter(output.lines().rev().take(MAX_LINES).map(plain));
    let naming = lines.iter().find(|line| NAMES_AN_ERROR.is_match(line) && !line.starts_with("ExceptionGroup"));
    let line = naming.or_else(|| lines.iter().find(|line| line.contains(char::is_alphabetic)))?;
    Some(mcpfault_local::recording::shortened(line, MAX_CHARS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_found_among_what_each_runtime_prints_after_it() {
        for (output, line) in [
            ("Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'id'\nlooking it up\n", "KeyError: 'id'"),
            (
                "  | ExceptionGroup: 1 sub-exception\n  +-+--- 1 ---\n    | httpx.ReadTimeout\n    +------\n",
                "httpx.ReadTimeout",
            ),
            (
                "httpx.HTTPStatusError: Server error '503'\nFor more information check: x\n",
                "httpx.HTTPStatusError: Server error '503'",
            ),
            (
                "    raise x\nagents.exceptions.ModelBehavior: no such tool\nbye\n",
                "agents.exceptions.ModelBehavior: no such tool",
            ),
            (
                "McpError: MCP error -32001\n    at f (a.js:1:2) {\n  code: -32001\n}\n\nNode.js v24.1.0\n",
                "McpError: MCP error -32001",
            ),
            ("panic: nil map\n\ngoroutine 1 [running]:\nmain.main()\nexit status 2\n", "panic: nil map"),
            ("\x1b[1;35mValueError\x1b[0m: bad\r\n", "ValueError: bad"),
            ("could not refund\n---\n", "could not refund"),
        ] {
            assert_eq!(last_in(output).as_deref(), Some(line));
        }
        assert_eq!(last_in("\n 42 \n"), None);
    }
}
