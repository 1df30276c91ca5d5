(data (i32.const 512) "{\"b\":1,\"a\":2}")
(global $stage i32 (i32.const 1))
(func $misbehave (result i32)
  (call $ok_text (i32.const 512) (i32.const 13)))
