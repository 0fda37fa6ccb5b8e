# Two groups own their hosts, and lend them as spot. Everybody may use the rest,
# where a course needs its servers each Tuesday. The owners are not named here:
# they are the property lifecycle:owners of the aggregates physics and biology.
audits:
  # On a group's hosts nothing is kept free. Guests go when the group boots a
  # server, after a warning of one minute.
  - name: physics
    mode: act
    interval: 10m
    scope:
      aggregates: [physics]
    parameters: &lent
      cpu_free_percentage: 0
      min_instance_age: 0
      notice_seconds: 60
      # Of equally few victims, the ones that lose the least work.
      preemption_preference: age:asc

  - name: biology
    mode: act
    interval: 10m
    scope:
      aggregates: [biology]
    parameters: *lent

  # On the shared hosts a spot server is safe for half an hour.
  - name: shared
    mode: act
    interval: 10m
    scope:
      aggregates: [shared]
    parameters:
      cpu_free_percentage: 0
      min_instance_age: 30m
      notice_seconds: 120
      preemption_preference: age:asc

  # Room for twelve servers is ready at nine, and is kept from spot until
  # eleven. Add "project" to keep other projects' on-demand servers out too.
  - name: course
    strategy: workload_reservation
    mode: act
    interval: 30
    scope:
      aggregates: [shared]
    parameters:
      flavor: ondemand.small
      count: 12
      starts: 0 9 * * tue
      seconds: 2h
      timezone: Europe/Berlin
