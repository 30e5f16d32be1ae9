//! Takes the Markdown off a reply, and keeps what its layout says: which line introduces which list.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// A paragraph's line, a list's item or a table's row.
pub struct MarkdownLine {
    pub text: String,
    /// For an item or a row: the index of the line before its list or table.
    pub lead_in: Option<usize>,
}

/// Quotations are left out, since they hold drafts and other people's words.
pub fn lines(reply: &str) -> Vec<MarkdownLine> {
    let mut lines = LineCollector::default();
    let mut quotations = 0;
    for event in Parser::new_ext(reply, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::BlockQuote(_)) => quotations += 1,
            Event::End(TagEnd::BlockQuote(_)) => quotations -= 1,
            _ if quotations > 0 => {}
            Event::Start(Tag::List(_) | Tag::Table(_)) => lines.begin_list(),
            Event::End(TagEnd::List(_) | TagEnd::Table) => lines.end_list(),
            Event::End(TagEnd::TableCell) => lines.add(" "),
            Event::Text(text) | Event::Code(text) | Event::Html(text) => lines.add(&text),
            Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link) => {}
            Event::End(_) | Event::SoftBreak | Event::HardBreak => lines.end_line(),
            _ => {}
        }
    }
    lines.end_line();
    lines.whole
}

#[derive(Default)]
struct LineCollector {
    whole: Vec<MarkdownLine>,
    current: String,
    /// The lead-in of each list that is open, from the outermost in.
    lists: Vec<Option<usize>>,
}

impl LineCollector {
    fn add(&mut self, text: &str) {
        for piece in text.split_inclusive('\n') {
            self.current.push_str(piece);
            if piece.ends_with('\n') {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let text = std::mem::take(&mut self.current).trim().to_owned();
        if !text.is_empty() {
            self.whole.push(MarkdownLine { text, lead_in: self.lists.last().copied().flatten() });
        }
    }

    fn begin_list(&mut self) {
        self.end_line();
        self.lists.push(self.whole.len().checked_sub(1));
    }

    fn end_list(&mut self) {
        self.end_line();
        self.lists.pop();
    }
}
