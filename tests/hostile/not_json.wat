(global $stage i32 (i32.const 1))
(func $misbehave (result i32)
  (call $ok_text (i32.const 16) (i32.const 2)))
