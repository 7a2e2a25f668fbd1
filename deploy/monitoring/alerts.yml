# Prometheus alert rules, for a scrape job called streamhmm.
#
# `increase` misses what was counted before a first scrape, which is when a backlog is taken. So
# where one event is enough to alert, the counter is also compared with its last value before the
# window. That value is 0 if there is none, or if the daemon has restarted since.
groups:
  - name: streamhmm
    rules:
      - alert: StreamhmmDown
        expr: up{job="streamhmm"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer. Readings wait at the broker until its queue is full.

      - alert: StreamhmmCannotWrite
        expr: streamhmm_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store cannot be written, so decoding has stopped. Check the disk.

      - alert: StreamhmmNotConnected
        expr: streamhmm_ready == 0 and streamhmm_healthy == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: There is no connection to the broker. /readyz gives the cause.

      - alert: StreamhmmReconnecting
        # A daemon that keeps restarting shows one connection at every scrape.
        expr: >-
          increase(streamhmm_broker_connections_total[15m]) > 5
          or changes(streamhmm_process_start_time_seconds[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: The daemon keeps reconnecting or restarting. Another client may have its id.

      - alert: StreamhmmReadingsDropped
        expr: >-
          increase(streamhmm_broker_dropped_total[15m]) > 0
          or streamhmm_broker_dropped_total > (
            last_over_time(streamhmm_broker_dropped_total[1d] offset 15m)
            unless on (job, instance) streamhmm_process_start_time_seconds
              != last_over_time(streamhmm_process_start_time_seconds[1d] offset 15m)
            or 0 * streamhmm_broker_dropped_total)
        labels: {severity: critical}
        annotations:
          summary: The broker dropped readings. Raise its max_queued_messages.

      - alert: StreamhmmSessionLost
        expr: >-
          increase(streamhmm_broker_sessions_lost_total[15m]) > 0
          or streamhmm_broker_sessions_lost_total > (
            last_over_time(streamhmm_broker_sessions_lost_total[1d] offset 15m)
            unless on (job, instance) streamhmm_process_start_time_seconds
              != last_over_time(streamhmm_process_start_time_seconds[1d] offset 15m)
            or 0 * streamhmm_broker_sessions_lost_total)
        labels: {severity: critical}
        annotations:
          summary: The broker forgot our session, and what waited in it. Turn its persistence on.

      - alert: StreamhmmResultsRefused
        expr: >-
          increase(streamhmm_broker_refused_total[15m]) > 0
          or streamhmm_broker_refused_total > (
            last_over_time(streamhmm_broker_refused_total[1d] offset 15m)
            unless on (job, instance) streamhmm_process_start_time_seconds
              != last_over_time(streamhmm_process_start_time_seconds[1d] offset 15m)
            or 0 * streamhmm_broker_refused_total)
        labels: {severity: critical}
        annotations:
          summary: The broker refuses our results. Check its ACL and its limit on message size.

      - alert: StreamhmmReloadFailed
        expr: streamhmm_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The files on disk are broken. The old ones still run, but a restart would fail.

      - alert: StreamhmmSilent
        expr: >-
          sum by (job, decoder) (increase(streamhmm_steps_total[1h])) == 0
          and sum by (job, decoder) (streamhmm_streams) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Decoder {{ $labels.decoder }} has taken no step for over an hour.

      - alert: StreamhmmRejecting
        expr: >-
          sum without (kind) (rate(streamhmm_errors_total[15m]))
          > 0.05 * rate(streamhmm_steps_total[15m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Decoder {{ $labels.decoder }} rejects over 5% of its readings. The page says why.

      - alert: StreamhmmForcingPaths
        expr: >-
          increase(streamhmm_forced_steps_total[1h]) > 0
          or streamhmm_forced_steps_total > (
            last_over_time(streamhmm_forced_steps_total[1d] offset 1h)
            unless on (job, instance) streamhmm_process_start_time_seconds
              != last_over_time(streamhmm_process_start_time_seconds[1d] offset 1h)
            or 0 * streamhmm_forced_steps_total)
        labels: {severity: warning}
        annotations:
          summary: Decoder {{ $labels.decoder }} published guesses as path. Raise its max_window.

      - alert: StreamhmmNearlyFull
        expr: sum without (decoder, place) (streamhmm_streams) > 0.9 * streamhmm_max_streams
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of max_streams are in use. Past it, new streams are refused.
