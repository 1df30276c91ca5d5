;; The tool's field `a` is secret, and the module leaves a panic's message as the SDK does.
(data (i32.const 152) "\00\02\00\00\01\00\00\00")
(data (i32.const 512) "\08\02\00\00\02\00\00\00/a")
(data (i32.const 600) "\00ONCEGATE PANIC\00panicked at lib.rs: bad key HUNTER22\00")
(global $stage i32 (i32.const 1))
(func $misbehave (result i32)
  (unreachable))
