# CI runners that each take one job and power off. run-one-job stands for the command in your image
# that registers a runner for a single job. The fleet goes back to spot as on-demand ones finish.
name: runners
count: 4
image: ubuntu
networks: none        # name your networks here
placement: pack
one_job: true
user_data: |
  #!/bin/sh
  run-one-job
  poweroff
providers:
- {name: spot, flavors: [spot.medium, spot.large], zones: [zone-a, zone-b]}
- {name: steady, flavors: [ondemand.medium], max_servers: 2}
