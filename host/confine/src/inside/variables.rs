//! The variables inside: those that hold no secret, and those that the user names.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::OWN_FOLDER;

const BASICS: &str = "USER LOGNAME SHELL TERM COLORTERM TERM_PROGRAM TERM_PROGRAM_VERSION LANG LANGUAGE \
    LC_* TZ NO_COLOR FORCE_COLOR CI EDITOR VISUAL PAGER VIRTUAL_ENV CONDA_PREFIX RUSTUP_HOME \
    RUSTUP_TOOLCHAIN JAVA_HOME GOROOT";

/// `named` are globs.
pub(crate) fn variables(named: &[String], home: &Path, cwd: &Path) -> BTreeMap<OsString, OsString> {
    let globs = BASICS.split(' ').chain(named.iter().map(String::as_str));
    let globs = Vec::from_iter(globs.flat_map(glob::Pattern::new));
    let is_passed = |name: &OsString| {
        let name = name.to_string_lossy();
        // The gate's own settings hold its credentials.
        !name.starts_with("ONCEGATE_") && globs.iter().any(|glob| glob.matches(&name))
    };
    let mut all = BTreeMap::from_iter(std::env::vars_os().filter(|(name, _)| is_passed(name)));
    let mut path = OsString::from(format!("{OWN_FOLDER}/bin:"));
    path.push(std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into()));
    all.insert("PATH".into(), path);
    all.insert("HOME".into(), home.into());
    all.insert("PWD".into(), cwd.into());
    all
}
