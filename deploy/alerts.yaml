# Prometheus alert rules for a gate. Tune the thresholds to your traffic.
groups:
  - name: oncegate
    rules:
      - alert: OncegateIntentMismatch
        expr: increase(oncegate_intent_mismatches_total[5m]) > 0
        labels: { severity: page }
        annotations:
          summary: An agent showed a token with a call other than the approved one.
          action: Run `oncegate audit list --code INTENT_MISMATCH --since 1h`.
      - alert: OncegateForgedOrReusedTokens
        expr: sum(increase(oncegate_decisions_total{code=~"INTENT_TAMPERED|WRONG_AGENT|REPLAY"}[5m])) > 10
        labels: { severity: warning }
        annotations:
          summary: Many tokens are forged, borrowed or used again.
      - alert: OncegateFailingClosed
        expr: sum by (code) (rate(oncegate_decisions_total{code=~"UNAVAILABLE|POLICY_FAULT"}[5m])) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Calls are refused because the ledger, the signer or the policy fails.
      - alert: OncegateLedgerDown
        expr: oncegate_ledger_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: The ledger does not answer, so every call is refused.
      - alert: OncegateOverloaded
        expr: sum by (limit) (rate(oncegate_shed_total[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Requests are refused at the limit `server.{{ $labels.limit }}`.
      - alert: OncegateStillFrozen
        expr: oncegate_frozen == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The read-only switch has been on for half an hour.
      - alert: OncegatePolicyDoesNotLoad
        expr: oncegate_policy_watch_failing == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The watched policy file does not load, so the earlier policy is still active.
      - alert: OncegateWebhookFailing
        expr: max by (webhook) (oncegate_webhook_failing) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The webhook {{ $labels.webhook }} is dead, or has failed for five minutes.
          action: Look for the events `webhook_failed` and `webhook_stopped` in the server's log.
      - alert: OncegateWebhookDropped
        expr: increase(oncegate_webhook_deliveries_total{outcome="dropped"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The webhook {{ $labels.webhook }} has given up a message.
      - alert: OncegateReplicaDown
        expr: >-
          up{job=~".*oncegate.*"} == 0
          or (up == 0 and on (job, instance) last_over_time(oncegate_build_info[1d]))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The replica {{ $labels.instance }} does not answer.
      - alert: OncegateNoReplica
        expr: absent(oncegate_build_info)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No replica answers, so no call is allowed.
      - alert: OncegateRequestWaitsLong
        expr: max(oncegate_oldest_wait_seconds) > 3600
        labels: { severity: warning }
        annotations:
          summary: A request has waited for a person for over an hour.
