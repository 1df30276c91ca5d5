//! The fuzz targets still reach their parsers, and what they have found stays fixed.

#[test]
fn each_target_takes_its_seeds_and_survives_every_start_of_them() {
    for target in &oncegate_fuzz::TARGETS {
        for seed in target.seeds {
            assert!((target.run)(seed), "{}: {seed}", target.name);
            for (end, _) in seed.char_indices() {
                assert!(!(target.run)(seed.split_at(end).0), "{}: {seed}", target.name);
            }
        }
    }
}
