# Workers that take jobs from a queue. Put guest/preemption-watch in the image, so that they hand
# their jobs back on a notice. The penalty is the cost of the work that a preemption loses. Leave
# "prices" out to use the cloud's own, and new workers avoid what was just preempted.
name: workers
count: 2
image: ubuntu
networks: none        # name your networks here
key_name: batch
placement: cheapest
prices: prices.yaml
penalty: 0.2
providers:
- {name: steady, flavors: [ondemand.medium], max_servers: 10}
- {name: spot, flavors: [spot.medium], zones: [zone-a, zone-b]}
