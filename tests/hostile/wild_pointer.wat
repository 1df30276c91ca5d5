(global $stage i32 (i32.const 1))
(func $misbehave (result i32)
  (call $ok_text (i32.const 0x7fff0000) (i32.const 8)))
