//! What a piece of SQL does. Whatever is not known to only read is a write.

use std::{ops::ControlFlow, sync::LazyLock};

use regex::Regex;
use sqlparser::{
    ast::{Expr, ObjectName, Query, SetExpr, Statement, TableFactor, ValueWithSpan, Visit, Visitor},
    dialect::{Dialect, GenericDialect, MsSqlDialect},
    parser::Parser,
    tokenizer::{Token, Tokenizer},
};

/// Longer or deeper SQL is not parsed, since the parser's time and stack grow with it.
const MAX_BYTES: usize = 8 << 10;
const MAX_DEPTH: usize = 16;
const MAX_LITERALS: usize = 16;

/// Any other function may write, as `nextval` and a user's own do.
const PURE_FUNCTIONS: &str = "abs age avg bool_and bool_or cast ceil changes char_length coalesce concat concat_ws convert \
    count curdate day dense_rank extract first_value floor format generate_series getdate greatest group_concat hex hour if \
    ifnull iif instr isnull julianday lag last_insert_id last_insert_rowid last_value lead least left len length lower lpad \
    ltrim max md5 min mod month now nullif nvl position printf rank replace right round row_number row_to_json rtrim \
    split_part strftime substr substring sum sysdate total trim trunc typeof unixepoch unnest upper version year";
const PURE_FAMILIES: &[&str] = &["array_", "current_", "date", "json", "pragma_", "regexp_", "string_", "time", "to_"];
/// `SHOW search_path` is SQL, and "Show the guest out" is not.
const MAX_WORDS_SHOWN: usize = 2;

/// SQLite describes a table with a `PRAGMA`, which the parser does not know.
static DESCRIBES_A_TABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)^\s*pragma\s+(table_info|index_list|foreign_key_list)\s*\([\w'`\x22]+\)[\s;]*$")
        .expect("the pattern is fixed, and tested")
});

#[derive(Debug, Default)]
pub struct Sql {
    pub writes: bool,
    pub deletes: bool,
    /// In one spelling: in lower case, with no comments, and with the parser's own spacing.
    pub normal_form: String,
    /// In lower case, with no schema.
    pub tables: Vec<String>,
    /// The first few strings and numbers in it.
    pub literals: Vec<String>,
    /// Those of them that are in an `UPDATE`'s `WHERE`, and so say which rows it is for.
    pub keys: Vec<String>,
    /// The literals that are only used in arithmetic, as in `SET balance = balance - 50`.
    pub operands: Vec<String>,
    is_in_a_transaction: bool,
}

impl Sql {
    /// None for a text that is no SQL, or is past the limits.
    pub fn parse(text: &str, parameters: &[String]) -> Option<Sql> {
        if text.len() > MAX_BYTES {
            return None;
        }
        if DESCRIBES_A_TABLE.is_match(text) {
            return Some(Sql::default());
        }
        let dialects: [&dyn Dialect; 2] = [&GenericDialect, &MsSqlDialect {}];
        let statements = dialects.into_iter().find_map(|dialect| {
            let mut tokens = Tokenizer::new(dialect, text).tokenize().ok()?;
            fill_in_parameters(&mut tokens, parameters);
            Parser::new(dialect).with_recursion_limit(MAX_DEPTH).with_tokens(tokens).parse_statements().ok()
        })?;
        let is_prose =
            matches!(statements.first()?, Statement::ShowVariable { variable } if variable.len() > MAX_WORDS_SHOWN);
        if is_prose {
            return None;
        }
        let normal_form = Vec::from_iter(statements.iter().map(Statement::to_string)).join("; ").to_lowercase();
        let mut sql = Sql { normal_form, ..Sql::default() };
        _ = statements.visit(&mut sql);
        Some(sql)
    }

    /// What it is about, without the keywords that all statements share.
    pub fn summary(&self) -> String {
        let verb = self.normal_form.split(' ').next().unwrap_or_default();
        format!("{verb} {} {}", self.tables.join(" "), self.literals.join(" "))
    }

    pub fn unreadable() -> Sql {
        Sql { writes: true, ..Sql::default() }
    }

    fn note_function_call(&mut self, function: &ObjectName) {
        let name = function.to_string().to_lowercase();
        let is_pure = PURE_FUNCTIONS.split_whitespace().any(|pure| pure == name)
            || PURE_FAMILIES.iter().any(|family| name.starts_with(family));
        self.writes |= !is_pure;
    }
}

impl Visitor for Sql {
    type Break = ();

