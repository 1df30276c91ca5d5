//! The section for `oncegate run`.

use std::path::PathBuf;

use serde::Deserialize;

use super::section;

section! {
    /// What a confined program gets beside its project. A path may start with `~`.
    Run {
        /// Files and folders that it may read.
        read: Vec<PathBuf> = Vec::new(),
        /// Those that it may also write.
        write: Vec<PathBuf> = Vec::new(),
        /// Globs for the variables that it gets.
        variables: Vec<String> = Vec::new(),
        /// Ports of this machine that it reaches on its own loopback.
        reach: Vec<u16> = Vec::new(),
        /// Ports inside that this machine reaches.
        publish: Vec<u16> = Vec::new(),
        /// Each `HOST:PORT` to which a connection does not ask.
        hosts: Vec<String> = Vec::new(),
    }
}
