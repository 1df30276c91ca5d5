//! From the command line, the settings and the policy to what the walls are to show.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oncegate::MAIN_LAYER;
use oncegate::{Digest, Gate, settings};
use oncegate_confine::{Lists, Names, Plan, Project, Walls};
use oncegate_rules::PathType;

use crate::options::GlobalOptions;
use crate::run::Run;

pub(super) struct Surroundings {
    /// They name the user's gate.
    pub(super) options: GlobalOptions,
    pub(super) gate: Gate,
    /// With the command line's additions, and real paths.
    pub(super) settings: settings::Run,
    pub(super) project: Project,
    pub(super) home: PathBuf,
    /// The project's own, among the account's.
    pub(super) state: PathBuf,
    cwd: PathBuf,
    /// The gate's folders, which are absent inside.
    own_folders: Vec<PathBuf>,
}

impl Surroundings {
    pub(super) fn find(options: &GlobalOptions, run: &Run) -> Result<Self> {
        options.require_local()?;
        let home = dirs::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .context("this account has no home folder")?;
        let here = std::env::current_dir()?;
        let around =
            here.ancestors().find(|folder| is_repository(folder) && !home.starts_with(folder));
        let project = Project::at(run.root.as_deref().or(around).unwrap_or(&here), &home)?;
        let cwd = if project.holds(&here) { here } else { project.root().into() };

        let mut options = crate::user_gate::find_or_make(options)?;
        options.dir = options.dir.canonicalize()?;
        let gate = options.open()?;
        let states = dirs::state_dir().context("this account has no home folder")?.join("oncegate");
        oncegate::create_private_dir(&states)?;
        let states = states.canonicalize()?;
        let name = format!(
            "{:.16}",
            Digest::of(project.identity().as_os_str().as_encoded_bytes()).to_string()
        );
        let state = states.join("projects").join(name);
        let cache = gate.settings().cache.dir.as_ref().map(|cache| options.dir.join(cache));
        let cache = cache.or_else(|| Some(dirs::cache_dir()?.join("oncegate")));
        let mut own_folders = vec![options.dir.clone(), states];
        own_folders.extend(
            [cache, Some(home.join(".oncegate"))]
                .iter()
                .flatten()
                .flat_map(|folder| folder.canonicalize()),
        );

        let mut settings = gate.settings().run.clone();
        settings.read = real_paths(&settings.read, &run.read, &home)?;
        settings.write = real_paths(&settings.write, &run.write, &home)?;
        settings.variables.extend(run.variables.clone());
        settings.reach.extend(&run.reach);
        settings.publish.extend(&run.publish);
        for path in &settings.write {
            let overlaps = |own: &PathBuf| own.starts_with(path) || path.starts_with(own);
            ensure!(
                !own_folders.iter().any(overlaps) && !home.starts_with(path),
                "{} cannot be writable, since the agent could change the gate's own files or your account's",
                path.display()
            );
        }
        Ok(Self { options, gate, settings, project, home, state, cwd, own_folders })
    }

    pub(super) fn walls(&self) -> Result<Walls> {
        let mut walls = Walls::plan(Plan {
            project: self.project.clone(),
            lists: self.lists()?,
            cwd: self.cwd.clone(),
            home: self.home.clone(),
            state: self.state.clone(),
            hidden: self.own_folders.clone(),
        })?;
        for (paths, is_writable) in [(&self.settings.read, false), (&self.settings.write, true)] {
            // What is in the project stays as its lists say.
            for path in paths.iter().filter(|path| !self.project.holds(path)) {
                let is_own = self.own_folders.iter().any(|own| path.starts_with(own));
                ensure!(
                    !is_own && *path != self.home,
                    "{} cannot be shown, since it is your home folder or the gate's",
                    path.display()
                );
                walls.share(path, path, is_writable);
            }
        }
        Ok(walls)
    }

    /// A main layer that lacks one of the two types has the preset's. Other layers only add to them.
    fn lists(&self) -> Result<Lists> {
        let policy = self.gate.active_policy()?;
        let (main, others): (Vec<_>, Vec<_>) =
            policy.configs().partition(|(layer, _)| *layer == MAIN_LAYER);
        let list = |name, entries: fn(&PathType) -> Vec<String>| {
            let read = |(_, config): &(&str, &str)| PathType::read(config, name);
            let own = main
                .iter()
                .find_map(read)
                .or_else(|| PathType::read("preset = \"coding-agent\"", name));
            let mut all =
                entries(&own.with_context(|| format!("the policy has no type `{name}`"))?);
            let added =
                Vec::from_iter(others.iter().filter_map(read).flat_map(|other| entries(&other)));
            // An entry that is there already keeps its exceptions.
            let is_new = |entry: &String| !entry.starts_with('!') && !all.contains(entry);
            all.extend(Vec::from_iter(added.into_iter().filter(is_new)));
            anyhow::Ok(all)
        };
        let mut guarded = list("written_file", PathType::guarded_entries)?;
        guarded.push("**/.oncegate/".into());
        Ok(Lists {
            closed: Names::new(&list("file", PathType::closed_entries)?)?,
            guarded: Names::new(&guarded)?,
        })
    }
}

/// An empty `.git` is the placeholder of another run.
fn is_repository(folder: &Path) -> bool {
    folder.join(".git").is_file() || folder.join(".git/HEAD").exists()
}

fn real_paths(in_settings: &[PathBuf], given: &[PathBuf], home: &Path) -> Result<Vec<PathBuf>> {
    let in_settings =
        in_settings.iter().map(|path| home.join(path.strip_prefix("~").unwrap_or(path)));
    let real = |path: PathBuf| {
        path.canonicalize().with_context(|| format!("cannot open {}", path.display()))
    };
    in_settings.chain(given.iter().cloned()).map(real).collect()
}
