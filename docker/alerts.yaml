# Example Prometheus rules, for a scrape job named "mayhold" on --metrics-port.
groups:
  - name: mayhold
    rules:
      - alert: MayholdDown
        expr: up{job="mayhold"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: MayholdRefusesWrites
        expr: mayhold_disk_refuses_writes == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses writes because of its disk; its log says why"
      - alert: MayholdSnapshotsFail
        expr: mayhold_snapshot_failed == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot take a snapshot, so its log keeps growing"
      - alert: MayholdMemoryLow
        expr: mayhold_memory_used_bytes / (mayhold_memory_limit_bytes > 0) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has used 80% of maxmemory; a filter that grows may double"
          description: "To see the largest filters, run: mayhold top --by memory"
      - alert: MayholdFilterNearFull
        expr: mayhold_filters_near_full{can_grow="false"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has filters that cannot grow and are 90% full"
          description: "To see which, run: mayhold top --at-risk"
      - alert: MayholdFilterGrowthBlocked
        expr: mayhold_filters_growth_blocked{near_full="true"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has filters that are 90% full, and whose growth will not fit in maxmemory"
          description: "To see which, run: mayhold top --at-risk"
      - alert: MayholdRefusesAdds
        expr: increase(mayhold_adds_refused_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses adds (reason: {{ $labels.reason }}), so checks will not find those items"
          description: "To see which filters, run: mayhold top --by refused. The log names those that could not be created."
      - alert: MayholdMetricsKeysOmitted
        expr: mayhold_metrics_keys_omitted > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} has filters that match metrics-keys but get no series; narrow the pattern"
      - alert: MayholdFilterOvergrown
        expr: mayhold_filters_overgrown > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} has filters that hold ten times their reservation, and are slower and larger for it"
      - alert: MayholdClientsNearLimit
        expr: mayhold_clients / mayhold_clients_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near maxclients"
      - alert: MayholdReplicaCutOff
        expr: mayhold_is_replica == 1 and mayhold_primary_link_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost its primary, and denies items that were added since"
      - alert: MayholdReplicaLags
        expr: mayhold_replica_lag_bytes > 64 * 1024 * 1024
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a replica that is 64 MiB behind"