    /// It is called for those inside others too, as in `WITH gone AS (DELETE …)` and `EXPLAIN ANALYZE UPDATE …`.
    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        if let Statement::Update(update) = statement {
            let mut condition = Sql::default();
            _ = update.selection.visit(&mut condition);
            self.keys.extend(condition.literals);
            for assignment in update.assignments.iter().filter(|set| matches!(set.value, Expr::BinaryOp { .. })) {
                let mut sum = Sql::default();
                _ = assignment.value.visit(&mut sum);
                self.operands.extend(sum.literals);
            }
        }
        self.deletes |= matches!(statement, Statement::Delete(_));
        self.is_in_a_transaction |= matches!(statement, Statement::StartTransaction { .. });
        let only_reads = match statement {
            Statement::Query(_)
            | Statement::Explain { .. }
            | Statement::ExplainTable { .. }
            | Statement::ShowColumns { .. }
            | Statement::ShowCreate { .. }
            | Statement::ShowDatabases { .. }
            | Statement::ShowSchemas { .. }
            | Statement::ShowTables { .. }
            | Statement::ShowVariable { .. }
            | Statement::StartTransaction { .. } => true,
            // Alone, it makes the writes of earlier calls last.
            Statement::Commit { .. } | Statement::Rollback { .. } => self.is_in_a_transaction,
            _ => false,
        };
        self.writes |= !only_reads;
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.writes |= selects_into_a_table(&query.body);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } = table {
            self.note_function_call(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = expression {
            self.note_function_call(&function.name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, table: &ObjectName) -> ControlFlow<()> {
        let name = table.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        if let Some(name) = name
            && !self.tables.contains(&name)
        {
            self.tables.push(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_value(&mut self, value: &ValueWithSpan) -> ControlFlow<()> {
        if self.literals.len() < MAX_LITERALS {
            self.literals.push(value.clone().into_string().unwrap_or_else(|| value.to_string()));
        }
        ControlFlow::Continue(())
    }
}

fn fill_in_parameters(tokens: &mut [Token], parameters: &[String]) {
    let mut in_order = parameters.iter();
    for token in tokens {
        let Token::Placeholder(mark) = token else { continue };
        let value = match mark.trim_start_matches(['$', '?']).parse::<usize>() {
            Ok(number) => parameters.get(number.wrapping_sub(1)),
            Err(_) => in_order.next(),
        };
        if let Some(value) = value.filter(|value| value.len() <= MAX_BYTES / MAX_LITERALS) {
            *token = Token::SingleQuotedString(value.clone());
        }
    }
}

fn selects_into_a_table(mut body: &SetExpr) -> bool {
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    matches!(body, SetExpr::Select(select) if select.into.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_plainly_reads_is_a_read() {
        for (text, writes) in [
            ("SELECT count(*), max(due) FROM loans WHERE note = 'DELETE FROM loans'", false),
            ("-- look first\nwith open as (select * from loans) select * from open;", false),
            ("SHOW TABLES", false),
            ("SELECT row_to_json(l) FROM loans l WHERE due > date_sub(now(), INTERVAL 1 HOUR)", false),
            ("SELECT TOP 1 * FROM [loans]", false),
            ("BEGIN; SELECT * FROM loans; COMMIT", false),
            ("PRAGMA table_info(loans);", false),
            ("COMMIT", true),
            ("EXPLAIN SELECT 1", false),
            ("SELECT 1; DROP TABLE loans", true),
            ("WITH gone AS (DELETE FROM loans RETURNING *) SELECT * FROM gone", true),
            ("EXPLAIN ANALYZE UPDATE loans SET due = 1", true),
            ("SELECT * INTO copy FROM loans UNION SELECT * FROM fines", true),
            ("SELECT nextval('loans')", true),
            ("SELECT * FROM renew_all(7)", true),
            ("INSERT INTO loans VALUES (1)", true),
        ] {
            assert_eq!(Sql::parse(text, &[]).unwrap().writes, writes, "{text}");
        }
    }

    #[test]
    fn tables_and_literals_are_found() {
        let sql =
            Sql::parse("INSERT INTO public.\"Loans\" (book, days) VALUES ($1, 14)", &["Moby Dick".into()]).unwrap();
        assert_eq!((sql.tables, sql.literals), (vec!["loans".to_owned()], vec!["Moby Dick".to_owned(), "14".into()]));
    }

    #[test]
    fn no_shape_of_sql_within_the_limits_overflows_the_stack() {
        for piece in
            ["(", "1+", "NOT ", "CASE ", "a.", "f(", "1 UNION SELECT ", "(SELECT ", "CAST(", "a[", "1 AND ", "-"]
        {
            let text = format!("SELECT {}1", piece.repeat((MAX_BYTES - 8) / piece.len()));
            assert!(Sql::parse(&text, &[]).is_none_or(|sql| !sql.writes), "{piece}");
        }
    }
}
