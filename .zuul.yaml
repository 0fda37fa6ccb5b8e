- job:
    name: watcher-preemptible-tempest
    parent: watcher-tempest-base
    description: |
      Runs the preemption scenarios and Watcher's API tests on DevStack, with
      nova-scheduler-preemptible. The scenarios make their own pool.
    vars:
      devstack_plugins:
        watcher-preemptible: "https://{{ zuul.project.canonical_name }}"
      devstack_localrc:
        WATCHER_PREEMPTIBLE_SCHEDULER: true
        # Watcher's API tests wait until no audit runs.
        WATCHER_PREEMPTIBLE_POOL: false
      tempest_plugins:
        - watcher-tempest-plugin
        - watcher-preemptible
      tempest_test_regex: ^(watcher_preemptible_tempest_plugin|watcher_tempest_plugin\.tests\.api)\.
      tempest_concurrency: 1

- project:
    check:
      jobs:
        - watcher-preemptible-tempest
    gate:
      jobs:
        - watcher-preemptible-tempest
