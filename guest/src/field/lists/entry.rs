//! From an entry as it is written to the tests that a value is held against.

use glob::Pattern;

use super::candidate::gmail_account;
use super::globs::{self, has_wildcard};
use super::{Candidate, List, Matcher, Test, find, urls};
use crate::field::{Field, Kind, fold, host_pattern, paths, windows};
use crate::{Decimal, Value};

type Tests = Result<Vec<Test>, String>;

pub(super) fn read(
    field: &Field,
    list: List,
    earlier: &[Matcher],
    entry: &Value<'_>,
) -> Result<Matcher, String> {
    let Some(written) = entry.as_str().filter(|_| takes_globs(&field.kind)) else {
        let stops = list == List::NoneOf;
        let tests = vec![whole_value(field, entry.clone(), stops)?];
        let shown = shown(&entry.to_plain_text(), &tests);
        return Ok(Matcher { shown, is_exception: false, stops, tests });
    };
    match written.strip_prefix('!').filter(|rest| is_exception(field, earlier, rest)) {
        // What cannot be read as an exception may still be a name that starts with `!`.
        Some(rest) => read_glob(field, list, written, Some(rest))
            .or_else(|cause| read_glob(field, list, written, None).map_err(|_| cause)),
        None => read_glob(field, list, written, None),
    }
}

pub(super) fn literal(field: &Field, stops: bool, entry: Value<'_>) -> Result<Matcher, String> {
    let mut tests = vec![whole_value(field, entry.clone(), stops)?];
    if stops && takes_globs(&field.kind) {
        let text = canonical(field, entry)?.to_plain_text().into_owned();
        let mut globs = vec![Pattern::escape(&text)];
        match field.kind {
            Kind::Url { .. } if text.contains('*') => {}
            Kind::Url { .. } => tests.push(Test::Url(Box::new(urls::Pattern::new(&text, stops)?))),
            Kind::Email { .. } => {
                globs.extend(gmail_account(&fold::caseless(&text)).as_deref().map(Pattern::escape))
            }
            Kind::Path { .. } if is_closed_folder(&text, field) => {
                globs.push(contents(&Pattern::escape(&text)))
            }
            _ => {}
        }
        tests.extend(Reader { field, stops, is_glob: true }.globs(&globs)?);
    }
    // What a caller states may be about other people, so no message shows it.
    Ok(Matcher { shown: "what the caller states".into(), is_exception: false, stops, tests })
}

fn read_glob(
    field: &Field,
    list: List,
    written: &str,
    excepted: Option<&str>,
) -> Result<Matcher, String> {
    let (text, is_exception) = (excepted.unwrap_or(written), excepted.is_some());
    let stops = (list == List::NoneOf) != is_exception;
    let reader = Reader { field, stops, is_glob: list == List::NoneOf || is_exception };

    // A name may really hold braces, so the entry also stands for itself.
    let itself = reader.tests(text);
    let mut tests = itself.clone().unwrap_or_default();
    let is_json = text.contains('"');
    for alternative in globs::alternatives(text).filter(|_| !is_json).unwrap_or_default() {
        match reader.tests(&alternative) {
            Ok(more) => tests.extend(more),
            Err(cause) if itself.is_err() => return Err(cause),
            Err(_) => {}
        }
    }
    if tests.is_empty() {
        itself?;
    }
    let tests = distinct(tests);
    Ok(Matcher { shown: shown(written, &tests), is_exception, stops, tests })
}

pub(super) fn takes_globs(kind: &Kind) -> bool {
    matches!(kind, Kind::Token { .. } | Kind::Email { .. } | Kind::Url { .. } | Kind::Path { .. })
}

/// A token such as `!=` is a value of its own, unless there is something for it to take back.
fn is_exception(field: &Field, earlier: &[Matcher], rest: &str) -> bool {
    if earlier.is_empty() || rest.is_empty() || rest.starts_with('(') {
        return false;
    }
    if !matches!(field.kind, Kind::Token { .. }) || has_wildcard(rest) || rest.contains('{') {
        return true;
    }
    let value = Value::String(rest.into());
    rest.contains(char::is_alphanumeric)
        && find(earlier, &Candidate::new(&field.kind, &value))
            .is_some_and(|entry| has_wildcard(&entry.shown) || entry.shown.contains('{'))
}

struct Reader<'r> {
    field: &'r Field,
    stops: bool,
    /// Even without a wildcard, the entry is read as a glob, and if relative matches in any folder.
    is_glob: bool,
}

