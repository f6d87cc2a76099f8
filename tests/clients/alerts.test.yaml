# For `promtool test rules`.
rule_files: [../../docker/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'mayhold_adds_refused_total{instance="a", reason="full"}', values: "7x10 9x20" }
      - { series: 'mayhold_adds_refused_total{instance="a", reason="memory"}', values: "5x5 0x25" }
    alert_rule_test:
      # Neither old refusals nor a reset of the counter are news.
      - { eval_time: 8m, alertname: MayholdRefusesAdds, exp_alerts: [] }
      - eval_time: 12m
        alertname: MayholdRefusesAdds
        exp_alerts:
          - exp_labels: { instance: a, reason: full, severity: critical }
            exp_annotations:
              summary: "a refuses adds (reason: full), so checks will not find those items"
              description: "To see which filters, run: mayhold top --by refused. The log names those that could not be created."
      - { eval_time: 20m, alertname: MayholdRefusesAdds, exp_alerts: [] }
  - interval: 1m
    input_series:
      - { series: 'mayhold_filters_growth_blocked{instance="a", near_full="false"}', values: "3x30" }
      - { series: 'mayhold_filters_growth_blocked{instance="a", near_full="true"}', values: "0x9 1x9 0x10" }
    alert_rule_test:
      - { eval_time: 12m, alertname: MayholdFilterGrowthBlocked, exp_alerts: [] }
      - eval_time: 16m
        alertname: MayholdFilterGrowthBlocked
        exp_alerts:
          - exp_labels: { instance: a, near_full: "true", severity: warning }
            exp_annotations:
              summary: "a has filters that are 90% full, and whose growth will not fit in maxmemory"
              description: "To see which, run: mayhold top --at-risk"
      - { eval_time: 21m, alertname: MayholdFilterGrowthBlocked, exp_alerts: [] }
