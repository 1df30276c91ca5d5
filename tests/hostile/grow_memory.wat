(global $stage i32 (i32.const 1))
(func $misbehave (result i32)
  (loop $more (drop (memory.grow (i32.const 256))) (br $more))
  (unreachable))
