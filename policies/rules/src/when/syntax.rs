//! An expression's text, parsed within its limits.

use std::ops::Range;

use cel::common::ast::{IdedExpr, SourceInfo};
use cel::parser::Parser;

const BYTES_MAX: usize = 2048;
pub(super) const DEPTH_MAX: u16 = 32;
/// The parser follows a chain such as `1 + 1 + ...` by recursion, before any depth is known.
const OPERATORS_MAX: usize = 256;

pub(crate) struct Syntax {
    pub(super) root: IdedExpr,
    places: SourceInfo,
}

/// What is wrong with an expression.
pub(crate) struct Flaw {
    pub(crate) message: String,
    pub(crate) help: Option<String>,
    /// In the expression's own text.
    pub(crate) bytes: Range<usize>,
}

impl Syntax {
    pub(crate) fn parse(text: &str) -> Result<Self, Flaw> {
        let whole = |message| Flaw {
            message,
            help: Some("split it into several rules".into()),
            bytes: 0..text.len(),
        };
        if text.len() > BYTES_MAX {
            return Err(whole(format!("a condition has at most {BYTES_MAX} bytes")));
        }
        if text.matches(['+', '-', '*', '/', '%', '.', '[', '(', '<', '>', '=', '?', '!']).count()
            > OPERATORS_MAX
        {
            return Err(whole(format!(
                "a condition has at most {OPERATORS_MAX} operators, dots and brackets"
            )));
        }
        let parser = Parser::new().max_recursion_depth(DEPTH_MAX).enable_ident_escape_syntax(true);
        let errors = match parser.parse_with_source_info(text) {
            Ok((root, places)) => return Ok(Self { root, places }),
            Err(errors) => errors.errors,
        };
        let Some(error) =
            errors.first().filter(|_| !errors.iter().any(|error| error.msg.contains("ecursion")))
        else {
            return Err(whole(too_deep()));
        };
        let start = offset_of(text, error.pos).unwrap_or_default();
        // The parser goes on to list every token that it would have taken.
        let cause = error.msg.split(" expecting ").next().unwrap_or_default();
        let cause = cause.trim_start_matches("Syntax error: ");
        let help = match text.get(start..).unwrap_or_default() {
            rest if rest.starts_with('=') => Some("compare with `==`"),
            rest if rest.starts_with("and ") || rest.starts_with("or ") => {
                Some("write `&&` and `||`")
            }
            rest if rest.starts_with(['“', '”', '‘', '’']) => Some("use straight quotes"),
            _ => None,
        };
        let end = text.ceil_char_boundary(start + 1);
        Err(Flaw {
            message: format!("the condition is not CEL: {cause:.200}"),
            help: help.map(Into::into),
            bytes: start..end,
        })
    }

    pub(crate) fn names_args(&self) -> bool {
        self.root.references().has_variable("args")
    }

    pub(super) fn flaw(&self, at: &IdedExpr, message: impl Into<String>) -> Flaw {
        Flaw { message: message.into(), help: None, bytes: self.bytes_of(at) }
    }

    /// The token that `at` was made from.
    pub(super) fn text_of(&self, at: &IdedExpr) -> &str {
        self.places.source.get(self.bytes_of(at)).unwrap_or_default()
    }

    fn bytes_of(&self, at: &IdedExpr) -> Range<usize> {
        let source = &self.places.source;
        let Some((first, last)) = self.places.offset_for(at.id) else { return 0..source.len() };
        source.floor_char_boundary(first as usize)..source.ceil_char_boundary(last as usize + 1)
    }
}

impl Flaw {
    pub(super) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

pub(super) fn too_deep() -> String {
    format!("a condition nests at most {DEPTH_MAX} levels deep")
}

/// Lines and columns count from 1, and columns in characters.
fn offset_of(text: &str, (line, column): (isize, isize)) -> Option<usize> {
    let earlier = text.split_inclusive('\n').take(usize::try_from(line - 1).ok()?);
    let start: usize = earlier.map(str::len).sum();
    let within = text.get(start..)?.char_indices().nth(usize::try_from(column - 1).ok()?);
    Some(
        within.map_or(text.floor_char_boundary(text.len().saturating_sub(1)), |(index, _)| {
            start + index
        }),
    )
}
