groups:
  - name: sartor
    rules:
      - alert: SartorDown
        # A replica that is gone leaves DNS, and its `up` series goes with it.
        expr: absent(up{job="sartor"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Sartor server can be scraped.

      - alert: SartorErrors
        # Only what is the server's doing. UNAVAILABLE is how it asks for a stream to be reopened.
        expr: >-
          sum(rate(sartor_requests_total{status=~"INTERNAL|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
          / sum(rate(sartor_requests_total{route!="metrics"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail, are shed or time out."

      - alert: SartorVersionErrors
        # A canary has too little of the traffic to show in the rule above.
        expr: >-
          sum by (model, version) (rate(sartor_requests_total{version!="",status=~"INTERNAL|DEADLINE_EXCEEDED"}[5m]))
          / sum by (model, version) (rate(sartor_requests_total{version!=""}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the requests to {{ $labels.model }} version
            {{ $labels.version }} fail or time out. If it is new, `sartor rollback` undoes it.

      - alert: SartorSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (route, le) (rate(sartor_request_seconds_bucket{route!="metrics"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile of {{ $labels.route }} is {{ $value | humanizeDuration }}."

      - alert: SartorModelRefused
        expr: max by (model) (sartor_models_refused) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A file of {{ $labels.model }} was refused. `sartor models` says why."

      - alert: SartorInputDrift
        # The gauge keeps its last value, so it counts only while images arrive.
        expr: >-
          avg by (model, version) (sartor_input_drift) > 2
          and sum by (model, version) (rate(sartor_images_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Input to {{ $labels.model }} version {{ $labels.version }} is unlike its test images.
            sartor_drift_signal says whether that shows in the pixels or in the answers.
