//! A route's path: which paths fit it, how closely, and with what values.

/// A path such as `/v1/charges/{charge}/refunds`.
#[derive(Debug)]
pub(super) struct Template {
    segments: Vec<Segment>,
}

#[derive(Debug)]
enum Segment {
    Literal(String),
    Parameter(Parameter),
}

#[derive(Debug)]
struct Parameter {
    name: String,
    before: String,
    after: String,
    takes_slashes: bool,
}

/// How narrowly a template names one segment. The later beats the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Closeness {
    Slashes,
    Parameter { before: usize, after: usize },
    Literal,
}

/// What a path that fits a template comes to.
pub(super) struct Fit {
    /// For each of the path's segments.
    pub(super) closeness: Vec<Closeness>,
    pub(super) values: Vec<(String, String)>,
}

/// A place in a path, with the segment that stands there in lower case. Every path has `None`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Anchor(Option<(usize, String)>);

/// Whether the text of a template must have the path's letter case.
#[derive(Clone, Copy)]
pub(super) enum Case {
    Exact,
    Any,
}

impl Template {
    /// The error completes "the path ...".
    pub(super) fn parse(path: &str, slashes: &[String]) -> Result<Self, String> {
        let rest = path.strip_prefix('/').ok_or("does not start with `/`")?;
        if path.contains("//") || rest.split('/').any(|text| matches!(text, "." | "..")) {
            return Err("has an empty segment or a dot segment".into());
        }
        let segments = rest.split('/').map(|text| Segment::parse(text, slashes));
        let template = Self { segments: segments.collect::<Result<_, _>>()? };
        let mut names = Vec::from_iter(template.names());
        names.sort();
        if let Some([name, _]) = names.array_windows().find(|[one, next]| one == next) {
            return Err(format!("names `{name}` twice"));
        }
        if slashes.len() > 1 || slashes.iter().any(|name| !names.contains(&name.as_str())) {
            return Err("must hold the one parameter that `slashes` names".into());
        }
        Ok(template)
    }

    /// The same for two templates if, and only if, they tie for some path.
    pub(super) fn shape(&self) -> String {
        let shapes = self.segments.iter().map(|segment| match segment {
            Segment::Literal(text) => format!("/{text}"),
            Segment::Parameter(Parameter { takes_slashes: true, .. }) => "/{*}".into(),
            Segment::Parameter(Parameter { before, after, .. }) => format!("/{before}{{}}{after}"),
        });
        shapes.collect::<String>().to_ascii_lowercase()
    }

    /// One that each path has which fits: its last literal segment whose place is fixed.
    pub(super) fn anchor(&self) -> Anchor {
        let fixed = self.segments.iter().take_while(|segment| !segment.spans());
        let literals = fixed.enumerate().filter_map(|(place, segment)| match segment {
            Segment::Literal(text) => Some((place, text.to_ascii_lowercase())),
            Segment::Parameter(_) => None,
        });
        Anchor(literals.last())
    }

    /// Whether some path may fit both, on a server that ignores letter case, a final slash or an ending.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let is_apart = |(one, other): (&Segment, &Segment)| !one.overlaps(other);
        let is_single = |(one, other): &(&Segment, &Segment)| !one.spans() && !other.spans();
        let [own, other] = [self, other].map(|template| match &template.segments[..] {
            [rest @ .., Segment::Literal(last)] if last.is_empty() => rest,
            all => all,
        });
        let from_start = own.iter().zip(other);
        let from_end = own.iter().rev().zip(other.iter().rev());
        let can_reach = |one: &[Segment], other: &[Segment]| {
            one.len() >= other.len() || one.iter().any(Segment::spans)
        };
        can_reach(own, other)
            && can_reach(other, own)
            && !from_start.take_while(is_single).any(is_apart)
            && !from_end.take_while(is_single).any(is_apart)
    }

    /// `path` has its segments decoded. Their values are not judged here.
    pub(super) fn fit(&self, path: &[String], case: Case) -> Option<Fit> {
        let surplus = path.len().checked_sub(self.segments.len())?;
        let mut fit = Fit { closeness: Vec::new(), values: Vec::new() };
        let mut rest = path;
        for segment in &self.segments {
            let count = if segment.spans() { 1 + surplus } else { 1 };
            let (own, later) = rest.split_at_checked(count)?;
            rest = later;
            let closeness = match segment {
                Segment::Literal(text) => {
                    case.is_same(text, own.first()?).then_some(Closeness::Literal)?
                }
                Segment::Parameter(parameter) => {
                    fit.values
                        .push((parameter.name.clone(), parameter.value(&own.join("/"), case)?));
                    parameter.closeness()
                }
            };
            fit.closeness.extend(std::iter::repeat_n(closeness, count));
        }
        rest.is_empty().then_some(fit)
    }

    /// The path with these values, as segments that are not yet encoded.
    pub(super) fn fill(
        &self,
        value_of: impl Fn(&str) -> Option<String>,
    ) -> Result<Vec<String>, String> {
        let mut path = Vec::new();
        for segment in &self.segments {
            match segment {
                Segment::Literal(text) => path.push(text.clone()),
                Segment::Parameter(parameter) => {
                    let Parameter { name, before, after, .. } = parameter;
                    let value =
                        value_of(name).ok_or_else(|| format!("`{name}` has no single value"))?;
                    parameter.check(&value).map_err(|cause| format!("`{name}` {cause}"))?;
                    path.extend(format!("{before}{value}{after}").split('/').map(String::from));
                }
            }
        }
        Ok(path)
    }

    /// The arguments that it carries.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Parameter(parameter) => Some(parameter.name.as_str()),
            Segment::Literal(_) => None,
        })
    }
}

