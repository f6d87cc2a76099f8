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
        # A replica in a cluster denies nothing: it redirects. MayholdNodeOutOfSync covers it.
        expr: mayhold_is_replica == 1 and mayhold_primary_link_up == 0 unless on (job, instance) mayhold_cluster_joined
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
      - alert: MayholdWritesUnconfirmed
        expr: increase(mayhold_unconfirmed_writes_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has answered writes with UNCONFIRMED, so their clients must repeat them"
  - name: mayhold-cluster
    rules:
      - alert: MayholdShardDown
        # A node that does not reach etcd has an old picture of the others.
        expr: max by (job, cluster_name) (mayhold_cluster_shards_down and mayhold_cluster_reaches_etcd == 1) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The cluster {{ $labels.cluster_name }} has shards without a running primary"
          description: "To see which, run: mayhold cluster status"
      - alert: MayholdPrimaryNotServing
        expr: mayhold_cluster_serving == 0 and mayhold_cluster_is_primary == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is out of touch with its cluster, and refuses the keys of the shard {{ $labels.shard }}"
      - alert: MayholdNoReplicaInSync
        # A shard forgets a dead replica, so this looks back a day. A shard that never had one is left alone.
        expr: >-
          (mayhold_cluster_replicas_in_sync == 0 and mayhold_cluster_is_primary == 1 and mayhold_cluster_own_slots > 0)
          and on (job, cluster_name, shard) max_over_time(mayhold_cluster_replicas[1d]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The shard {{ $labels.shard }} has no replica that could take over from {{ $labels.instance }}"
      - alert: MayholdNodeOutOfSync
        expr: mayhold_cluster_in_sync == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has not joined the shard {{ $labels.shard }}, or has not caught up; its log says why"
      - alert: MayholdEtcdUnreachable
        # A node that still loads its files has not asked yet.
        expr: mayhold_cluster_reaches_etcd == 0 and mayhold_cluster_etcd_errors_total > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not reach etcd, so its shard may be unable to fail over"
      - alert: MayholdMovesFail
        expr: increase(mayhold_cluster_imports_failed_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A move of slots to the shard {{ $labels.shard }} was given up; the slots stay where they were"
          description: "To see why, run: mayhold cluster status"
