(import "$root" "now" (func $now (result i32)))
(global $stage i32 (i32.const 2))
(func $misbehave (result i32)
  (call $now))
