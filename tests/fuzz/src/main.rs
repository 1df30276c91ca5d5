//! Runs the target that `FUZZ_TARGET` names under libFuzzer. `tests/fuzz/run` builds and starts it.
#![no_main]

use std::sync::LazyLock;

use oncegate_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap();
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    for (number, seed) in target.seeds.iter().enumerate() {
        std::fs::write(format!("{name}/seed-{number}"), seed).unwrap();
    }
    target
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| {
    (TARGET.run)(&String::from_utf8_lossy(input));
});
