//! Git's settings as a list, and the parts of it that are fit to show or to keep.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Sections that say how Git works on files. The others, such as `http`, can hold credentials.
const SHOWN_SECTIONS: &str = "add advice alias am apply author blame branch checkout color column \
    commit committer core diff extensions feature fetch filter format gc grep index init lfs log merge \
    pack pull push rebase remote rerere safe splitindex stash status submodule tag user worktree";
/// A key that holds one of these is a secret, or needs one.
const SECRET_WORDS: &str = "token secret passw auth key gpgsign header askpass sshcommand proxy";
/// All that `git init` and `git clone` write. None runs a program or names another folder to work in.
const HARMLESS_KEYS: &str = "core.repositoryformatversion core.filemode core.bare core.symlinks \
    core.logallrefupdates core.ignorecase core.precomposeunicode core.autocrlf core.sparsecheckout \
    extensions.objectformat extensions.refstorage user.name user.email commit.gpgsign gc.auto \
    init.defaultbranch branch.remote branch.merge branch.rebase remote.url remote.fetch remote.tagopt \
    remote.mirror submodule.url submodule.active";

static SIGN_IN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i)(https?://)[^/\s]*@|(://)[^/\s:]*:[^/\s]*@").ok());

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Settings(pub(crate) Vec<Setting>);

#[derive(Clone, PartialEq)]
pub(crate) struct Setting {
    /// Such as `global` or `local`.
    scope: String,
    /// The file that it stands in, if any.
    pub(crate) file: Option<String>,
    pub(crate) key: String,
    pub(crate) value: String,
}

impl Settings {
    pub(super) const LIST: [&str; 4] = ["--list", "--null", "--show-scope", "--show-origin"];

    pub(super) fn from_list(output: &[u8]) -> Self {
        let text = String::from_utf8_lossy(output);
        let parts: Vec<&str> = text.split('\0').collect();
        let read = |[scope, origin, entry]: &[&str; 3]| {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            let file = origin.strip_prefix("file:").map(Into::into);
            Setting { scope: (*scope).into(), file, key: key.into(), value: value.into() }
        };
        Self(parts.as_chunks().0.iter().map(read).collect())
    }

    pub(crate) fn values(&self, key: &str) -> Vec<&str> {
        self.0.iter().filter(|one| one.key == key).map(|one| one.value.as_str()).collect()
    }

    pub(crate) fn last(&self, key: &str) -> Option<&str> {
        self.values(key).pop()
    }

    /// With what they include in place of the lines that include it.
    pub(crate) fn in_scope(&self, scope: &str) -> Self {
        self.filtered(|one| one.scope == scope && !one.is_include())
    }

    pub(crate) fn as_scope(&self, scope: &str) -> Self {
        Self(self.0.iter().map(|one| Setting { scope: scope.into(), ..one.clone() }).collect())
    }

    pub(crate) fn without_secrets(&self) -> Self {
        let is_shown = |one: &Setting| {
            SHOWN_SECTIONS.split(' ').any(|section| section == one.section())
                && !one.has_secret_name()
                // Its daemon is outside.
                && one.key != "core.fsmonitor"
        };
        let mut shown = self.filtered(is_shown);
        for one in &mut shown.0 {
            one.key = without_sign_in(&one.key);
            one.value = without_sign_in(&one.value);
        }
        shown
    }

    pub(crate) fn harmless(&self) -> Self {
        self.filtered(|one| {
            let general = format!("{}.{}", one.section(), one.name());
            HARMLESS_KEYS.split(' ').any(|key| key == general)
        })
    }

    pub(crate) fn to_text(&self) -> String {
        let quoted =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let mut text = String::new();
        let mut heading = "";
        for one in &self.0 {
            let own_heading = one.key.rsplit_once('.').map_or("", |(heading, _)| heading);
            if own_heading != heading {
                text += &match own_heading.split_once('.') {
                    Some((section, which)) => format!("[{section} \"{}\"]\n", quoted(which)),
                    None => format!("[{own_heading}]\n"),
                };
                heading = own_heading;
            }
            text += &format!("\t{} = \"{}\"\n", one.name(), quoted(&one.value));
        }
        text
    }

    fn filtered(&self, keep: impl Fn(&Setting) -> bool) -> Self {
        Self(self.0.iter().filter(|one| keep(one)).cloned().collect())
    }
}

impl Setting {
    pub(crate) fn is_include(&self) -> bool {
        matches!(self.section(), "include" | "includeif")
    }

    /// Whether it may hold a credential.
    pub(crate) fn is_secret(&self) -> bool {
        let has_sign_in = |text: &String| without_sign_in(text) != *text;
        self.has_secret_name() || has_sign_in(&self.key) || has_sign_in(&self.value)
    }

    fn has_secret_name(&self) -> bool {
        self.section() != "alias" && SECRET_WORDS.split(' ').any(|word| self.name().contains(word))
    }

    fn section(&self) -> &str {
        self.key.split('.').next().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self.key.rsplit('.').next().unwrap_or_default()
    }
}

/// `text` without the user names and passwords of its URLs.
pub fn without_sign_in(text: &str) -> String {
    SIGN_IN.as_ref().map(|pattern| pattern.replace_all(text, "$1$2").into()).unwrap_or_default()
}
