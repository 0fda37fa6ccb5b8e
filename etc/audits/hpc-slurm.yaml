# Slurm workers fill the idle hosts of a pool. Always keep room for two large
# on-demand servers, which a percentage spread over many hosts would not give.
audits:
  - name: hpc
    mode: act
    interval: 60
    scope:
      aggregates: [general]
    parameters:
      request_flavor: ondemand.large
      request_count: 2
      # The fewest workers, and of those the ones that lose the least work.
      victim_selection: fewest
      preemption_preference: age:asc
      min_instance_age: 600
      # Time for the guest's hook to drain the node, and for jobs to checkpoint.
      notice_seconds: 300
      shutdown_seconds: 60
