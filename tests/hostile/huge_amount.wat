(global $stage i32 (i32.const 2))
(func $misbehave (result i32)
  (i64.store (i32.const 424) (i64.const -1))
  (call $terms_with_charge))
