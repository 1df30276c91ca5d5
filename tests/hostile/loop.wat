(global $stage i32 (i32.const 2))
(func $misbehave (result i32)
  (loop $forever (br $forever))
  (unreachable))
