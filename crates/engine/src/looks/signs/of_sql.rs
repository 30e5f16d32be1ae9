//! The signs that come from a write's SQL.

use mcpfault_protocol::{
    digest::Digest,
    hidden::{ReadScope, SignStrength},
    sameness::kinds::ValueShape,
};

use super::{MAX_PARTS, SignFinder};
use crate::{
    access::sql::Sql,
    looks::records::{Term, tokens},
};

impl SignFinder<'_> {
    pub(super) fn add_literals(&mut self, sql: &Sql) {
        if sql.deletes {
            for literal in &sql.literals {
                self.add_absence(literal);
            }
            return;
        }
        let mut written = Vec::from_iter(sql.literals.iter().map(String::as_str));
        for unwritten in sql.keys.iter().chain(&sql.operands) {
            if let Some(index) = written.iter().rposition(|literal| literal == unwritten) {
                written.remove(index);
            }
        }
        let Some(clue) = written.first().copied() else { return };
        let terms: Vec<Digest> = written.iter().flat_map(|literal| self.terms_of(literal)).collect();
        for key in &sql.keys {
            self.add(key, [self.terms_of(key), terms.clone()].concat(), ReadScope::OfTheSameKind, SignStrength::Shows);
        }
        if !sql.keys.is_empty() {
            return;
        }
        self.add(clue, terms, ReadScope::OfTheSameKind, SignStrength::Shows);
        // A SELECT may leave columns out.
        for literal in written {
            if matches!(ValueShape::of(literal), ValueShape::Prose | ValueShape::Code) && !self.was_read(literal) {
                self.add(literal, self.terms_of(literal), ReadScope::OfTheSameKind, SignStrength::Suggests);
            }
        }
    }

    /// For `SET stock = stock + 12`: what each number in the row, as it was last read, would have become.
    pub(super) fn add_sums(&mut self, sql: &Sql) {
        let Some(step) = sql.operands.first().and_then(|operand| operand.parse::<f64>().ok()) else { return };
        let Some(key) = sql.keys.first() else { return };
        let Some(row) = self.write.earlier.iter().find_map(|recent| recent.text_after(key)) else { return };
        let end_of_data = row.find(['}', ']']).unwrap_or(row.len());
        let end_of_line = row.find("\\n").unwrap_or(row.len());
        let row = &row[..end_of_data.min(end_of_line)];
        let numbers = tokens(row).filter_map(|token| token.parse::<f64>().ok()).take(MAX_PARTS);
        for sum in numbers.flat_map(|number| [number + step, number - step]) {
            self.add_beside_an_object(Term::Token(&format!("{sum:.2}")).digest(self.key));
        }
    }
}
