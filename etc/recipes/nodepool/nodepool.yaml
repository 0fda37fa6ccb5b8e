# One label, served on spot if there is room, and else on demand. Add your ZooKeeper settings.
labels:
  - name: worker
    min-ready: 1
    # Nodepool does not notice that an idle node was preempted. This deletes it in time, shelved
    # or not; keep it below the spot flavor's minimum age, and no job is given a dead node.
    max-ready-age: 600

providers:
  - name: cloud
    driver: openstack
    cloud: mycloud  # Without public addresses, give it "private: true" in clouds.yaml.
    # A pool declines a request after this many tries, and the next pool takes it.
    launch-retries: 1
    # An on-demand boot may wait for a spot server's notice to run out.
    launch-timeout: 900
    cloud-images:
      - name: ubuntu
        username: ubuntu
    pools:
      - name: spot
        priority: 10  # The lower number goes first.
        max-servers: 20
        networks: [private]
        labels:
          - {name: worker, cloud-image: ubuntu, flavor-name: spot.medium}
      - name: ondemand
        priority: 20
        max-servers: 5
        networks: [private]
        labels:
          - {name: worker, cloud-image: ubuntu, flavor-name: ondemand.medium}
