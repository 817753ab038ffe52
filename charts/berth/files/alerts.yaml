# SELECTOR stands for the labels of one release's metrics. docs/guides/runbook.md says what to do about each.
groups:
  - name: berth
    rules:
      - alert: BerthHasNoLeader
        expr: absent(berth_leader{SELECTOR} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica schedules, so new pods of berth's profiles wait."}
      - alert: BerthIsNotPlacing
        expr: >-
          (scheduler_pending_pods{SELECTOR, queue="active"} > 0 and on (instance) berth_leader{SELECTOR} == 1)
          unless on (instance) rate(scheduler_schedule_attempts_total{SELECTOR}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The leader has pods ready, and tries none."}
      - alert: BerthCannotWatch
        expr: min by (resource) (avg_over_time(berth_watch_up{SELECTOR}[5m])) < 0.5
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A replica cannot list or watch {{ $labels.resource }}, so the pods that need those wait."}
      - alert: BerthBindsFail
        expr: >-
          sum(rate(berth_binds_total{SELECTOR, result!="done"}[10m])) / sum(rate(berth_binds_total{SELECTOR}[10m])) > 0.1
          and sum(increase(berth_binds_total{SELECTOR, result!="done"}[10m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over a tenth of binds are refused or go unanswered."}
      - alert: BerthConfigIsInvalid
        expr: min(berth_config_valid{SELECTOR}) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The config is invalid, so its edits have no effect."}
      - alert: BerthKeepsEvicting
        expr: sum by (cause) (rate(berth_evictions_total{SELECTOR}[15m])) > 0.1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "For an hour, over six pods a minute have been evicted for {{ $labels.cause }}."}
      - alert: BerthCollides
        expr: sum(increase(berth_collisions_total{SELECTOR}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "berth and another scheduler gave away the same room."}
      - alert: BerthQueueIsNotReady
        expr: min by (queue) (berth_queue_ready{SELECTOR}) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Something is wrong with the queue {{ $labels.queue }}."}
      - alert: BerthHookIsDown
        expr: max by (profile) (berth_hook_breaker_open{SELECTOR}) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.profile }} places pods without its scoring hook."}
      - alert: BerthLacksMeasuredLoad
        expr: max(berth_unmeasured_nodes{SELECTOR} / on (instance) scheduler_cache_size{SELECTOR, type="nodes"}) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "For most nodes, formulas read requests in place of measured load."}
      - alert: BerthPodsWaitLong
        expr: >-
          sum(scheduler_pending_pods{SELECTOR, queue=~"unschedulable|backoff"} and on (instance) berth_leader{SELECTOR} == 1) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "For 30 minutes without a break, there have been pods that berth cannot place."}
      - alert: BerthPodsHaveNoScheduler
        expr: max by (scheduler) (berth_unserved_pods{SELECTOR}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Pending pods name the scheduler {{ $labels.scheduler }}, and berth has no such profile."}
