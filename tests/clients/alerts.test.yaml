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
  # Only a replica outside a cluster denies items.
  - interval: 1m
    input_series:
      - { series: 'mayhold_is_replica{instance="alone"}', values: "1x9" }
      - { series: 'mayhold_primary_link_up{instance="alone"}', values: "0x9" }
      - { series: 'mayhold_is_replica{instance="a2"}', values: "1x9" }
      - { series: 'mayhold_primary_link_up{instance="a2"}', values: "0x9" }
      - { series: 'mayhold_cluster_joined{instance="a2", cluster_name="c", shard="a"}', values: "1x9" }
    alert_rule_test:
      - eval_time: 5m
        alertname: MayholdReplicaCutOff
        exp_alerts:
          - exp_labels: { instance: alone, severity: critical }
            exp_annotations:
              summary: "alone has lost its primary, and denies items that were added since"
  - interval: 1m
    input_series:
      - { series: 'mayhold_unconfirmed_writes_total{instance="a"}', values: "3x9 4x20" }
    alert_rule_test:
      - { eval_time: 8m, alertname: MayholdWritesUnconfirmed, exp_alerts: [] }
      - eval_time: 11m
        alertname: MayholdWritesUnconfirmed
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: "a has answered writes with UNCONFIRMED, so their clients must repeat them"
      - { eval_time: 20m, alertname: MayholdWritesUnconfirmed, exp_alerts: [] }
  # A failover at 2m is over too soon, c1 has an old picture, and d1 still loads. From 10m on, two nodes give one alert.
  - interval: 1m
    input_series:
      - { series: 'mayhold_cluster_shards_down{instance="a1", cluster_name="c", shard="a"}', values: "0 0 1 0x6 1x9" }
      - { series: 'mayhold_cluster_reaches_etcd{instance="a1", cluster_name="c", shard="a"}', values: "1x19" }
      - { series: 'mayhold_cluster_shards_down{instance="b1", cluster_name="c", shard="b"}', values: "0x9 1x9" }
      - { series: 'mayhold_cluster_reaches_etcd{instance="b1", cluster_name="c", shard="b"}', values: "1x19" }
      - { series: 'mayhold_cluster_shards_down{instance="c1", cluster_name="c", shard="c"}', values: "1x19" }
      - { series: 'mayhold_cluster_reaches_etcd{instance="c1", cluster_name="c", shard="c"}', values: "0x19" }
      - { series: 'mayhold_cluster_etcd_errors_total{instance="c1", cluster_name="c", shard="c"}', values: "1+60x19" }
      - { series: 'mayhold_cluster_reaches_etcd{instance="d1", cluster_name="c", shard="d"}', values: "0x19" }
      - { series: 'mayhold_cluster_etcd_errors_total{instance="d1", cluster_name="c", shard="d"}', values: "0x19" }
    alert_rule_test:
      - { eval_time: 3m, alertname: MayholdShardDown, exp_alerts: [] }
      - { eval_time: 8m, alertname: MayholdShardDown, exp_alerts: [] }
      - eval_time: 12m
        alertname: MayholdShardDown
        exp_alerts:
          - exp_labels: { cluster_name: c, severity: critical }
            exp_annotations:
              summary: "The cluster c has shards without a running primary"
              description: "To see which, run: mayhold cluster status"
      - eval_time: 5m
        alertname: MayholdEtcdUnreachable
        exp_alerts:
          - exp_labels: { instance: c1, cluster_name: c, shard: c, severity: critical }
            exp_annotations:
              summary: "c1 does not reach etcd, so its shard may be unable to fail over"
  - interval: 1m
    input_series:
      - { series: 'mayhold_cluster_serving{instance="a1", cluster_name="c", shard="a"}', values: "1x9 0x9" }
      - { series: 'mayhold_cluster_is_primary{instance="a1", cluster_name="c", shard="a"}', values: "1x19" }
      - { series: 'mayhold_cluster_serving{instance="a2", cluster_name="c", shard="a"}', values: "0x19" }
      - { series: 'mayhold_cluster_is_primary{instance="a2", cluster_name="c", shard="a"}', values: "0x19" }
      - { series: 'mayhold_cluster_in_sync{instance="a2", cluster_name="c", shard="a"}', values: "0x19" }
    alert_rule_test:
      - { eval_time: 8m, alertname: MayholdPrimaryNotServing, exp_alerts: [] }
      - eval_time: 12m
        alertname: MayholdPrimaryNotServing
        exp_alerts:
          - exp_labels: { instance: a1, cluster_name: c, shard: a, severity: critical }
            exp_annotations:
              summary: "a1 is out of touch with its cluster, and refuses the keys of the shard a"
      - { eval_time: 14m, alertname: MayholdNodeOutOfSync, exp_alerts: [] }
      - eval_time: 16m
        alertname: MayholdNodeOutOfSync
        exp_alerts:
          - exp_labels: { instance: a2, cluster_name: c, shard: a, severity: warning }
            exp_annotations:
              summary: "a2 has not joined the shard a, or has not caught up; its log says why"
  # The shard a loses its replica and forgets it, b never had one, and c has been drained.
  - interval: 1m
    input_series:
      - { series: 'mayhold_cluster_replicas_in_sync{instance="a1", cluster_name="c", shard="a"}', values: "1x9 0x50" }
      - { series: 'mayhold_cluster_replicas{instance="a1", cluster_name="c", shard="a"}', values: "1x10 0x49" }
      - { series: 'mayhold_cluster_own_slots{instance="a1", cluster_name="c", shard="a"}', values: "100x60" }
      - { series: 'mayhold_cluster_is_primary{instance="a1", cluster_name="c", shard="a"}', values: "1x60" }
      - { series: 'mayhold_cluster_replicas_in_sync{instance="b1", cluster_name="c", shard="b"}', values: "0x60" }
      - { series: 'mayhold_cluster_replicas{instance="b1", cluster_name="c", shard="b"}', values: "0x60" }
      - { series: 'mayhold_cluster_own_slots{instance="b1", cluster_name="c", shard="b"}', values: "100x60" }
      - { series: 'mayhold_cluster_is_primary{instance="b1", cluster_name="c", shard="b"}', values: "1x60" }
      - { series: 'mayhold_cluster_replicas_in_sync{instance="c1", cluster_name="c", shard="c"}', values: "0x60" }
      - { series: 'mayhold_cluster_replicas{instance="c1", cluster_name="c", shard="c"}', values: "1x60" }
      - { series: 'mayhold_cluster_own_slots{instance="c1", cluster_name="c", shard="c"}', values: "0x60" }
      - { series: 'mayhold_cluster_is_primary{instance="c1", cluster_name="c", shard="c"}', values: "1x60" }
    alert_rule_test:
      - { eval_time: 14m, alertname: MayholdNoReplicaInSync, exp_alerts: [] }
      - eval_time: 50m
        alertname: MayholdNoReplicaInSync
        exp_alerts:
          - exp_labels: { instance: a1, cluster_name: c, shard: a, severity: warning }
            exp_annotations:
              summary: "The shard a has no replica that could take over from a1"
  - interval: 1m
    input_series:
      - { series: 'mayhold_cluster_imports_failed_total{instance="b1", cluster_name="c", shard="b"}', values: "0x9 1x30" }
    alert_rule_test:
      - { eval_time: 8m, alertname: MayholdMovesFail, exp_alerts: [] }
      - eval_time: 11m
        alertname: MayholdMovesFail
        exp_alerts:
          - exp_labels: { instance: b1, cluster_name: c, shard: b, severity: warning }
            exp_annotations:
              summary: "A move of slots to the shard b was given up; the slots stay where they were"
              description: "To see why, run: mayhold cluster status"
      - { eval_time: 30m, alertname: MayholdMovesFail, exp_alerts: [] }
