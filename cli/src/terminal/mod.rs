//! Writes to the terminal. Names from files and traffic may hold escape sequences or keys, so everything goes through here.

mod stderr;

use std::{
    io::{self, ErrorKind, Write},
    sync::OnceLock,
};

use mcpfault_local::secrets;

pub use self::stderr::LogWriter;

/// A column is no wider than this. A cell that is wider shifts the rest of its own row only.
const MAX_COLUMN_WIDTH: usize = 60;

static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Prints a result on standard output.
pub fn show(text: &str) {
    write_line(&sanitize(text));
}

/// Prints JSON. Unsafe characters are escaped and not replaced, so that nothing is lost.
pub fn show_json(json: &str) {
    let escape = |c: char| if is_unsafe_to_print(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    show_document(&json.chars().map(escape).collect::<String>());
}

/// Prints a document that was sanitized or escaped when it was made. Only keys are hidden here.
pub fn show_document(text: &str) {
    write_line(&secrets::hide(text));
}

fn write_line(text: &str) {
    // A closed pipe must not change the exit status, which is the verdict.
    if let Err(error) = writeln!(io::stdout(), "{text}")
        && error.kind() != ErrorKind::BrokenPipe
    {
        STDOUT_ERROR.get_or_init(|| error);
    }
}

/// Fails if a result could not be written, as to a full disk.
pub fn check_stdout() -> anyhow::Result<()> {
    match STDOUT_ERROR.get() {
        Some(error) => anyhow::bail!("cannot write to standard output: {error}"),
        None => Ok(()),
    }
}

/// Prints progress or an error on standard error. It never holds up a run.
pub fn tell(text: &str) {
    stderr::send(format!("{}\n", sanitize(text)).into_bytes());
}

pub fn warn(text: &str) {
    tell(&format!("warning: {}", one_line(text)));
}

/// Waits briefly for standard error to be written. Call it before the process exits.
pub fn finish() {
    stderr::flush();
}

/// Removes line breaks. A name from traffic could otherwise pass for a line of ours.
pub fn one_line(text: &str) -> String {
    text.replace(['\n', '\u{2028}', '\u{2029}'], " ")
}

fn is_unsafe_to_print(c: char) -> bool {
    (c.is_control() && c != '\n')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Hides keys, and replaces the characters that could control a terminal or reorder its text.
pub fn sanitize(text: &str) -> String {
    secrets::hide(text).chars().map(|c| if is_unsafe_to_print(c) { '\u{fffd}' } else { c }).collect()
}

/// Lays rows out in columns, each as wide as its widest cell.
pub fn table(rows: &[Vec<String>]) -> String {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.chars().count().min(MAX_COLUMN_WIDTH).max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{:width$}", one_line(cell))).collect();
        format!("  {}", cells.join("   ")).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// As [`table`], under a heading in capitals.
pub fn table_with_heading(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut all = vec![heading.iter().map(|name| name.to_uppercase()).collect()];
    all.extend(rows);
    table(&all)
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_do_not_reach_the_terminal() {
        assert_eq!(super::sanitize("a\x1b[2J\r\u{9b}\u{202e}é\n"), "a\u{fffd}[2J\u{fffd}\u{fffd}\u{fffd}é\n");
    }
}
