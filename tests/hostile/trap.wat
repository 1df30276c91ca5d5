(global $stage i32 (i32.const 1))
(func $misbehave (result i32)
  (unreachable))
