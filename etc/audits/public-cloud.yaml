# Keep a fifth of each zone free. Zones are audited apart, since room in one
# is no use to a tenant who boots in the other.
audits:
  - name: zone-a
    mode: act
    interval: 60
    # Servers whose flavor has them shelved come back when there is room.
    resume: true
    scope:
      zones: [zone-a]
    parameters: &headroom
      cpu_free_percentage: 20
      ram_free_percentage: 20
      notice_seconds: 120
      # The fewest victims, and of those the ones that lose the least work. To
      # have the projects that hold the most spot capacity give way first, use
      # "preference" with "project_usage:dec,age:asc".
      victim_selection: fewest
      preemption_preference: age:asc
      max_preemptions_per_hour: 200

  - name: zone-b
    mode: act
    interval: 60
    resume: true
    scope:
      zones: [zone-b]
    parameters: *headroom
