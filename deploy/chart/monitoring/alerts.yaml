groups:
  - name: nodemend
    rules:
      - alert: NodemendHasNoLeader
        expr: absent(nodemend_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No watcher leads, so no machine is judged or repaired. Read the watchers' logs.
      - alert: NodemendIsBlind
        expr: max(nodemend_frozen_policies{reason="NoFreshView"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Policies have no fresh view. Check Redis, the workers and their rights.
      - alert: NodemendSeesTheWrongCluster
        expr: max(nodemend_frozen_policies{reason="WrongCluster"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A kubeconfig Secret leads to a cluster with none of its Machines' Nodes. Run `nodemend status -A`.
      - alert: NodemendIsFrozen
        expr: max by (reason) (nodemend_frozen_policies{reason!~"NoFreshView|WrongCluster"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Repairs are frozen by {{ $labels.reason }}. Run `nodemend status -A`.
      # Each freeze is too short for the alert above, but the grace periods after them can hold every repair.
      - alert: NodemendKeepsFreezing
        expr: sum(increase(nodemend_freezes_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Clusters freeze again and again, which delays their repairs. The watcher's log names them.
      - alert: NodemendNeedsAPerson
        expr: >-
          max by (reason) (nodemend_holds{reason=~"EtcdQuorum|EtcdUnreachable|LastControlPlaneMachine|MaxRetry|NodeMismatch|NoOwner|RequestFailing|TooManyUnhealthy|Unreadable"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A machine is held by {{ $labels.reason }}. Run `nodemend status -A`.
      - alert: NodemendDrainIsBlocked
        expr: max(nodemend_repairs_running{reason="DrainBlocked"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A drain is past its deadline, and a pod still may not be evicted. Run `nodemend status -A`.
      - alert: NodemendAwaitsApproval
        expr: max(nodemend_holds{reason="AwaitingApproval"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A repair waits for `nodemend approve`.
      - alert: NodemendRepairFailed
        expr: sum(increase(nodemend_repairs_total{phase="Failed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A repair has failed. Run `nodemend history -A`.
      - alert: NodemendRepairIsStuck
        expr: max by (reason) (nodemend_repairs_running) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Repairs have been at {{ $labels.reason }} for two hours. Run `nodemend status -A`.
      - alert: NodemendPolicyIsInvalid
        expr: max(nodemend_invalid_policies and nodemend_leader == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A policy is invalid and does nothing. Run `kubectl get healthpolicies -A`.
      - alert: NodemendQueueIsSlow
        expr: histogram_quantile(0.9, sum by (le, queue) (rate(nodemend_queue_age_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Tasks wait over 5 s in the {{ $labels.queue }} queue. Add workers.
      - alert: NodemendWritesFail
        expr: sum(rate(nodemend_watcher_requests_total{result="failed"}[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The watcher's requests keep failing. Its log has the cause.
      - alert: NodemendHasAFault
        expr: sum(increase(nodemend_faults_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: nodemend met an error in its own code. Please report the traceback in its log.
