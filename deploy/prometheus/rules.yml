# Recording and alerting rules for tokenweir. docs/grafana.md says what each is for.
groups:
  - name: tokenweir.records
    rules:
      # An invalid request is its sender's fault, and has no objective.
      - record: class:tokenweir_outside_objective:ratio_rate5m
        expr: >-
          1 - sum by (job, class) (rate(tokenweir_requests_within_objective_total[5m]))
          / (sum by (job, class) (rate(tokenweir_requests_total{outcome!="invalid"}[5m])) > 0)
      - record: class:tokenweir_outside_objective:ratio_rate1h
        expr: >-
          1 - sum by (job, class) (rate(tokenweir_requests_within_objective_total[1h]))
          / (sum by (job, class) (rate(tokenweir_requests_total{outcome!="invalid"}[1h])) > 0)

  - name: tokenweir.alerts
    rules:
      # The gateway judges latency, failures, queues and engines itself. Its `severity` carries over.
      - alert: TokenweirAlert
        expr: tokenweir_alert_firing == 1
        annotations:
          summary: "{{ $labels.rule }} fires on {{ $labels.instance }} {{ $labels.class }}{{ $labels.backend }}"
          description: The gateway's dashboard has the doctor's finding and the requests behind it, under Alerts.

      - alert: TokenweirDown
        expr: up == 0 and on (job, instance) last_over_time(tokenweir_build_info[1d])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The gateway {{ $labels.instance }} cannot be scraped"
          description: Its own alerts are lost with it. If it runs, check the scrape's address and token.

      - alert: TokenweirAbsent
        expr: absent(tokenweir_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No gateway is being scraped
          description: None is running, or service discovery finds none.

      - alert: TokenweirNotReady
        expr: tokenweir_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The gateway {{ $labels.instance }} is not ready"
          description: It has no healthy backend, or its shutdown is stuck. /readyz says which.

      # With an objective of 99% over 30 days, missing 14.4% spends 2% of the budget in an hour.
      - alert: TokenweirObjectiveBurn
        expr: >-
          class:tokenweir_outside_objective:ratio_rate1h > 0.144
          and class:tokenweir_outside_objective:ratio_rate5m > 0.144
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's {{ $labels.class }} requests missed their objective"
          description: Run `tokenweir doctor`, or open the gateway's dashboard.

      - alert: TokenweirOverCapacity
        expr: avg by (job, model) (tokenweir_demand_ratio) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Demand for {{ $labels.model }} is {{ $value | humanize }} times its capacity"
          description: Requests wait or are refused. tokenweir_demand_replicas says how many replicas would do.

      - alert: TokenweirReloadFailed
        expr: tokenweir_config_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs on its old config"
          description: It would not start with the new one. /api/v1/status gives the reload_error.

      - alert: TokenweirBypassTraffic
        expr: max by (job, backend) (tokenweir_engine_bypass_requests) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Requests reach {{ $labels.backend }} without passing the gateway"
          description: They take capacity that the queue cannot order. Point their senders at the gateway.

      - alert: TokenweirRowsDropped
        expr: rate(tokenweir_ledger_rows_total{fate="dropped"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The ledger of {{ $labels.instance }} is losing records"
          description: /api/v1/status gives the ledger's state and its last error.

      - alert: TokenweirAlertsUndelivered
        expr: increase(tokenweir_alert_messages_total{fate="dropped"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Alerts of {{ $labels.instance }} do not reach {{ $labels.receiver }}"
          description: /api/v1/alerts gives the receiver's last error.

      - alert: TokenweirLabelsOverflow
        expr: rate(tokenweir_label_overflows_total[15m]) > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} counts some tenants or models as __other__"
          description: Name them in the config, or raise metrics.max_label_values. The ledger has their names.
