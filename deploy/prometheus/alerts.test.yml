# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one copy of two may be down
    interval: 1m
    input_series:
      - series: up{job="wakeline", instance="a"}
        values: 0x20
      - series: up{job="wakeline", instance="b"}
        values: 1x9 0x10
    alert_rule_test:
      - eval_time: 9m
        alertname: WakelineDown
      - eval_time: 13m
        alertname: WakelineDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No copy of Wakeline answers, so nothing is guarded or relayed.

  - name: a start is no stall
    interval: 1m
    input_series:
      - series: wakeline_healthy{instance="a"}
        values: 0 0 1x7 0x10
    alert_rule_test:
      - eval_time: 6m
        alertname: WakelineNoProgress
      - eval_time: 16m
        alertname: WakelineNoProgress
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a is up, but its work is not moving. /healthz says which.

  - name: a repaired failover is quiet, and two copies alert once
    interval: 1m
    input_series:
      - series: wakeline_check_severity{source="shop", database="app", check="capture", instance="a"}
        values: 0 3 0 0 0 3x5 2x20
      - series: wakeline_check_severity{source="shop", database="app", check="capture", instance="b"}
        values: 0 3 0 0 0 3x5 2x20
    alert_rule_test:
      - eval_time: 3m
        alertname: WakelineCheckCritical
      - eval_time: 8m
        alertname: WakelineCheckCritical
        exp_alerts:
          - exp_labels: {severity: critical, source: shop, database: app, check: capture}
            exp_annotations:
              summary: The capture check of shop is critical. Run wakeline doctor.
      - eval_time: 20m
        alertname: WakelineCheckWarning
      - eval_time: 27m
        alertname: WakelineCheckWarning
        exp_alerts:
          - exp_labels: {severity: warning, source: shop, database: app, check: capture}
            exp_annotations:
              summary: The capture check of shop warns. Run wakeline doctor.

  - name: the log fills
    interval: 1m
    input_series:
      - series: wakeline_log_full_in_seconds{source="shop", database="app"}
        values: 86400x9 7200x10
    alert_rule_test:
      - eval_time: 9m
        alertname: WakelineLogFilling
      - eval_time: 16m
        alertname: WakelineLogFilling
        exp_alerts:
          - exp_labels: {severity: critical, source: shop, database: app}
            exp_annotations:
              summary: The log of app fills in 2h 0m 0s.

  - name: a short retention matters only once a consumer is behind
    interval: 1m
    input_series:
      - series: wakeline_unread_expires_in_seconds{source="shop", database="app"}
        values: 7200x20
      - series: wakeline_consumer_lag_seconds{source="shop", database="app", consumer="etl"}
        values: 2x9 4000x10
    alert_rule_test:
      - eval_time: 9m
        alertname: WakelineUnreadExpiring
      - eval_time: 16m
        alertname: WakelineUnreadExpiring
        exp_alerts:
          - exp_labels: {severity: critical, source: shop, database: app}
            exp_annotations:
              summary: Unread changes in app expire in 2h 0m 0s.

  - name: lost history alerts for a day
    interval: 1m
    input_series:
      - series: wakeline_gap_timestamp_seconds{source="shop", database="app"}
        values: 0x1500
    alert_rule_test:
      - eval_time: 1m
        alertname: WakelineHistoryLost
        exp_alerts:
          - exp_labels: {severity: critical, source: shop, database: app}
            exp_annotations:
              summary: Changes were lost in app. Each consumer needs a new snapshot.
      - eval_time: 1441m
        alertname: WakelineHistoryLost

  - name: a gap alerts at once, and a failure once it lasts
    interval: 1m
    input_series:
      - series: wakeline_pipeline_state{source="shop", pipeline="audit", state="failing"}
        values: 1x7 0x2
      - series: wakeline_pipeline_state{source="shop", pipeline="audit", state="gap"}
        values: 0x7 1x2
    alert_rule_test:
      - eval_time: 3m
        alertname: WakelinePipelineFailing
      - eval_time: 6m
        alertname: WakelinePipelineFailing
        exp_alerts:
          - exp_labels: {severity: warning, source: shop, pipeline: audit}
            exp_annotations:
              summary: Pipeline audit cannot deliver. Run wakeline status.
      - eval_time: 7m
        alertname: WakelinePipelineGap
      - eval_time: 8m
        alertname: WakelinePipelineGap
        exp_alerts:
          - exp_labels: {severity: critical, source: shop, pipeline: audit}
            exp_annotations:
              summary: Pipeline audit has stopped at a gap. Run wakeline resync audit.

  - name: only new dead letters count
    interval: 1m
    input_series:
      - series: wakeline_pipeline_dead_letters_total{source="shop", pipeline="audit"}
        values: 5x9 6x5
    alert_rule_test:
      - eval_time: 9m
        alertname: WakelineDeadLetters
      - eval_time: 11m
        alertname: WakelineDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, source: shop, pipeline: audit}
            exp_annotations:
              summary: The sink of pipeline audit has refused events within the hour.
