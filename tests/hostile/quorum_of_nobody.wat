(global $stage i32 (i32.const 2))
(func $misbehave (result i32)
  (i32.store8 (i32.const 348) (i32.const 0))
  (i32.const 320))
