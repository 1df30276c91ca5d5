use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use oncegate::fixture::{self, FILE_SUFFIX, FileResult, ScenarioResult, StepResult};
use oncegate::{Checker, Settings, visible};
use quick_xml::events::{BytesDecl, BytesText, Event};
use serde_json::json;

use crate::output::{Output, Status};

#[derive(Args)]
pub(crate) struct Test {
    /// Fixture files, or folders to search for *.test.toml
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Run only the scenarios whose name contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Test this configuration instead of the one that the fixtures name
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Test this component instead of the one that the fixtures name
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Show every step and its answer
    #[arg(long, short)]
    verbose: bool,
}

pub(super) fn run(test: &Test, settings: &Settings, out: Output) -> Result<Status> {
    let checker = Checker::new(settings)?;
    let mut options = fixture::Options::default();
    (options.filter, options.policy, options.module) =
        (test.filter.clone(), test.policy.clone(), test.module.clone());
    let mut files = Vec::new();
    for path in &test.paths {
        let found = fixture_files(path, usize::MAX)?;
        ensure!(!found.is_empty(), "there is no *{FILE_SUFFIX} file in {}", path.display());
        for file in found {
            files.push(fixture::run(&file, &options, &checker)?);
        }
    }
    let scenarios = || files.iter().flat_map(|file| &file.scenarios);
    ensure!(scenarios().next().is_some(), "no scenario was run; is the filter right?");
    if let Some(path) = &test.junit {
        std::fs::write(path, junit(&files)?).with_context(|| path.display().to_string())?;
    }

    let failed = scenarios().filter(|scenario| !scenario.passed).count();
    let passed = scenarios().count() - failed;
    out.show(&json!({"passed": passed, "failed": failed, "files": files}), || {
        let mut lines = Vec::new();
        for file in files.iter().filter(|file| !file.scenarios.is_empty()) {
            lines.push(file.file.display().to_string());
            lines.extend(
                file.scenarios.iter().flat_map(|scenario| describe(file, scenario, test.verbose)),
            );
        }
        if test.filter.is_none() {
            lines.extend(untouched(&files));
        }
        lines.push(format!("{passed} passed, {failed} failed"));
        lines
    })?;
    Ok(Status::passed(failed == 0))
}

pub(super) fn fixture_files(path: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "target" || name == "node_modules")
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(path)
        .max_depth(depth)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_wanted)
    {
        let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
        let is_fixture =
            entry.depth() == 0 || entry.file_name().to_string_lossy().ends_with(FILE_SUFFIX);
        files.extend((is_fixture && !entry.path().is_dir()).then(|| entry.into_path()));
    }
    Ok(files)
}

fn describe(file: &FileResult, scenario: &ScenarioResult, verbose: bool) -> Vec<String> {
    let fuel = scenario.steps.iter().map(|step| step.fuel).max().unwrap_or(0);
    let mark = if scenario.passed { "ok  " } else { "FAIL" };
    let mut lines = vec![format!("  {mark}  {}  (peak fuel {fuel})", scenario.name)];
    for step in scenario.steps.iter().filter(|step| verbose || !step.differences.is_empty()) {
        lines.extend(describe_step(file, step).into_iter().map(|line| format!("        {line}")));
    }
    lines
}

fn describe_step(file: &FileResult, step: &StepResult) -> Vec<String> {
    let mut lines = vec![format!("{}:{}: {}", file.file.display(), step.line, step.action)];
    lines.extend(step.answer.lines().map(|line| format!("  {line}")));
    for difference in &step.differences {
        lines.push(format!("  - expected {}: {}", difference.key, difference.expected));
        lines.push(format!("  + actual   {}: {}", difference.key, difference.actual));
    }
    lines
}

/// Several files may share a policy, and each may cover a part of it.
fn untouched(files: &[FileResult]) -> Vec<String> {
    let mut by_policy = BTreeMap::<_, [BTreeSet<&String>; 3]>::new();
    for file in files {
        let own = [&file.untouched_tools, &file.untouched_budgets, &file.untouched_rules]
            .map(BTreeSet::from_iter);
        let common = by_policy.entry(&file.policy).or_insert_with(|| own.clone());
        common
            .iter_mut()
            .zip(own)
            .for_each(|(common, own)| common.retain(|name| own.contains(name)));
    }
    let mut lines = Vec::new();
    for (policy, sets) in by_policy {
        for (kind, names) in ["tools", "budgets", "rules"]
            .into_iter()
            .zip(sets)
            .filter(|(_, names)| !names.is_empty())
        {
            let names: Vec<_> = names.into_iter().map(String::as_str).collect();
            lines.push(format!(
                "{}: {kind} that no fixture touches: {}",
                policy.display(),
                names.join(", ")
            ));
        }
    }
    lines
}

fn junit(files: &[FileResult]) -> io::Result<Vec<u8>> {
    let mut xml = quick_xml::Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| files.iter().try_for_each(|file| junit_suite(file, xml)))?;
    Ok(xml.into_inner())
}

/// XML cannot hold control characters, so all text goes through `visible`.
fn junit_suite(file: &FileResult, xml: &mut quick_xml::Writer<Vec<u8>>) -> io::Result<()> {
    let name = visible(&file.file.to_string_lossy()).into_owned();
    let failures = file.scenarios.iter().filter(|scenario| !scenario.passed).count().to_string();
    let tests = file.scenarios.len().to_string();
    let counts = [("tests", &*tests), ("failures", &failures)];
    let suite =
        xml.create_element("testsuite").with_attribute(("name", &*name)).with_attributes(counts);
    suite.write_inner_content(|xml| {
        for scenario in &file.scenarios {
            let title = visible(&scenario.name);
            let names = [("name", &*title), ("classname", &name)];
            let case = xml.create_element("testcase").with_attributes(names);
            let Some(step) = scenario.steps.last().filter(|_| !scenario.passed) else {
                case.write_empty()?;
                continue;
            };
            let lines: Vec<_> =
                describe_step(file, step).iter().map(|line| visible(line).into_owned()).collect();
            case.write_inner_content(|xml| {
                let failure = xml
                    .create_element("failure")
                    .with_attribute(("message", &*format!("line {}", step.line)));
                failure.write_text_content(BytesText::new(&lines.join("\n"))).map(drop)
            })?;
        }
        Ok(())
    })?;
    Ok(())
}
