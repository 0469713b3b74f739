# For `promtool test rules`. Each case lists every alert that fires at its moments.
rule_files: [../../charts/roadstead-agent/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a fleet that wants no server is not empty, and a few crashes among many are no alert
    interval: 1m
    input_series:
      - {series: 'roadstead_agent_allocations_total{outcome="OK"}', values: 0x15}
      - {series: 'roadstead_agent_servers{fleet="idle", state="Ready"}', values: 0x15}
      - {series: 'roadstead_agent_fleet_desired_servers{fleet="idle"}', values: 0x15}
      - {series: 'roadstead_agent_servers_created_total{fleet="busy"}', values: 0+100x15}
      - {series: 'roadstead_agent_servers_crashed_total{fleet="busy"}', values: 0+2x15}
      - {series: 'roadstead_agent_servers_unhealthy_total{fleet="busy"}', values: 0x15}
      - {series: 'roadstead_agent_servers{fleet="broken", state="Ready"}', values: 0x15}
      - {series: 'roadstead_agent_fleet_desired_servers{fleet="broken"}', values: 4x15}
      - {series: 'roadstead_agent_fleet_healthy{fleet="broken"}', values: 1 0x14}
      - {series: 'roadstead_agent_servers_created_total{fleet="broken"}', values: 0+1x15}
      - {series: 'roadstead_agent_servers_crashed_total{fleet="broken"}', values: 0+1x15}
      - {series: 'roadstead_agent_servers_unhealthy_total{fleet="broken"}', values: 0x15}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, fleet, certificate) (ALERTS{alertstate="firing"})', eval_time: 2m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="RoadsteadFleetUnhealthy", fleet="broken"}', value: 1}
          - {labels: '{alertname="RoadsteadFleetEmpty", fleet="broken"}', value: 1}
          - {labels: '{alertname="RoadsteadServersFailing", fleet="broken"}', value: 1}

  - name: slow writes and an overdue certificate, and then no agent
    interval: 1m
    input_series:
      - {series: 'roadstead_agent_allocations_total{outcome="OK"}', values: 0x16 stale}
      - {series: 'roadstead_agent_allocation_duration_seconds_bucket{le="0.512"}', values: 0+90x16}
      - {series: 'roadstead_agent_allocation_duration_seconds_bucket{le="1.024"}', values: 0+100x16}
      - {series: 'roadstead_agent_allocation_duration_seconds_bucket{le="+Inf"}', values: 0+100x16}
      - {series: 'roadstead_agent_certificate_expiry_timestamp_seconds{certificate="federation"}', values: 86400x16}
      - {series: 'roadstead_agent_certificate_expiry_timestamp_seconds{certificate="local"}', values: 2592000x16}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="RoadsteadAgentSlow"}', value: 1}
          - {labels: '{alertname="RoadsteadAgentCertificateExpiring", certificate="federation"}', value: 1}
      - {expr: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="RoadsteadAgentAbsent"}', value: 1}]}
