groups:
  - name: watcher-preemptible
    rules:
      - alert: PreemptionAuditMissing
        expr: absent(watcher_preemptible_audit_running{strategy="workload_preemption"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No continuous preemption audit is running, or the exporter is down.

      - alert: PreemptionAuditStalled
        # Longer than the audit's interval plus its longest plan, notice included.
        expr: time() - watcher_preemptible_audit_last_cycle_timestamp_seconds > 1800
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.audit }} has completed no cycle for half an hour."
          description: "If Watcher lost its database meanwhile, restart its decision engine."

      - alert: PreemptionAuditCannotDecide
        expr: watcher_preemptible_audit_fault == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.audit }} preempts nothing. Its status message says why."

      - alert: PreemptionApplierCannotAct
        expr: watcher_preemptible_applier_fault == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Watcher's applier skips every preemption.
          description: Run 'openstack preemptible doctor' to see why.

      - alert: PreemptionNoticeOverdue
        expr: watcher_preemptible_overdue_notices > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A server's notice has run out, but its action plan has not gone on.
          description: Run 'openstack preemptible doctor' to see the server and the plan.

      - alert: PreemptionPaused
        expr: watcher_preemptible_pause_timestamp_seconds
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.by }} has paused all preemption: {{ $labels.reason }}"
          description: "Since {{ $value | humanizeTimestamp }}. No room is made for boots."

      - alert: PreemptionShortfall
        expr: watcher_preemptible_audit_shortfall > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.audit }} cannot free enough {{ $labels.resource_class }}."

      - alert: PreemptionHeadroomLow
        expr: >-
          watcher_preemptible_audit_free_ratio < watcher_preemptible_audit_target_ratio
          unless watcher_preemptible_audit_shortfall > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.audit }} could free {{ $labels.resource_class }}, but has not."

      - alert: ReservationCannotBeMet
        # From a day before its start. Earlier, on-demand servers may well go by themselves.
        expr: >-
          watcher_preemptible_reservation_missing_servers > 0 and ignoring (flavor)
          watcher_preemptible_reservation_start_timestamp_seconds - time() < 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.audit }} lacks room for {{ $value }} of {{ $labels.flavor }}."
          description: >-
            The reservation preempts no server until all its room can be made.
            Run 'openstack preemptible doctor' to see what is missing.

      - alert: ReservationFaulty
        expr: watcher_preemptible_reservation_fault == 1 unless watcher_preemptible_audit_fault == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The reservation {{ $labels.audit }} keeps no room."
          description: Run 'openstack preemptible doctor' to see why.

      - alert: PreemptionsFailing
        expr: watcher_preemptible_failures_last_hour > 0
        labels: {severity: warning}
        annotations:
          summary: A preemption has failed in the last hour.
          description: Look for FAILED actions in 'openstack optimize action list'.

      - alert: PreemptionDataStale
        expr: >-
          time() - watcher_preemptible_refresh_last_success_timestamp_seconds
          > 3 * watcher_preemptible_refresh_interval_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The exporter cannot refresh {{ $labels.source }}, and serves old data."
      - alert: OnDemandBootsRefused
        expr: watcher_preemptible_refused_boots_last_hour{kind="on-demand"} > 0
        labels: {severity: critical}
        annotations:
          summary: An on-demand server found no host in the last hour. Its fault says why.
      - alert: OnDemandBootWaitsLong
        # Longer than your longest notice, plus the time that a victim takes to go.
        expr: watcher_preemptible_longest_wait_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "An on-demand server has waited {{ $value | humanizeDuration }} for room."
      - alert: SpotBootsRefused
        expr: watcher_preemptible_refused_boots_last_hour{kind="spot"} > 20
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} spot boots found no host in the last hour."
      - alert: ManyServersShelved
        expr: sum(watcher_preemptible_shelved_servers{cause!="lifetime"}) > 50
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} preempted servers are shelved, and wait to be resumed."
      - alert: ServerShelvedForLong
        # One that has reached its maximum age is never resumed.
        expr: max(watcher_preemptible_shelved_oldest_seconds{cause!="lifetime"}) > 86400
        labels: {severity: warning}
        annotations:
          summary: "A preempted server has been shelved for {{ $value | humanizeDuration }}."
