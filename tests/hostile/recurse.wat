(global $stage i32 (i32.const 2))
(func $misbehave (result i32)
  (i32.add (call $misbehave) (i32.const 1)))
