;; A policy module by hand: one low-risk tool `t` and one budget `b`.
;; A test splices in one of this folder's other files, which defines `$stage` and `$misbehave`.
;; In that stage (0 load, 1 canonicalize, 2 evaluate) `$misbehave` answers instead, unless the
;; arguments are `{}`: that call shows that the gate is unharmed.
(module
  ;; MISBEHAVIOUR
  (memory (export "memory") 2)
  (global $heap (mut i32) (i32.const 4096))
  (data (i32.const 16) "tb")
  ;; The manifest at 64, its tool at 128 and its budget, with a lifetime window, at 192.
  (data (i32.const 68) "\80\00\00\00\01\00\00\00\c0\00\00\00\01\00\00\00")
  (data (i32.const 128) "\10\00\00\00\01\00\00\00\00\00\00\00\10\00\00\00\01\00\00\00")
  (data (i32.const 192) "\11\00\00\00\01\00\00\00\04")
  ;; Terms at 320: low risk, a quorum of one, no charge. A charge of 1 `t` to `b` waits at 384.
  (data (i32.const 348) "\01")
  (data (i32.const 364) "\80\01\00\00")
  (data (i32.const 384) "\11\00\00\00\01\00\00\00")
  (data (i32.const 408) "\10\00\00\00\01\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\09")

  (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
    (global.get $heap)
    (global.set $heap (i32.and (i32.add (i32.add (global.get $heap) (local.get $size)) (i32.const 7)) (i32.const -8))))

  (func $ok_text (param $text i32) (param $length i32) (result i32)
    (i32.store (i32.const 260) (local.get $text))
    (i32.store (i32.const 264) (local.get $length))
    (i32.const 256))

  (func $terms_with_charge (result i32)
    (i32.store (i32.const 368) (i32.const 1))
    (i32.const 320))

  (func $is_due (param $now i32) (param $arguments_length i32) (result i32)
    (i32.and (i32.eq (global.get $stage) (local.get $now)) (i32.ne (local.get $arguments_length) (i32.const 2))))

  (func (export "oncegate:policy/guest@1.0.0#load") (param i32 i32) (result i32)
    (if (result i32) (call $is_due (i32.const 0) (i32.const 0))
      (then (call $misbehave))
      (else (i32.const 64))))

  (func (export "oncegate:policy/guest@1.0.0#canonicalize")
    (param i32 i32) (param $arguments i32) (param $length i32) (result i32)
    (if (result i32) (call $is_due (i32.const 1) (local.get $length))
      (then (call $misbehave))
      (else (call $ok_text (local.get $arguments) (local.get $length)))))

  (func (export "oncegate:policy/guest@1.0.0#evaluate")
    (param i32 i32 i32 i32 i32) (param $length i32) (param i32 i32 i32 i32 i32 i32 i32 i32 i64) (result i32)
    (if (result i32) (call $is_due (i32.const 2) (local.get $length))
      (then (call $misbehave))
      (else (call $terms_with_charge)))))
