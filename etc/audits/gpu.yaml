# Keep a quarter of the GPUs free. Victims are shelved, so they keep their
# root disks and volumes, but lose any ephemeral or swap disk. They come back
# when half of the GPUs would still be free.
audits:
  - name: gpu
    mode: act
    interval: 30
    scope:
      aggregates: [gpu]
    parameters:
      resource_free_percentage: {VGPU: 25}
      victim_selection: fewest
      preemption_mode: shelve

  - name: gpu-return
    strategy: workload_resumption
    mode: act
    interval: 300
    scope:
      aggregates: [gpu]
    parameters:
      resource_free_percentage: {VGPU: 25}
      margin_percentage: 25
