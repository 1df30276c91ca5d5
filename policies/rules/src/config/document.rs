//! A policy's TOML, laid over the preset that it names.

use std::ops::Range;

use oncegate_guest::Diagnostic;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::reader::{Item, Read, Table};

/// They are part of the module, so that a newer one reaches each policy that names it.
const PRESETS: [(&str, &str); 1] = [("coding-agent", include_str!("coding-agent.toml"))];
/// The gate puts this after a configuration that it has stored, and that no longer loads as it is.
const STORED: &str = "\0stored";

/// A configuration's text.
pub(super) struct Document<'c> {
    text: &'c str,
    pub(super) is_stored: bool,
    /// After as many spaces as `text` is long, so that no place in it is one in `text`.
    preset: Option<String>,
    preset_span: Range<usize>,
}

impl<'c> Document<'c> {
    pub(super) fn new(config: &'c str) -> Self {
        let text = config.strip_suffix(STORED).unwrap_or(config);
        Self { text, is_stored: text.len() < config.len(), preset: None, preset_span: 0..0 }
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(super) fn as_stored(config: &str) -> String {
        [config, STORED].concat()
    }

    /// Hands the top-level table to `read`.
    pub(super) fn read<T>(&mut self, read: impl FnOnce(&Table<'_>) -> Read<T>) -> Read<T> {
        let mut whole = parse(self.text)?;
        if let Some(item) = root(&whole)?.get("preset") {
            self.preset = Some(" ".repeat(self.text.len() + 1) + item.choice(&PRESETS)?);
            self.preset_span = item.value.span();
        }
        if let Some(preset) = &self.preset {
            let own = std::mem::replace(&mut whole, parse(preset)?);
            lay_over(&mut whole, own);
        }
        read(&root(&whole)?)
    }

    /// For a place inside the preset, that of the line which names it.
    pub(super) fn in_own_text(&self, span: Range<usize>) -> Range<usize> {
        if span.start > self.text.len() { self.preset_span.clone() } else { span }
    }
}

fn parse(text: &str) -> Read<Spanned<DeValue<'_>>> {
    let table = DeTable::parse(text).map_err(|error| syntax_error(&error, text))?;
    Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner())))
}

fn root<'t>(value: &'t Spanned<DeValue<'t>>) -> Read<Table<'t>> {
    Item { key: "the policy", key_span: 0..0, value }.table()
}

/// Tables are merged, lists grow, and any other value is replaced. `false` drops a table or a list.
fn lay_over<'t>(preset: &mut Spanned<DeValue<'t>>, own: Spanned<DeValue<'t>>) {
    let span = own.span();
    match (preset.get_mut(), own.into_inner()) {
        (DeValue::Table(table), DeValue::Table(own)) => {
            for (key, value) in own {
                let is_false = value.get_ref().as_bool() == Some(false);
                match table.get_mut(&key) {
                    Some(old)
                        if is_false && (old.get_ref().is_table() || old.get_ref().is_array()) =>
                    {
                        table.remove(&key);
                    }
                    Some(old) => lay_over(old, value),
                    None => drop(table.insert(key, value)),
                }
            }
        }
        (DeValue::Array(list), DeValue::Array(own)) => {
            own.into_iter().for_each(|item| list.push(item))
        }
        (DeValue::Array(list), lone) => list.push(Spanned::new(span, lone)),
        (_, own) => *preset = Spanned::new(span, own),
    }
}

fn syntax_error(error: &toml::de::Error, config: &str) -> Diagnostic {
    let span = error.span().unwrap_or_default();
    let line_start =
        config.get(..span.start).and_then(|before| before.rfind('\n')).map_or(0, |i| i + 1);
    let line = config.get(line_start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
    let diagnostic = Diagnostic::new(error.message()).at(span);
    if line.contains(['“', '”', '‘', '’']) {
        diagnostic.help("this line has curly quotes; TOML needs straight ones")
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        diagnostic.help("this line has a no-break or wide space; TOML needs plain ones")
    } else {
        diagnostic
    }
}
