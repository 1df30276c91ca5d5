(global $stage i32 (i32.const 1))
(func $misbehave (result i32)
  (drop (memory.grow (i32.const 1600)))
  (call $ok_text (i32.const 65536) (i32.const 100000000)))
