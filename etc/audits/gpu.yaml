# Keep a quarter of the GPUs free. Victims are shelved, so they keep their
# root disks and volumes, but lose any ephemeral or swap disk. They come back
# when there is room.
audits:
  - name: gpu
    mode: act
    interval: 30
    resume: true
    scope:
      aggregates: [gpu]
    parameters:
      resource_free_percentage: {VGPU: 25}
      preemption_mode: shelve
      # The fewest victims, and of those the ones that lose the least work.
      victim_selection: fewest
      preemption_preference: age:asc
