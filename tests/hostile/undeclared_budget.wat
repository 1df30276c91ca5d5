(global $stage i32 (i32.const 2))
(func $misbehave (result i32)
  (i32.store (i32.const 384) (i32.const 16))
  (call $terms_with_charge))
