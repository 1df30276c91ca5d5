//! Errors and warnings about a file, shown with the text at fault.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use oncegate_core::Diagnostic;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// More than anyone fixes in one go.
const PROBLEMS_MAX: usize = 100;

/// The problems found in one file. Its `Display` underlines each in the file's text.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// In file order.
    pub problems: Vec<Problem>,
    /// All of them, with the text at fault underlined.
    rendered: String,
}

/// One error or warning.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// Whether it stops the file from loading.
    pub severity: Severity,
    /// The file's name.
    pub file: String,
    /// From 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// From 1, in characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<usize>,
    /// What is wrong.
    pub message: String,
    /// What to try.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
}

/// How bad a problem is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The file does not load.
    Error,
    /// It loads, but may not do what was meant.
    Warning,
}

impl Report {
    pub(crate) fn new(severity: Severity, file: &str, text: &str, found: &[Diagnostic]) -> Self {
        let mut report = Self::default();
        let level = if severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        for Diagnostic { message, help, bytes } in found.iter().take(PROBLEMS_MAX) {
            let before = bytes.as_ref().and_then(|bytes| text.get(..bytes.start));
            let title =
                if before.is_some() { message.clone() } else { format!("{file}: {message}") };
            let snippet = bytes.clone().filter(|_| before.is_some()).map(|bytes| {
                Snippet::source(text).path(file).annotation(AnnotationKind::Primary.span(bytes))
            });
            let group =
                Group::with_title(level.clone().primary_title(title)).elements(snippet).elements(
                    help.iter()
                        .map(|help| Level::HELP.message(help.replace(char::is_control, " "))),
                );
            report.rendered.extend([&Renderer::plain().render(&[group]), "\n\n"]);
            report.problems.push(Problem {
                severity,
                file: file.into(),
                line: before.map(|before| before.matches('\n').count() + 1),
                column: before
                    .map(|before| before.chars().rev().take_while(|c| *c != '\n').count() + 1),
                message: message.clone(),
                help: help.clone(),
            });
        }
        if found.len() > PROBLEMS_MAX {
            report.rendered.push_str(&format!("... and {} more", found.len() - PROBLEMS_MAX));
        }
        report
    }

    /// One error, at these bytes of `text` if any.
    pub(crate) fn error(
        file: &str,
        text: &str,
        bytes: Option<std::ops::Range<usize>>,
        message: impl Into<String>,
    ) -> Self {
        let found = Diagnostic { message: message.into(), help: None, bytes };
        Self::new(Severity::Error, file, text, &[found])
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.rendered.trim_end())
    }
}

impl FromIterator<Self> for Report {
    fn from_iter<Reports: IntoIterator<Item = Self>>(reports: Reports) -> Self {
        let mut all = Self::default();
        for Self { problems, rendered } in reports {
            all.problems.extend(problems);
            all.rendered.push_str(&rendered);
        }
        all
    }
}
