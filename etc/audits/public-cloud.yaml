# Keep a fifth of each zone free. Zones are audited apart, since room in one
# is no use to a tenant who boots in the other.
audits:
  - name: zone-a
    mode: act
    interval: 60
    scope:
      zones: [zone-a]
    parameters: &headroom
      cpu_free_percentage: 20
      ram_free_percentage: 20
      notice_seconds: 120
      # The projects that hold the most spot capacity give way first.
      preemption_preference: project_usage:dec,age:dec
      max_preemptions_per_hour: 200

  - name: zone-b
    mode: act
    interval: 60
    scope:
      zones: [zone-b]
    parameters: *headroom

  - name: zone-a-return
    strategy: workload_resumption
    mode: act
    interval: 300
    scope:
      zones: [zone-a]
    parameters: &return
      cpu_free_percentage: 20
      ram_free_percentage: 20
      margin_percentage: 10

  - name: zone-b-return
    strategy: workload_resumption
    mode: act
    interval: 300
    scope:
      zones: [zone-b]
    parameters: *return