impl Anchor {
    pub(super) fn all_in(path: &[String]) -> impl Iterator<Item = Self> {
        let segments = path.iter().map(|segment| segment.to_ascii_lowercase()).enumerate();
        segments.map(Some).chain([None]).map(Self)
    }
}

impl Segment {
    fn spans(&self) -> bool {
        matches!(self, Self::Parameter(Parameter { takes_slashes: true, .. }))
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Literal(one), Self::Literal(other)) => Case::Any.is_same(stem(one), stem(other)),
            (Self::Literal(text), Self::Parameter(parameter))
            | (Self::Parameter(parameter), Self::Literal(text)) => {
                parameter.value(text, Case::Any).is_some()
                    || parameter.value(stem(text), Case::Any).is_some()
            }
            (Self::Parameter(_), Self::Parameter(_)) => true,
        }
    }

    fn parse(text: &str, slashes: &[String]) -> Result<Self, String> {
        let Some((before, rest)) = text.split_once('{') else {
            return Ok(Self::Literal(plain(text)?));
        };
        let (name, after) = rest.split_once('}').ok_or("has a `{` with no `}`")?;
        if name.is_empty() || after.contains('{') {
            return Err("must have at most one `{NAME}` in each segment".into());
        }
        let takes_slashes = slashes.iter().any(|listed| listed == name);
        if takes_slashes && !(before.is_empty() && after.is_empty()) {
            return Err(format!("must give `{name}`, which takes slashes, a whole segment"));
        }
        let before = plain(before)?;
        let after = plain(after)?;
        Ok(Self::Parameter(Parameter { name: name.into(), before, after, takes_slashes }))
    }
}

/// Without `;parameters`, or an ending that only names a format. Slack's `chat.delete` has none.
fn stem(segment: &str) -> &str {
    const FORMATS: [&str; 7] = ["json", "xml", "html", "csv", "txt", "yaml", "js"];
    let bare = segment.split(';').next().unwrap_or(segment);
    let is_format = |ending: &str| {
        ending.is_empty() || FORMATS.iter().any(|own| own.eq_ignore_ascii_case(ending))
    };
    bare.rsplit_once('.').filter(|(_, ending)| is_format(ending)).map_or(bare, |(stem, _)| stem)
}

fn plain(text: &str) -> Result<String, String> {
    match text.chars().find(|c| "{}?#%\\".contains(*c) || c.is_control() || c.is_whitespace()) {
        Some('?') => Err("has a query; list its fields in `query` instead".into()),
        Some(odd) => Err(format!("may not hold {odd:?}")),
        None => Ok(text.into()),
    }
}

impl Parameter {
    fn value(&self, text: &str, case: Case) -> Option<String> {
        let (before, rest) = text.split_at_checked(self.before.len())?;
        let (value, after) = rest.split_at_checked(rest.len().checked_sub(self.after.len())?)?;
        let fits = case.is_same(before, &self.before) && case.is_same(after, &self.after);
        fits.then(|| value.into())
    }

    fn closeness(&self) -> Closeness {
        if self.takes_slashes {
            return Closeness::Slashes;
        }
        Closeness::Parameter { before: self.before.len(), after: self.after.len() }
    }

    /// Some servers decode a path twice, read `\` as `/`, or drop what follows a `;`.
    fn check(&self, value: &str) -> Result<(), &'static str> {
        let is_escape = |[sign, high, low]: &[u8; 3]| {
            *sign == b'%' && high.is_ascii_hexdigit() && low.is_ascii_hexdigit()
        };
        if value.contains('\\') || value.as_bytes().array_windows().any(is_escape) {
            return Err("holds a backslash, or a character that is encoded twice");
        }
        if value.contains(char::is_control) {
            return Err("holds a control character");
        }
        if value.contains('/') && !self.takes_slashes {
            return Err("holds a slash, which the route's `slashes` does not allow");
        }
        let mut segments = value.split('/').map(|text| text.split(';').next().unwrap_or(text));
        match segments.any(|text| matches!(text.trim(), "" | "." | "..")) {
            true => Err("is empty, or has an empty segment or a dot segment"),
            false => Ok(()),
        }
    }
}

impl Case {
    fn is_same(self, one: &str, other: &str) -> bool {
        match self {
            Self::Exact => one == other,
            Self::Any => one.eq_ignore_ascii_case(other),
        }
    }
}
