# For `promtool test rules`. Each case lists every alert that fires at its moments.
rule_files: [../../charts/roadstead-hub/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a member that one replica cannot reach is down, and its stale estimate is no second alert
    interval: 1m
    input_series:
      - {series: 'roadstead_hub_requests_in_flight{instance="a"}', values: 0x10}
      - {series: 'roadstead_hub_member_up{instance="a", member="eu"}', values: 1 0x9}
      - {series: 'roadstead_hub_member_up{instance="a", member="us"}', values: 1x10}
      - {series: 'roadstead_hub_member_up{instance="b", member="eu"}', values: 1x10}
      - {series: 'roadstead_hub_estimate_fresh{instance="a", member="eu"}', values: 0x10}
      - {series: 'roadstead_hub_estimate_fresh{instance="a", member="us"}', values: 0x10}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, member, certificate) (ALERTS{alertstate="firing"})', eval_time: 2m}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RoadsteadMemberDown", member="eu"}', value: 1}
          - {labels: '{alertname="RoadsteadEstimateStale", member="us"}', value: 1}

  - name: a replica that is cut off, does not lead, and then disappears
    interval: 1m
    input_series:
      - {series: 'roadstead_hub_requests_in_flight{instance="a"}', values: 0x6 stale}
      - {series: 'roadstead_hub_leader{instance="a"}', values: 0x6 stale}
      - {series: 'roadstead_hub_member_up{instance="a", member="eu"}', values: 0x6 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="RoadsteadHubHasNoLeader"}', value: 1}
          - {labels: '{alertname="RoadsteadNoMemberUp"}', value: 1}
          - {labels: '{alertname="RoadsteadMemberDown", member="eu"}', value: 1}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="RoadsteadHubAbsent"}', value: 1}]}

  - name: a caller's mistakes and one bad minute page nobody, and lasting failures do
    interval: 1m
    input_series:
      - {series: roadstead_hub_requests_in_flight, values: 0x30}
      - {series: 'roadstead_hub_requests_total{call="allocate", outcome="OK"}', values: 0+600x30}
      - {series: 'roadstead_hub_requests_total{call="allocate", outcome="NOT_FOUND"}', values: 0+300x30}
      - {series: 'roadstead_hub_requests_total{call="allocate", outcome="DEADLINE"}', values: 0 0 90x8 90+100x19}
      - {series: 'roadstead_hub_requests_total{call="allocate", outcome="NO_CAPACITY"}', values: 0x20 0+50x9}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[10m])', eval_time: 10m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="RoadsteadAllocationsFailing"}', value: 1}]}
    alert_rule_test:
      - alertname: RoadsteadOutOfCapacity
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 4.762% of allocations find every member full.
              description: "Run: roadstead status. Raise the buffer of a fleet that has room, and maxReplicas or the nodes of one that has none."

  - name: a matchmaker that loses its binding is noticed, unlike a stray call or an agent's refusals
    interval: 1m
    input_series:
      - {series: 'roadstead_hub_requests_in_flight{instance="hub"}', values: 0x20}
      - {series: 'roadstead_hub_requests_total{instance="hub", call="allocate", outcome="OK"}', values: 0+600x10 6000x9}
      - {series: 'roadstead_api_refusals_total{instance="hub", reason="FORBIDDEN"}', values: 0+1x10 610+600x9}
      - {series: 'roadstead_api_refusals_total{instance="agent", reason="FORBIDDEN"}', values: 0+600x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="RoadsteadCallersRefused"}', value: 1}]}

  - name: requests are slow only once none waits for capacity
    interval: 1m
    input_series:
      - {series: roadstead_hub_requests_in_flight, values: 0x40}
      - {series: roadstead_hub_requests_waiting, values: 3x20 0x19}
      - {series: 'roadstead_hub_request_duration_seconds_bucket{call="allocate", le="1.024"}', values: 0+90x40}
      - {series: 'roadstead_hub_request_duration_seconds_bucket{call="allocate", le="2.048"}', values: 0+100x40}
      - {series: 'roadstead_hub_request_duration_seconds_bucket{call="allocate", le="+Inf"}', values: 0+100x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m}
      - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="RoadsteadAllocationsSlow"}', value: 1}]}

  - name: one leak is enough, and a certificate that is not loaded yet has not expired
    interval: 1m
    input_series:
      - {series: roadstead_hub_requests_in_flight, values: 0x20}
      - {series: roadstead_hub_revocations_dropped_total, values: 0x10 1x9}
      - {series: 'roadstead_hub_abandoned_servers_total{member="old"}', values: 0x10 1x9}
      - {series: roadstead_hub_revocations_unstored, values: 0x7 3x12}
      - {series: 'roadstead_hub_certificate_expiry_timestamp_seconds{instance="a"}', values: 2592000x20}
      - {series: 'roadstead_hub_ca_expiry_timestamp_seconds{instance="a"}', values: 0x20}
      - {series: 'roadstead_hub_serving_certificate_expiry_timestamp_seconds{instance="a"}', values: 86400x20}
      - {series: 'roadstead_store_certificate_expiry_timestamp_seconds{instance="s"}', values: 86400x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RoadsteadServersMayHaveLeaked"}', value: 1}
          - {labels: '{alertname="RoadsteadAgonesServersAbandoned", member="old"}', value: 1}
          - {labels: '{alertname="RoadsteadRevocationsNotStored"}', value: 1}
          - {labels: '{alertname="RoadsteadCertificateExpiring", certificate="serving"}', value: 1}
          - {labels: '{alertname="RoadsteadCertificateExpiring", certificate="store"}', value: 1}

  - name: a store member that restarts is no alert, one that stays down is, and a store that is down is only one
    interval: 1m
    input_series:
      - {series: roadstead_hub_requests_in_flight, values: 0x30}
      - {series: roadstead_hub_store_members, values: 3x30}
      - {series: roadstead_hub_store_members_up, values: 3 2 2 3x6 2x10 0x9}
      - {series: roadstead_hub_store_up, values: 1x20 0x9}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[10m])', eval_time: 10m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="RoadsteadStoreMemberDown"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="RoadsteadStoreDown"}', value: 1}]}

  - name: a store that is defragmented in time and a quick rebuild are no alerts, unlike lasting ones
    interval: 1m
    input_series:
      - {series: roadstead_hub_requests_in_flight, values: 0x30}
      - {series: roadstead_hub_store_quota_bytes, values: 100x30}
      - {series: roadstead_hub_store_size_bytes, values: 85x3 40x11 85x14}
      - {series: roadstead_hub_store_rebuilding_members, values: 2 0x24 1x4}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RoadsteadStoreFilling"}', value: 1}
          - {labels: '{alertname="RoadsteadStoreRebuildWaiting"}', value: 1}

  - name: a rollback fires at once, for its fleet alone
    interval: 1m
    input_series:
      - {series: 'roadstead_hub_requests_in_flight{instance="a"}', values: 0x3}
      - {series: 'roadstead_hub_fleet_rolled_back{namespace="games", fleet="arena"}', values: 0 0 1 1}
      - {series: 'roadstead_hub_fleet_rolled_back{namespace="games", fleet="lobby"}', values: 0x3}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="RoadsteadBuildRolledBack"}', value: 1}
