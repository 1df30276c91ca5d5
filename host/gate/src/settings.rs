//! `oncegate.toml` in the gate's directory, with overrides from the environment.

use std::path::{Path, PathBuf};

use oncegate_core::arguments::DEPTH_MAX;
use serde::Deserialize;

use crate::{Error, Report, Result, read_text};

pub(crate) const FILE_NAME: &str = "oncegate.toml";
const SECTIONS: [&str; 6] = ["lifetimes", "limits", "ledger", "signing", "audit", "cache"];
const MIB: usize = 1 << 20;

/// Declares a section, with each setting's default beside it.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

section! {
    /// All of a gate's settings. An unknown one is an error.
    Settings {
        /// `[lifetimes]`
        lifetimes: Lifetimes = Lifetimes::default(),
        /// `[limits]`
        limits: Limits = Limits::default(),
        /// `[ledger]`
        ledger: Ledger = Ledger::default(),
        /// `[signing]`
        signing: Signing = Signing::default(),
        /// `[audit]`
        audit: Audit = Audit::default(),
        /// `[cache]`
        cache: Cache = Cache::default(),
    }
}

section! {
    /// How long things last.
    Lifetimes {
        /// A request's wait for a person.
        approval_seconds: u32 = 24 * 3600,
        /// An approval's wait for collection.
        collection_seconds: u32 = 15 * 60,
        /// A token's life: the default and the maximum.
        token_seconds: u32 = 120,
        /// How long a rejection answers for the same call.
        rejection_seconds: u32 = 15 * 60,
        /// How long an ended intent is kept, and so can be settled. The audit log is never pruned.
        retention_seconds: u32 = 7 * 24 * 3600,
    }
}

section! {
    /// Past any of these comes a quick refusal that names it.
    Limits {
        /// A call's arguments, before and after canonicalization.
        arguments_bytes: usize = MIB,
        /// How deeply they may nest.
        arguments_depth: usize = 64,
        /// A policy's configuration.
        config_bytes: usize = 8 * MIB,
        /// A policy's module.
        module_bytes: usize = 64 * MIB,
        /// A module's memory.
        guest_memory_bytes: usize = 128 * MIB,
        /// A module's work for one decision; about one unit for each instruction.
        guest_fuel: u64 = 4_000_000_000,
        /// One agent's requests that wait for a person.
        pending_per_agent: usize = 256,
    }
}

section! {
    /// Where the state is.
    Ledger {
        /// `sqlite:` and a path, which starts from the gate's directory.
        url: String = "sqlite:ledger.sqlite".into(),
        /// The wait for another process's commit, after which the answer is `UNAVAILABLE`.
        lock_timeout_ms: u64 = 5000,
    }
}

section! {
    /// How tokens are made.
    Signing {
        /// The `aud` claim.
        audience: String = "oncegate".into(),
    }
}

section! {
    /// What is recorded.
    Audit {
        /// Keep the text of calls that never reached canonical form, unless their tool has secret
        /// fields. A secret sent to a misspelt tool is then stored.
        raw_arguments: bool = false,
    }
}

section! {
    /// Where compiled modules are kept.
    Cache {
        /// It holds native code, so nobody else may write there. By default `cache` in the gate's
        /// directory, and for a temporary gate the account's cache folder.
        dir: Option<PathBuf> = None,
    }
}

impl Settings {
    /// Reads the settings file in `dir`, if there is one, and then the environment.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let text =
            if path.exists() { read_text(&path, MIB, "a settings file")? } else { String::new() };
        Self::parse(&path.display().to_string(), &text)
    }

    /// The defaults, with the overrides in the environment.
    pub fn from_environment() -> Result<Self> {
        Self::parse(FILE_NAME, "")
    }

    /// `ONCEGATE_LIMITS_ARGUMENTS_BYTES` overrides `arguments_bytes` in `[limits]`.
    fn parse(file: &str, text: &str) -> Result<Self> {
        let in_file = |error| Report::toml(file, text, &error);
        let mut settings: Self = toml::from_str(text).map_err(in_file)?;
        let mut table: toml::Table = toml::from_str(text).map_err(in_file)?;

        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let setting = name.strip_prefix("ONCEGATE_").unwrap_or_default().to_lowercase();
            let Some((section, key)) =
                setting.split_once('_').filter(|(s, _)| SECTIONS.contains(s))
            else {
                continue;
            };
            let mut with = |value: toml::Value| {
                let section = table.entry(section).or_insert_with(|| toml::Table::new().into());
                section.as_table_mut().map(|section| section.insert(key.into(), value));
                Self::deserialize(table.clone())
            };
            // Text needs no quotes in the environment, even where it looks like a number.
            settings = (with(value.as_ref().into()))
                .or_else(|as_text| value.parse().map_or(Err(as_text), &mut with))
                .map_err(|error| Error::Invalid(format!("{name}: {}", error.message())))?;
        }
        Ok(settings)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { lifetimes, limits, .. } = self;
        let lives =
            [lifetimes.approval_seconds, lifetimes.collection_seconds, lifetimes.token_seconds];
        let fault = if lives.contains(&0) {
            "a request, an approval and a token must each live at least a second (`[lifetimes]`)"
                .into()
        } else if !(1..=DEPTH_MAX).contains(&limits.arguments_depth) {
            format!("`limits.arguments_depth` must be from 1 to {DEPTH_MAX}")
        } else if limits.guest_memory_bytes as u64 > 1 << 32 {
            "`limits.guest_memory_bytes` can be at most 4 GiB".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(fault))
    }
}
