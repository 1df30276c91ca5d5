//! The folders outside the project in which a client keeps its own notes on that project.

use std::path::{Path, PathBuf};

use oncegate::Digest;

use crate::client::Client;

#[derive(Default)]
pub(crate) struct Housekeeping {
    /// Plans, memory and the output of background commands.
    pub(crate) written: Vec<PathBuf>,
    /// Skills, plugins and saved results.
    pub(crate) read: Vec<PathBuf>,
}

impl Housekeeping {
    /// `starts` are the folders that the client may name the project by. Some folders' names cannot
    /// be known beforehand, and are taken from the call's `input`.
    pub(crate) fn of(client: Client, session: &str, starts: &[PathBuf], input: &str) -> Self {
        let Ok(home) = client.home() else { return Self::default() };
        let mut own = Self { written: Vec::new(), read: vec![home.join("skills")] };
        match client {
            Client::Claude => {
                own.written.push(home.join("plans"));
                own.read.push(home.join("plugins/cache"));
                starts.iter().for_each(|start| own.add_for_claude(&home, start, input));
            }
            Client::Gemini => {
                for start in starts {
                    let name = start.file_name().map(|name| dashed(Path::new(name)).to_lowercase());
                    let hash = Digest::of(start.as_os_str().as_encoded_bytes()).to_string();
                    for folder in name.into_iter().chain([hash]) {
                        let folder = home.join("tmp").join(folder);
                        own.read.push(folder.join("tool-outputs"));
                        own.written.extend([folder.join("plans"), folder.join("memory")]);
                        own.written
                            .extend(is_id(session).then(|| folder.join(session).join("plans")));
                    }
                }
            }
            Client::Copilot if is_id(session) => {
                let folder = home.join("session-state").join(session);
                own.written.extend([folder.join("plan.md"), folder.join("files")]);
            }
            Client::Copilot | Client::Codex => {}
        }
        own
    }

    fn add_for_claude(&mut self, home: &Path, start: &Path, input: &str) {
        let name = dashed(start);
        let project = home.join("projects").join(&name);
        self.written.push(project.join("memory"));
        // Not the whole folder, whose transcripts hold all that earlier conversations were shown.
        for conversation in ids_after(input, &format!("{}/", project.display())) {
            self.read.push(project.join(conversation).join("tool-results"));
        }
        for account in ids_after(input, "/tmp/claude-") {
            self.written.push(Path::new(&format!("/tmp/claude-{account}")).join(&name));
        }
    }
}

fn dashed(path: &Path) -> String {
    path.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

fn is_id(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

fn ids_after<'i>(input: &'i str, prefix: &str) -> Vec<&'i str> {
    let names = input.split(prefix).skip(1).filter_map(|rest| rest.split('/').next());
    names.filter(|name| is_id(name)).take(4).collect()
}