impl Reader<'_> {
    fn tests(&self, text: &str) -> Tests {
        match &self.field.kind {
            Kind::Path { under, base } => self.path(text, under.as_deref(), base.as_deref()),
            Kind::Url { .. } => {
                let url = canonical(self.field, Value::String(text.into()))?;
                if !self.is_glob && !text.contains('*') {
                    return Ok(vec![Test::Exact(url.to_text())]);
                }
                let pattern = urls::Pattern::new(&url.to_plain_text(), self.stops)?;
                Ok(vec![Test::Url(Box::new(pattern))])
            }
            Kind::Email { .. } if has_wildcard(text) => match text.trim().rsplit_once('@') {
                Some((local, domain)) if let Ok(domain) = host_pattern(domain) => {
                    self.globs(&[format!("{local}@{domain}")])
                }
                _ => self.globs(&[text.trim().into()]),
            },
            _ if has_wildcard(text) => self.globs(&[text.trim().into()]),
            kind => {
                let value = canonical(self.field, Value::String(text.into()))?;
                if !self.is_glob {
                    return Ok(vec![Test::Exact(value.to_text())]);
                }
                let mut spellings = vec![value.to_plain_text().into_owned()];
                if self.stops && matches!(kind, Kind::Email { .. }) {
                    spellings.extend(gmail_account(&fold::caseless(&value.to_plain_text())));
                }
                self.globs(&Vec::from_iter(spellings.iter().map(|text| Pattern::escape(text))))
            }
        }
    }

    fn path(&self, text: &str, under: Option<&[String]>, base: Option<&str>) -> Tests {
        let has_drive = self.field.takes_drive_of(text);
        let base = base.filter(|_| !has_drive);
        if !self.is_glob && !has_wildcard(text) {
            let path = paths::resolve(text, base).map_err(|cause| format!("this value {cause}"))?;
            return Ok(vec![Test::Exact(Value::String(path.into()).to_text())]);
        }
        if text.starts_with("~/") {
            let cause = "the gate does not expand `~`; write the whole path, or start with `**/`";
            return Err(cause.into());
        }
        let start = base.filter(|_| !self.is_glob && !text.starts_with("**/")).map(Pattern::escape);
        let resolved = paths::resolve(text, start.as_deref().or((!has_drive).then_some("/")))
            .map_err(|cause| format!("this glob {cause}"))?;
        let in_any_folder = start.is_none() && !text.starts_with('/') && !has_drive;
        let glob = match resolved.strip_prefix("/**/") {
            _ if !in_any_folder => resolved,
            Some(rest) => format!("**/{rest}"),
            None => format!("**{resolved}"),
        };

        // Nobody closes all that the field opens, so such an entry means that folder alone.
        let is_root = glob == "/" || under.is_some_and(|folders| folders.contains(&glob));
        let mut globs = vec![glob.clone()];
        if let Some(folder) = glob.strip_suffix("/**") {
            // The folder itself could otherwise be listed or moved.
            globs.push(folder.into());
        } else if self.is_glob && text.ends_with(['/', '\\']) && !is_root
            || self.stops && !in_any_folder && is_closed_folder(&glob, self.field)
        {
            globs.push(contents(&glob));
        } else if self.stops && in_any_folder {
            // As in an ignore file, a name covers what is in it. The folders of `under` are meant
            // to be open, whatever their own names.
            match under {
                None => globs.push(contents(&glob)),
                Some(folders) => globs.extend(folders.iter().map(|folder| {
                    format!("{}/{}", Pattern::escape(folder.trim_end_matches('/')), contents(&glob))
                })),
            }
        }
        // Windows opens a path with no drive on the current one.
        if self.stops && has_drive && !self.field.folders().all(|folder| windows::has_drive(folder))
        {
            let driveless = globs.iter().filter_map(|glob| windows::without_drive(glob));
            globs.extend(Vec::from_iter(driveless.map(String::from)));
        }
        self.globs(&globs)
    }

    fn globs(&self, written: &[String]) -> Tests {
        let mut tests = Vec::new();
        for glob in written {
            tests.extend(globs::compile(glob, self.stops)?.into_iter().map(Test::Glob));
        }
        Ok(tests)
    }
}

/// Whether an absolute entry covers what is in it. It does, unless that would close a whole folder
/// which the field opens: `/project` or `/project/*` may be listed to keep a tool from removing it.
fn is_closed_folder(glob: &str, field: &Field) -> bool {
    let under = match &field.kind {
        Kind::Path { under, .. } => under.as_ref(),
        _ => None,
    };
    // An entry matches in any letter case and, if it names no drive, on each.
    let open = (under.into_iter().chain(&field.ask_unless_under).flatten())
        .flat_map(|folder| [Some(folder.as_str()), windows::without_drive(folder)]);
    let open = Vec::from_iter(open.flatten().map(fold::caseless));
    let glob = fold::caseless(glob);
    let place = glob.strip_suffix("/*").unwrap_or(&glob);
    let is_inside =
        |folder: &String| paths::is_under(place, folder) && !paths::is_under(folder, place);
    let holds = |folder: &String| paths::is_under(folder, place);
    glob != "/" && (open.iter().any(is_inside) || !open.iter().any(holds))
}

fn contents(folder: &str) -> String {
    format!("{}/**", folder.trim_end_matches('/'))
}

fn whole_value(field: &Field, entry: Value<'_>, stops: bool) -> Result<Test, String> {
    if let (Kind::Money(_), Value::Number(_) | Value::String(_)) = (&field.kind, &entry) {
        let amount = Decimal::from_value(&entry).map_err(|cause| format!("this value {cause}"))?;
        return Ok(Test::Amount(amount));
    }
    let value = canonical(field, entry)?;
    let candidate = Candidate::new(&field.kind, &value);
    Ok(match field.kind {
        Kind::Token { .. }
        | Kind::Text { .. }
        | Kind::List { .. }
        | Kind::Object(_)
        | Kind::Any
            if stops =>
        {
            Test::Loose(candidate.loose().into())
        }
        _ => Test::Exact(candidate.json().into()),
    })
}

fn canonical<'v>(field: &Field, mut value: Value<'v>) -> Result<Value<'v>, String> {
    let canonical = field.canonicalize("value", &mut value);
    canonical.map_err(|refusal| refusal.message.replacen("`value`", "this value", 1))?;
    Ok(value)
}

/// A single value is shown as a call should spell it.
fn shown(written: &str, tests: &[Test]) -> String {
    match tests {
        [Test::Exact(json)] => json.clone(),
        _ => written.into(),
    }
}

fn distinct(tests: Vec<Test>) -> Vec<Test> {
    let mut kept = Vec::new();
    for test in tests {
        if !kept.contains(&test) {
            kept.push(test);
        }
    }
    kept
}
