//! What is wrong with a document, and where.

use std::fmt;

/// One thing wrong with a document.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub path: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Gives the paths in an experiment's spec as they are in a schedule, if it is in one.
    pub fn in_template(mut self, is_in_one: bool) -> Problems {
        if is_in_one {
            for problem in &mut self.0 {
                problem.path.insert_str(0, "spec.jobTemplate.");
            }
        }
        self
    }

    /// `value`, if nothing is wrong.
    pub fn or<T>(self, value: T) -> Result<T, Problems> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|problem| format!("{}: {}", problem.path, problem.message)).collect();
        f.write_str(&lines.join("\n"))
    }
}
