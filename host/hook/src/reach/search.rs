//! The files that a recursive search opens. They are found with ripgrep's own library.

use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::{Glob, GlobSet};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use ignore::types::TypesBuilder;

use super::Finder;
use super::options::Words;
use crate::paths::without_dots;

const GREP_VALUED: &str = "-A -B -C -D -d -e -f -m --after-context --before-context --binary-files \
    --context --devices --directories --exclude --exclude-dir --file --include --max-count --regexp";
const RIPGREP_VALUED: &str = "-A -B -C -d -E -e -f -g -j -M -m -r -T -t --after-context \
    --before-context --color --context --encoding --file --glob --iglob --max-columns --max-count \
    --max-depth --regexp --replace --sort --sortr --threads --type --type-not";

/// What is left empty or false narrows nothing.
#[derive(Clone, Default)]
pub(crate) struct Search {
    cwd: PathBuf,
    roots: Vec<PathBuf>,
    obeys_ignore_files: bool,
    skips_hidden: bool,
    /// As ripgrep's `--glob`, which overrides ignore files.
    globs: Vec<String>,
    caseless_globs: Vec<String>,
    /// As ripgrep's `--type`.
    types: Vec<String>,
    /// As grep's options of those names, which match a name without its folder.
    include: Vec<String>,
    exclude: Vec<String>,
    exclude_dir: Vec<String>,
    /// To grep, a file that matches neither list is left out only if `--include` came first.
    only_included: bool,
}

impl Search {
    /// A client's own tool. Claude Code takes several globs in one text, and the others do not.
    pub(crate) fn of_tool(
        roots: &[String],
        glob: &str,
        kind: &str,
        obeys_ignore_files: bool,
    ) -> Self {
        let parts = glob.split_whitespace().flat_map(|part| match part.contains('{') {
            true => vec![part],
            false => part.split(',').collect(),
        });
        let mut globs = Vec::from_iter(parts.filter(|part| !part.is_empty()).map(String::from));
        // Clients start the search in different folders, so a glob may match at any depth.
        for glob in globs.iter_mut().filter(|glob| glob.contains('/') && !glob.starts_with('!')) {
            *glob = format!("**/{}", glob.trim_start_matches("./").trim_start_matches('/'));
        }
        globs.retain(|glob| !(glob.starts_with('!') && glob.contains('/')));
        Self {
            cwd: "/".into(),
            roots: roots.iter().map(Into::into).collect(),
            obeys_ignore_files,
            caseless_globs: globs,
            types: Vec::from_iter((!kind.is_empty()).then(|| kind.into())),
            ..Self::default()
        }
    }

    pub(super) fn of_grep(words: &[String], cwd: &Path) -> Option<Self> {
        let mut words = Words::read(words, GREP_VALUED);
        words.drop_pattern();
        let first_filter =
            words.options.iter().find(|(name, _)| name == "--include" || name == "--exclude");
        words.has("-r -R -d --recursive --dereference-recursive --directories").then(|| Self {
            include: words.values("--include"),
            exclude: words.values("--exclude"),
            exclude_dir: words.values("--exclude-dir"),
            only_included: first_filter.is_some_and(|(name, _)| name == "--include"),
            ..Self::below(&words.operands, cwd)
        })
    }

    pub(super) fn of_ripgrep(words: &[String], cwd: &Path, is_piped: bool) -> Option<Self> {
        let mut words = Words::read(words, RIPGREP_VALUED);
        words.drop_pattern();
        if words.has("--files --version") || is_piped && words.operands.is_empty() {
            return None;
        }
        let unrestricted = words.values("-u --unrestricted").len();
        let drops_ignore_files =
            words.options.iter().any(|(name, _)| name.starts_with("--no-ignore"));
        Some(Self {
            obeys_ignore_files: unrestricted == 0 && !drops_ignore_files,
            skips_hidden: unrestricted < 2 && !words.has("-. --hidden"),
            globs: words.values("-g --glob"),
            caseless_globs: words.values("--iglob"),
            types: words.values("-t --type"),
            ..Self::below(&words.operands, cwd)
        })
    }

    fn below(operands: &[&str], cwd: &Path) -> Self {
        let operands = if operands.is_empty() { &["."] } else { operands };
        let roots = operands.iter().map(|operand| without_dots(&cwd.join(operand))).collect();
        Self { cwd: without_dots(cwd), roots, ..Self::default() }
    }

    pub(super) fn look(&self, finder: &mut Finder<'_>) -> Result<()> {
        let include = names(&self.include)?;
        let exclude = names(&self.exclude)?;
        for root in self.roots.iter().filter(|root| root.is_dir()) {
            // The search cannot read what this walk cannot.
            for entry in self.walk(root)?.flatten() {
                let name = entry.file_name();
                let is_left_out =
                    !include.is_match(name) && (self.only_included || exclude.is_match(name));
                if is_left_out || !entry.file_type().is_some_and(|kind| kind.is_file()) {
                    finder.check_time()?;
                } else {
                    finder.see(entry.into_path())?;
                }
            }
        }
        Ok(())
    }

    fn walk(&self, root: &Path) -> Result<ignore::Walk> {
        let mut overrides = OverrideBuilder::new(&self.cwd);
        self.globs.iter().try_for_each(|glob| overrides.add(glob).map(drop))?;
        overrides.case_insensitive(true)?;
        self.caseless_globs.iter().try_for_each(|glob| overrides.add(glob).map(drop))?;
        let mut types = TypesBuilder::new();
        types.add_defaults();
        for kind in &self.types {
            types.select(kind);
        }
        let left_out = names(&self.exclude_dir)?;
        let mut walk = WalkBuilder::new(root);
        walk.standard_filters(self.obeys_ignore_files).hidden(self.skips_hidden);
        if self.obeys_ignore_files {
            walk.add_custom_ignore_filename(".rgignore");
        }
        walk.overrides(overrides.build()?).sort_by_file_name(Ord::cmp);
        // With a type that it does not know, ripgrep shows nothing.
        if let Ok(types) = types.build() {
            walk.types(types);
        }
        walk.filter_entry(move |entry| {
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            !(is_folder && left_out.is_match(entry.file_name()))
        });
        Ok(walk.build())
    }
}

/// To grep, braces are plain characters.
fn names(globs: &[String]) -> Result<GlobSet> {
    let mut set = GlobSet::builder();
    for glob in globs {
        set.add(Glob::new(&glob.replace('{', "[{]").replace('}', "[}]"))?);
    }
    Ok(set.build()?)
}
