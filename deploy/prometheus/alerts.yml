# Alert rules for Wakeline. They expect the scrape job to be named `wakeline`.
# Copies of Wakeline report the same databases and pipelines, so most rules leave out `instance`.
groups:
  - name: wakeline
    rules:
      - alert: WakelineDown
        expr: absent(up{job="wakeline"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No copy of Wakeline answers, so nothing is guarded or relayed.

      - alert: WakelineNoProgress
        expr: wakeline_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is up, but its work is not moving. /healthz says which."

      - alert: WakelineCheckCritical
        expr: max by (source, database, check) (wakeline_check_severity{check!="gap"}) == 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.check }} check of {{ $labels.source }} is critical. Run wakeline doctor."

      - alert: WakelineCheckWarning
        expr: max by (source, database, check) (wakeline_check_severity) == 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.check }} check of {{ $labels.source }} warns. Run wakeline doctor."

      - alert: WakelineLogFilling
        expr: min by (source, database) (wakeline_log_full_in_seconds) < 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The log of {{ $labels.database }} fills in {{ $value | humanizeDuration }}."

      - alert: WakelineUnreadExpiring
        expr: min by (source, database) (wakeline_unread_expires_in_seconds) < 24 * 3600 and max by (source, database) (wakeline_consumer_lag_seconds) > 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Unread changes in {{ $labels.database }} expire in {{ $value | humanizeDuration }}."

      - alert: WakelineHistoryLost
        expr: time() - max by (source, database) (wakeline_gap_timestamp_seconds) < 24 * 3600
        labels: {severity: critical}
        annotations:
          summary: "Changes were lost in {{ $labels.database }}. Each consumer needs a new snapshot."

      - alert: WakelinePipelineGap
        expr: max by (source, pipeline) (wakeline_pipeline_state{state="gap"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has stopped at a gap. Run wakeline resync {{ $labels.pipeline }}."

      - alert: WakelinePipelineFailing
        expr: max by (source, pipeline) (wakeline_pipeline_state{state="failing"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} cannot deliver. Run wakeline status."

      - alert: WakelineDeadLetters
        expr: max by (source, pipeline) (increase(wakeline_pipeline_dead_letters_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The sink of pipeline {{ $labels.pipeline }} has refused events within the hour."
