/** The gate's own reason codes. A policy module may add others. */
export type Code =
  | "OK"
  | "APPROVED_BY_POLICY"
  | "APPROVED_BY_HUMAN"
  | "APPROVED_BY_GRANT"
  | "HUMAN_APPROVAL_REQUIRED"
  | "INTENT_TAMPERED"
  | "EXPIRED"
  | "WRONG_AGENT"
  | "TOOL_NOT_ALLOWED"
  | "INTENT_MISMATCH"
  | "UNSCHEMED_FIELD"
  | "INVALID_ARGUMENTS"
  | "PERMISSION_DENIED"
  | "OVER_PER_CALL"
  | "VALUE_NOT_ALLOWED"
  | "REPLAY"
  | "READ_ONLY"
  | "REVOKED"
  | "OVER_DAILY_CAP"
  | "OVER_BUDGET"
  | "POLICY_CHANGED"
  | "REJECTED"
  | "TTL_TOO_LONG"
  | "TOO_MANY_PENDING"
  | "INVALID_TASK"
  | "POLICY_FAULT"
  | "UNAVAILABLE";

/** Whether a decision has one of these codes. Unlike `===`, it does not compile with a misspelt one. */
export function hasCode(decision: { code: string }, ...codes: Code[]): boolean {
  return codes.some((code) => code === decision.code);
}
